"""Asks a run's questions and requests for approval within `hardwon chat`."""

from __future__ import annotations

import asyncio
import sys
from collections.abc import Callable

from hardwon.cli.output import note
from hardwon.cli.wait_prompt import ask_at_terminal, is_interactive, new_waits
from hardwon.client.handle import RunHandle
from hardwon.journal.waits import Wait
from hardwon.temporal.answers import AlreadyDecided, NotWaiting

_POLL = 1.0
"""Seconds between looks at a run that another process serves."""


async def prompt_until_input_ends(handle: RunHandle, asked: asyncio.Event, say: Callable[[str], None]) -> None:
    """Put each of a run's requests to the user, and return if the input ends while one is open.

    `say` prints a question, which is part of the conversation. Setting `asked` announces a new request.
    """
    async for wait in new_waits(handle, asked, _POLL):
        if not await _prompt(handle, wait, say):
            return


def read_piped_line() -> str | None:
    """Return the next line of piped input that is not blank, or None at its end."""
    while line := sys.stdin.readline():
        if text := line.lstrip("\ufeff").strip():
            return text
    return None


async def _prompt(handle: RunHandle, wait: Wait, say: Callable[[str], None]) -> bool:
    """Ask about one request, and return False if the input has ended. A piped line never approves anything."""
    if wait.question:
        say(wait.question)
    else:
        note(f"Waiting for {wait.describe(None if is_interactive() else 500)}")
    if is_interactive() and wait.kind != "event":
        if not (is_answered := await ask_at_terminal(handle, wait)):
            note("")
        return is_answered
    if wait.kind != "question":
        note(f"  Answer with: {wait.command(handle.id)}")
        return True
    if (line := await asyncio.to_thread(read_piped_line)) is None:
        return False
    try:
        await handle.answer(line, wait.call)
    except (AlreadyDecided, NotWaiting) as error:
        note(f"The line was not taken as the answer. {error}")
    return True
