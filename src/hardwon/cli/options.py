"""The options that several commands share, and the functions that parse their values."""

import json
import sys
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from hardwon import limits
from hardwon.errors import UsageError
from hardwon.util.text import shorten, well_formed

Json = Annotated[bool, Option("--json", help="Print one JSON value and nothing else.")]
Id = Annotated[str, Argument(metavar="ID", help="An execution id, or a workflow id for its newest execution.")]
Model = Annotated[
    str | None, Option(metavar="NAME", help="A [models] entry, `local`, or a name that the server knows.")
]
ToolProtocol = Annotated[str | None, Option(metavar="native|text", help="How the model calls tools.")]
MaxTurns = Annotated[int | None, Option(metavar="N", help="The most turns for each step.")]
Inputs = Annotated[list[str] | None, Option("--input", metavar="K=V", help="A named input. May be repeated.")]
Meta = Annotated[list[str] | None, Option("--meta", metavar="K=V", help="Metadata. May be repeated.")]
History = Annotated[
    str | None, Option(metavar="FILE", help="Earlier messages from another system, as JSON with role and content.")
]

Call = Annotated[str | None, Option(metavar="NAME", help="Which one, if several wait. `list` names them.")]
By = Annotated[str | None, Option(metavar="NAME", help="Who answers. By default, your user name.")]
Reason = Annotated[str, Option(metavar="TEXT", help="Kept in the record. After a rejection, the agent reads it.")]
AnyScope = Annotated[str | None, Option(metavar="NAME", help="Only this scope.")]
OneScope = Annotated[str | None, Option(metavar="NAME", help="Whose lessons.")]
Since = Annotated[str | None, Option(metavar="WHEN", help="An age such as 2h or 7d, or an ISO date.")]


def read_request(request: str) -> str:
    """Return the request that was given, or the text on stdin if it was given as `-`."""
    if request != "-":
        return request
    with open(sys.stdin.fileno(), encoding="utf-8-sig", newline="", closefd=False) as stdin:
        try:
            text = stdin.read(limits.REQUEST + 1)
        except UnicodeDecodeError:
            raise UsageError("The request on stdin is not UTF-8 text. Save it as UTF-8.") from None
    if len(text) > limits.REQUEST:
        raise UsageError(f"The request is over the limit of {limits.REQUEST:,} characters. Split it.")
    return text.rstrip("\r\n")


def read_history(path: str | None) -> list[Any] | None:
    """Return the messages in a file: a JSON list, an object with `messages`, or one JSON message on each line."""
    if path is None:
        return None
    try:
        with Path(path).expanduser().open("rb") as file:
            data = file.read(4 * limits.REQUEST + 1)
        if len(data) > 4 * limits.REQUEST:
            raise UsageError(f"{path} is over the limit of {limits.REQUEST:,} characters. Keep the newest messages.")
        text = data.decode(json.detect_encoding(data))
        try:
            value = json.loads(text)
        except json.JSONDecodeError as error:
            if error.msg != "Extra data":
                raise
            value = [json.loads(line) for line in text.split("\n") if line.strip()]
    except OSError as error:
        raise UsageError(f"{path} cannot be read: {error.strerror}. Check the path given to --history.") from None
    except (ValueError, RecursionError) as error:
        raise UsageError(f"{path} is not JSON: {error}. Save it as a list of messages with role and content.") from None
    value = value.get("messages", value) if isinstance(value, dict) else value
    return value if isinstance(value, list) else [value]


def pairs(option: str, given: list[str] | None) -> dict[str, str]:
    """Parse the values of a repeated KEY=VALUE option."""
    found: dict[str, str] = {}
    for item in given or ():
        key, equals, value = well_formed(item).partition("=")
        if not key or not equals:
            raise UsageError(f"{option} takes KEY=VALUE, not {shorten(item, 60)!r}.")
        if found.setdefault(key, value) != value:
            raise UsageError(f"{option} gives {key!r} two values. Remove one.")
    return found


def moment(text: str | None) -> datetime | None:
    """Parse `--since`, which is an age or a date. A date with no zone is in UTC, like the times that `list` prints."""
    from hardwon.util.durations import seconds

    if text is None:
        return None
    try:
        return datetime.now(UTC) - timedelta(seconds=min(seconds(text), 50 * 365 * 86400))
    except ValueError:
        pass
    try:
        written = datetime.fromisoformat(text)
    except ValueError:
        raise UsageError(
            f"--since takes an age such as 2h or 7d, or a date such as 2026-03-01, not {text!r}."
        ) from None
    return written.replace(tzinfo=written.tzinfo or UTC)
