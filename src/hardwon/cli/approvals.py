"""approve and reject, and asking at the terminal while a run is served there."""

from __future__ import annotations

import asyncio
import json
import os
import sys
import termios
from contextlib import suppress

from hardwon import limits
from hardwon.cli.output import note, say, say_json
from hardwon.cli.session import open_services, with_client
from hardwon.client.answers import AlreadyDecided
from hardwon.client.client import Client
from hardwon.client.handle import RunHandle
from hardwon.journal.approvals import Approval
from hardwon.journal.locks import RunLocks
from hardwon.util.text import shorten

_POLL = 0.5


def answer(id: str, approved: bool, call: str | None, by: str | None, reason: str, as_json: bool) -> None:
    services = open_services()

    async def send(client: Client) -> tuple[str, str]:
        handle = await client.get(id)
        return handle.id, await (handle.approve if approved else handle.reject)(call, by=by, reason=reason)

    (execution, call), status = with_client(services, send), "approved" if approved else "rejected"
    say_json({"id": execution, "call": call, "status": status}) if as_json else say(f"{execution} {call} {status}")
    if RunLocks(services.settings).is_paused(execution):
        note(f"The run is paused. Go on with: hardwon resume {execution}")


def describe(approval: Approval, width: int | None = None) -> str:
    what = f"{approval.tool or 'step ' + approval.step} {json.dumps(approval.arguments, ensure_ascii=False)}"
    return f"{approval.call}: {shorten(what, width) if width else what}"


async def attend(handle: RunHandle, asked: asyncio.Event) -> None:
    """Put each request to the person at the terminal. With nobody there, say how to answer it."""
    told: set[str] = set()
    while True:
        asked.clear()
        for approval in [approval for approval in await handle.approvals() if approval.call not in told]:
            told.add(approval.call)
            what = describe(approval, None if _attended() else 500)
            note(f"Waiting for approval of {what} {approval.warning}".rstrip())
            if not (_attended() and await _ask(handle, approval)):
                note(f"  Answer with: hardwon approve {handle.id} --call {approval.call}   (or reject)")
        await asked.wait()


def _attended() -> bool:
    """A job in the background of a shell would be stopped if it read the terminal."""
    with suppress(OSError, ValueError):
        return sys.stdin.isatty() and sys.stderr.isatty() and os.tcgetpgrp(sys.stdin.fileno()) == os.getpgrp()
    return sys.stdin.isatty() and sys.stderr.isatty()


async def _ask(handle: RunHandle, approval: Approval) -> bool:
    """Return False if the terminal has closed."""
    while approval in await handle.approvals():
        termios.tcflush(sys.stdin, termios.TCIFLUSH)  # what was typed before this question is no answer to it
        print("Approve? [y or n, then any reason] ", end="", file=sys.stderr, flush=True)
        if (line := await _line(handle, approval)) == "":
            return False
        word, _, reason = (line or "").strip().replace(",", " ", 1).partition(" ")
        if word.lower() in ("y", "yes", "n", "no"):
            respond = handle.approve if word.lower().startswith("y") else handle.reject
            try:
                await respond(approval.call, reason=reason.strip()[: limits.REASON])
            except AlreadyDecided as error:
                note(str(error))
    return True


async def _line(handle: RunHandle, approval: Approval) -> str | None:
    """Return None if the request is answered elsewhere first."""
    loop, typed = asyncio.get_running_loop(), asyncio.Event()
    loop.add_reader(sys.stdin, typed.set)
    try:
        while approval in await handle.approvals():
            with suppress(TimeoutError):
                await asyncio.wait_for(typed.wait(), _POLL)
                return os.read(sys.stdin.fileno(), 4096).decode(errors="replace")
        note("")
        return None
    finally:
        loop.remove_reader(sys.stdin)
