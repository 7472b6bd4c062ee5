"""Asks for approvals at the terminal while a run is served in the foreground."""

from __future__ import annotations

import asyncio
import json
import os
import sys
import termios
from contextlib import suppress

from hardwon import limits
from hardwon.cli.output import note
from hardwon.client.answers import AlreadyDecided
from hardwon.client.handle import RunHandle
from hardwon.journal.approvals import Approval
from hardwon.util.text import shorten

_POLL = 0.5


def describe(approval: Approval, width: int | None = None) -> str:
    """Return a request as one line: its name, the tool or step, and the arguments."""
    what = f"{approval.tool or 'step ' + approval.step} {json.dumps(approval.arguments, ensure_ascii=False)}"
    return f"{approval.call}: {shorten(what, width) if width else what}"


async def prompt_for_approvals(handle: RunHandle, asked: asyncio.Event) -> None:
    """Ask about each request at the terminal, or print how to answer it. Setting `asked` announces a new request."""
    announced: set[str] = set()
    while True:
        asked.clear()
        for approval in [approval for approval in await handle.approvals() if approval.call not in announced]:
            announced.add(approval.call)
            what = describe(approval, None if is_interactive() else 500)
            note(f"Waiting for approval of {what} {approval.warning}".rstrip())
            if not (is_interactive() and await _ask(handle, approval)):
                note(f"  Answer with: hardwon approve {handle.id} --call {approval.call}   (or reject)")
        await asked.wait()


def is_interactive() -> bool:
    """Return whether a person can answer here. A background job cannot, as reading the terminal would suspend it."""
    with suppress(OSError, ValueError):
        return sys.stdin.isatty() and sys.stderr.isatty() and os.tcgetpgrp(sys.stdin.fileno()) == os.getpgrp()
    return sys.stdin.isatty() and sys.stderr.isatty()


async def _ask(handle: RunHandle, approval: Approval) -> bool:
    """Prompt until the request is answered, here or elsewhere. Return False if the terminal has closed."""
    while approval in await handle.approvals():
        termios.tcflush(sys.stdin, termios.TCIFLUSH)  # input typed before the question must not answer it
        print("Approve? [y or n, then any reason] ", end="", file=sys.stderr, flush=True)
        if (line := await _read_line(handle, approval)) == "":
            return False
        word, _, reason = (line or "").strip().replace(",", " ", 1).partition(" ")
        if word.lower() in ("y", "yes", "n", "no"):
            respond = handle.approve if word.lower().startswith("y") else handle.reject
            try:
                await respond(approval.call, reason=reason.strip()[: limits.REASON])
            except AlreadyDecided as error:
                note(str(error))
    return True


async def _read_line(handle: RunHandle, approval: Approval) -> str | None:
    """Wait for a line of input. Return None if the request is answered elsewhere first."""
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
