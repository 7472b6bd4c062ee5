"""The commands that give a live run its input: `approve`, `reject`, `answer`, `send` and `resolve`."""

from __future__ import annotations

from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from hardwon.cli.options import By, Call, Id, Json, Reason, read_request
from hardwon.cli.output import note, say, say_json

if TYPE_CHECKING:
    from hardwon.client.client import Client
    from hardwon.client.handle import RunHandle


def approve(
    id: Id,
    call: Call = None,
    arguments: Annotated[str | None, Option(metavar="JSON", help="Run the tool with these arguments instead.")] = None,
    by: By = None,
    reason: Reason = "",
    as_json: Json = False,
) -> None:
    """Let a waiting step or tool call go ahead."""
    from hardwon.journal import values

    corrected = None if arguments is None else values.parse_arguments(read_request(arguments))
    _give(id, "approved", lambda handle: handle.approve(call, arguments=corrected, by=by, reason=reason), as_json)


def reject(id: Id, call: Call = None, by: By = None, reason: Reason = "", as_json: Json = False) -> None:
    """Refuse a waiting step or tool call, or decline a question."""
    _give(id, "rejected", lambda handle: handle.reject(call, by=by, reason=reason), as_json)


def answer(
    id: Id,
    text: Annotated[
        str, Argument(metavar="TEXT", help="The answer, as JSON if the question has a type. - reads stdin.")
    ],
    call: Call = None,
    by: By = None,
    as_json: Json = False,
) -> None:
    """Answer a run's question."""
    text = read_request(text)
    _give(id, "answered", lambda handle: handle.answer(text, call, by=by), as_json)


def send(
    id: Id,
    name: Annotated[str, Argument(metavar="NAME", help="The event's name.")],
    value: Annotated[str | None, Argument(metavar="[JSON]", help="The event's value. - reads stdin.")] = None,
    by: By = None,
    as_json: Json = False,
) -> None:
    """Send an event to a run, which keeps it until a step waits for it."""
    from hardwon.journal import values

    parsed = None if value is None else values.parse(read_request(value), "The event's value")

    async def sent(handle: RunHandle) -> str:
        await handle.send(name, parsed, by=by)
        return name

    _give(id, "sent", sent, as_json, key="event")


def resolve(
    id: Id,
    result: Annotated[
        str, Option(metavar="TEXT", help="What the tool would have returned: text, or a JSON object or list.")
    ],
    call: Call = None,
    by: By = None,
    reason: Reason = "",
    as_json: Json = False,
) -> None:
    """Say that a call in doubt did take effect, so that the run goes on without making it again."""
    from hardwon.journal import values

    parsed = values.parse_result(read_request(result))
    _give(id, "resolved", lambda handle: handle.resolve(parsed, call, by=by, reason=reason), as_json)


def _give(id: str, status: str, give: Callable[[RunHandle], Awaitable[str]], as_json: bool, key: str = "call") -> None:
    """Give a run some input, and print the name of the request or the event that `give` returns."""
    from hardwon.cli.session import open_services, with_client
    from hardwon.journal.locks import RunLocks

    async def to_run(client: Client) -> tuple[str, str]:
        handle = await client.get(id)
        return handle.id, await give(handle)

    services = open_services()
    execution, name = with_client(services, to_run)
    if as_json:
        say_json({"id": execution, key: name, "status": status})
    else:
        say(f"{execution} {name} {status}")
    if RunLocks(services.settings).is_paused(execution):
        note(f"The run is paused. Go on with: hardwon resume {execution}")
