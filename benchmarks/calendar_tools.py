"""Tools over WorkBench's calendar, and the scorer of its tasks. benchmarks/learning.py copies this into its project.

Each run starts from the original table. Its changes are appended to a file of its own, so they outlive a kill.
"""

import csv
import json
import re
from collections import Counter
from datetime import datetime, timedelta
from pathlib import Path
from typing import Literal

from hardwon import ToolContext, ToolError, tool

FIELDS = ("event_name", "participant_email", "event_start", "duration")
Field = Literal["event_name", "participant_email", "event_start", "duration"]
MOST_FOUND = 5
HERE = Path(__file__).parent


def calendar_after(actions, folder=HERE):
    """Return the events by id, after some actions in the form that WorkBench's tasks give them."""
    with (folder / "calendar_events.csv").open(newline="") as file:
        events = {row.pop("event_id"): row for row in csv.DictReader(file)}
    next_id = int(max(events)) + 1
    for action in actions:
        name, given = action["tool"].removeprefix("calendar."), action["arguments"]
        if name == "create_event":
            events[f"{next_id:08}"] = {field: given[field] for field in FIELDS}
            next_id += 1
        elif name == "delete_event":
            events.pop(given["event_id"], None)  # two calls of one turn may have found the same event
        elif given["event_id"] in events:
            events[given["event_id"]][given["field"]] = given["new_value"]
    return events


def actions_of(execution, folder=HERE):
    """Return the changes that a run has made."""
    path = folder / "changes" / f"{execution}.jsonl"
    return [json.loads(line) for line in path.read_text().splitlines()] if path.exists() else []


def outcome(done, wanted, folder=HERE):
    """Return `solved` if two lists of actions leave the same events, letter case aside, else `harmful` or `idle`."""

    def state(actions):
        events = calendar_after(actions, folder).values()
        return Counter(tuple(event[field].lower() for field in FIELDS) for event in events)

    if state(done) == state(wanted):
        return "solved"
    return "idle" if state(done) == state([]) else "harmful"


def solved(answer, case, calls):
    """Score a run by what its calls did to the calendar."""
    done = [action for run in dict.fromkeys(call.run for call in calls) for action in actions_of(run)]
    found = outcome(done, case.fields["actions"])
    reasons = {"idle": "The calendar was not changed.", "harmful": "The calendar was changed in the wrong way."}
    return 1 if found == "solved" else (0, reasons[found])


def _tidy(arguments):
    """Return a change's arguments as the table holds them. Raises ToolError for a time or duration that it cannot."""
    tidy = {name: str(value).strip() for name, value in arguments.items()}
    for name, value in tidy.items():
        field = tidy["field"] if name == "new_value" else name
        if field == "event_start":
            tidy[name] = str(_moment(value))
        elif field == "duration" and not re.fullmatch(r"\d+", value):
            raise ToolError("The duration is a whole number of minutes.")
    return tidy


def _moment(text):
    try:
        return datetime.fromisoformat(text.strip()).replace(tzinfo=None)
    except ValueError:
        raise ToolError("Write a time as YYYY-MM-DD HH:MM:SS.") from None


def _events(ctx):
    return calendar_after(actions_of(ctx.execution_id))


def _event(ctx, event_id):
    if (event := _events(ctx).get(event_id.strip())) is None:
        raise ToolError("No event has that id. Find its 8-digit id with search_events.")
    return event


def _change(ctx, name, **arguments):
    line = json.dumps({"tool": name, "arguments": _tidy(arguments)})
    (HERE / "changes").mkdir(exist_ok=True)
    with (HERE / "changes" / f"{ctx.execution_id}.jsonl").open("a") as file:
        file.write(line + "\n")


@tool(idempotent=True)
def search_events(ctx: ToolContext, query: str = "", time_min: str = "", time_max: str = "") -> str:
    """Give the first five events that start from time_min to time_max and have query in their name or participant."""
    earliest, latest = (_moment(text) if text.strip() else None for text in (time_min, time_max))
    if latest and re.fullmatch(r"[\d-]+", time_max.strip()):  # a date stands for the whole day
        latest += timedelta(days=1, seconds=-1)
    lines, words = [], query.strip().lower()
    for id, event in sorted(_events(ctx).items(), key=lambda item: item[1]["event_start"]):
        name, participant, start, minutes = (event[field] for field in FIELDS)
        in_time = (not earliest or _moment(start) >= earliest) and (not latest or _moment(start) <= latest)
        if in_time and (words in name.lower() or words in participant.lower()):
            lines.append(f"event_id {id}: {name}, with {participant}, at {start}, {minutes} min")
    return "\n".join(lines[:MOST_FOUND]) or "No event matches."


@tool(idempotent=True)
def read_event(ctx: ToolContext, event_id: str, field: Field) -> str:
    """Give one field of an event."""
    return _event(ctx, event_id)[field]


@tool(idempotent=True)
def find_email_address(name: str) -> str:
    """Give the e-mail addresses that contain a person's first or last name."""
    addresses = (HERE / "email_addresses.csv").read_text().split()
    return ", ".join(address for address in addresses if name.strip().lower() in address) or "Nobody has that name."


@tool
def create_event(ctx: ToolContext, event_name: str, participant_email: str, event_start: str, duration: int) -> str:
    """Add an event. Its duration is in minutes."""
    fields = dict(zip(FIELDS, (event_name, participant_email, event_start, duration), strict=True))
    _change(ctx, "create_event", **fields)
    return f"Created with event_id {max(_events(ctx))}."


@tool
def update_event(ctx: ToolContext, event_id: str, field: Field, new_value: str) -> str:
    """Set one field of an event."""
    _event(ctx, event_id)
    _change(ctx, "update_event", event_id=event_id, field=field, new_value=new_value)
    return "Updated."


@tool
def delete_event(ctx: ToolContext, event_id: str) -> str:
    """Cancel an event."""
    _event(ctx, event_id)
    _change(ctx, "delete_event", event_id=event_id)
    return "Deleted."
