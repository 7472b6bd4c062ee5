"""Hints for practice on WorkBench's calendar tasks. Rules make each from a task's request and its authors' solution."""

import json
import re

TODAY = "2023-11-30"
NAMES_A_DAY = re.compile(r"November|December|(Mon|Tues|Wednes|Thurs|Fri)day")


def hint(case, events):
    """Say what to look up, and then what to change."""
    request, changes = case["request"], [action["arguments"] for action in case["actions"]]
    steps = [change_of(action) for action in case["actions"]] or ["change nothing, and give your answer"]
    if created := next((change for change in changes if "participant_email" in change), None):
        first = "find_email_address with " + json.dumps({"name": created["participant_email"].partition(".")[0]})
    else:
        first = "search_events with " + json.dumps(
            search_for(request, [events[c["event_id"]] for c in changes], events)
        )
    return f"First call {first}. Then {', then '.join(steps)}."


def search_for(request, changed, events):
    """Return the arguments of a search that uses only the names and dates in a request."""
    candidates = changed or events.values()
    names = [event["participant_email"].partition(".")[0] for event in candidates]
    names += sorted((event["event_name"] for event in candidates), key=len, reverse=True)
    query = next((name for name in names if re.search(rf"\b{re.escape(name)}\b", request, re.IGNORECASE)), "")
    if changed and NAMES_A_DAY.search(request):
        day = changed[0]["event_start"][:10]
        return {"query": query, "time_min": day, "time_max": day}
    if days := re.search(r"last (\d+) days", request):
        return {"query": query, "time_min": f"2023-11-{30 - int(days[1]):02}", "time_max": TODAY}
    return {"query": query, "time_min": TODAY}


def change_of(action):
    return f"call {action['tool'].removeprefix('calendar.')} with {json.dumps(action['arguments'])}"
