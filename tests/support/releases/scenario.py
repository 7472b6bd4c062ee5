"""The scripted model and the requests that the recorder and the tests share.

Recorded runs go on with these scripts, so add to them and change none.
"""

from dataclasses import dataclass

from hardwon.testing import Reply, call, calls, error, say

PROJECT = "shop"
SCOPE = "acme"
OTHER_SCOPE = "bank"
"""The scope of the Python chains, the feedback and the batch, whose lessons stay apart from the others."""
MODEL_URL = "http://model.invalid/v1"
"""A run goes on only with the endpoint that it began with, so that has no port. The scripted model is its proxy."""


@dataclass(frozen=True)
class Interrupted:
    """A turn at which a recorded run stops, and the reply that it gets when it goes on."""

    later: object
    recorded: object = say("never seen").after(3600)


def failing(thing):
    return [call("use", thing=thing), "It cannot be done."]


REFUSED = error(400, "The model refused the request.")
REASONING = "A dot is not what she ordered."
PAYMENT = [call("reserve", order="fork"), call("charge", order="fork"), "Paid."]
SCRIPTS = {
    "plain": [Reply(say("Done ✓").body | {"model": "plain-1"})],
    "cured": [call("order_status", order="1042"), call("order_status", order="A-1042"), "It has shipped."],
    "uncured": [call("use", thing="printer")],
    "edited": failing("calendar"),
    "retired": failing("thermostat"),
    "written": failing("warehouse"),
    "success": [call("calculator", expression="12*49.90"), "598.80"],
    "personal-cured": [
        call("ship", address="Ada Quill 12 Larch Lane"),
        call("ship", address="Ada Quill 12 Larch Lane, Exampleton"),
        "It is on its way to Ada Quill.",
    ],
    "personal-uncured": failing("Bo Marsh (bo.marsh@example.com, 555-0142)"),
    "tour": [
        calls(("weather", {}), ("helper", {"request": "Help"}), ("refund", {"order": "tour"}), ("ship", "{broken")),
        call("refund", order="rejected"),
        say("The tour is over, and all of it went well.").slowly(0.1),
    ],
    "reviewed": ['{"total": "none"}', '{"total": 1}', '{"total": 2}'],
    "reader": [call("manual"), call("read_more", ref="t0.c0", offset=16_000), "Read."],
    "slow": [say("never seen").after(3600)],
    "broken": [call("charge", order="retried"), REFUSED],
    "mended": [None, "Mended."],
    "chat": [call("calculator", expression="6*7"), "42", "43", Interrupted("44")],
    "paused": [call("charge", order="paused 1"), Interrupted(call("charge", order="paused 2")), "Both are paid."],
    "mid-call": [
        calls(("charge", {"order": "mid-call", "wait": True}), ("reserve", {"order": "mid-call", "wait": True})),
        "One is in doubt.",
    ],
    "asking": [call("refund", order="asking"), "Refunded."],
    "origin": PAYMENT,
    "fork": [Interrupted(PAYMENT[0]), *PAYMENT[1:]],
    "in-doubt": [call("wire", order="agent"), Interrupted(call("wire", order="agent"), REFUSED), "Ask the bank."],
    "thread": [
        None,  # the imported answer
        "It shows a dot.",
        call("refund", order="thread").reasoned(REASONING),
        "Refunded it.",
        "You are welcome.",
    ],
}
"""For each model's name, its reply in each turn."""

WRITTEN_LESSON = "Check the opening hours before you ask the warehouse."
EDITED_LESSON = "Ask the owner of the calendar to add the meeting."
TAUGHT_LESSON = "Gift wrapping is free in December."
SUMMARY = "The manual says that it must be read."

REQUESTS = {
    "cured": "Where is order 1042?",
    "uncured": "Print the quarterly report",
    "edited": "Put a meeting in the team calendar",
    "retired": "Turn up the heating",
    "written": "How many bolts are in stock?",
    "taught": "What does gift wrapping cost?",
    "success": "Work out the price of 12 chairs at 49.90",
}
FEEDBACK_REQUESTS = {
    "confirmed": "Work out the yearly fee of twelve accounts",
    "corrected": "I have lost my card",
    "withdrawn": "Convert my holiday money into yen",
    "imported": "When does the branch open on Saturdays?",
}
CORRECTION = "Freeze it in the app."
COMMENT = "Always say how to freeze the card."
IMPORTED_ANSWER = "At nine."


def agent(model, *tools):
    return {"name": "one", "steps": [{"name": "work", "model": model, "tools": list(tools)}]}


REPEATABLE = {
    "plain-request": {"request": "Say that it is done", "model": "plain"},
    "full-request": {
        "request": "Grüße: what is 6 × 7?",
        "chain": agent("text", "calculator"),
        "protocol": "text",
        "max_turns": 5,
        "scope": SCOPE,
        "inputs": {"b": [1, 2.5, None], "a": "ü"},
        "metadata": {"ticket": 7, "channel": "mail"},
        "budget": {"tokens": 100_000, "time": "1h"},
        "lessons": False,
        "learn": False,
    },
}
"""Requests by workflow id. The same request again must join the recorded run."""


def turn_of(request):
    """Return a request's model and its turn, counted from 0."""
    return request.body["model"], sum(message["role"] == "assistant" for message in request.messages)


def script(*, recording):
    def reply(request):
        model, turn = turn_of(request)
        if model == "writer":
            return WRITTEN_LESSON if "It is closed" in request.last else ""
        if model == "reviewer":
            return '{"passed": true, "reasons": ""}' if "2" in request.last else '{"passed": false, "reasons": "Low."}'
        if model == "text":  # its prompt has example turns, so they cannot be counted
            return "FINAL ANSWER: 42" if "42" in request.last else "Action: calculator\nAction Input: 6*7"
        if model == "small":  # its earlier turns are dropped, so they cannot be counted
            return SUMMARY if not request.tools else "Read." if SUMMARY in request.text else call("manual")
        found = SCRIPTS[model][turn]
        if isinstance(found, Interrupted):
            return found.recorded if recording else found.later
        return found

    return reply


def environment(model):
    """Return the variables that send requests for MODEL_URL to a scripted model."""
    proxy = {"HTTP_PROXY": model.url.removesuffix("/v1"), "NO_PROXY": "127.0.0.1,localhost"}
    return {"OPENAI_BASE_URL": MODEL_URL, **proxy, **{name.lower(): value for name, value in proxy.items()}}
