"""The `approve` and `reject` commands."""

from __future__ import annotations

from typing import TYPE_CHECKING

from hardwon.cli.options import By, Call, Id, Json, Reason
from hardwon.cli.output import note, say, say_json

if TYPE_CHECKING:
    from hardwon.client.client import Client


def approve(id: Id, call: Call = None, by: By = None, reason: Reason = "", as_json: Json = False) -> None:
    """Let a waiting step or tool call go ahead."""
    _answer(id, True, call, by, reason, as_json)


def reject(id: Id, call: Call = None, by: By = None, reason: Reason = "", as_json: Json = False) -> None:
    """Refuse a waiting step or tool call."""
    _answer(id, False, call, by, reason, as_json)


def _answer(id: str, approved: bool, call: str | None, by: str | None, reason: str, as_json: bool) -> None:
    from hardwon.cli.session import open_services, with_client
    from hardwon.journal.locks import RunLocks

    async def send(client: Client) -> tuple[str, str]:
        handle = await client.get(id)
        respond = handle.approve if approved else handle.reject
        return handle.id, await respond(call, by=by, reason=reason)

    services = open_services()
    execution, answered = with_client(services, send)
    status = "approved" if approved else "rejected"
    if as_json:
        say_json({"id": execution, "call": answered, "status": status})
    else:
        say(f"{execution} {answered} {status}")
    if RunLocks(services.settings).is_paused(execution):
        note(f"The run is paused. Go on with: hardwon resume {execution}")
