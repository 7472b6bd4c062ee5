"""Asks for approvals and answers at the terminal while a run is served in the foreground."""

from __future__ import annotations

import asyncio
import json
import os
import re
import sys
import termios
from collections.abc import AsyncIterator
from contextlib import suppress

from hardwon import limits
from hardwon.cli.output import note
from hardwon.client.handle import RunHandle
from hardwon.errors import UsageError
from hardwon.journal import values
from hardwon.journal.waits import Wait
from hardwon.temporal.answers import AlreadyDecided, NotWaiting
from hardwon.util.text import shorten

_POLL = 0.5


async def prompt_for_waits(handle: RunHandle, asked: asyncio.Event) -> None:
    """Ask about each request at the terminal, or print how to answer it. Setting `asked` announces a new request.

    An event comes from elsewhere, so it has no prompt, which would hold up the other requests.
    """
    async for wait in new_waits(handle, asked):
        note(f"Waiting for {wait.describe(None if is_interactive() else 500)}")
        if wait.kind == "event" or not (is_interactive() and await ask_at_terminal(handle, wait)):
            note(f"  Answer with: {wait.command(handle.id)}")


async def new_waits(handle: RunHandle, asked: asyncio.Event, poll: float | None = None) -> AsyncIterator[Wait]:
    """Yield each of a run's requests once, events first. Look again when `asked` is set, or after `poll` seconds."""
    announced: set[str] = set()
    while True:
        asked.clear()
        new = [wait for wait in await handle.waits() if wait.call not in announced]
        for wait in sorted(new, key=lambda wait: wait.kind != "event"):
            announced.add(wait.call)
            yield wait
        with suppress(TimeoutError):
            await asyncio.wait_for(asked.wait(), poll)


def is_interactive() -> bool:
    """Return whether a person can answer here. A background job cannot, as reading the terminal would suspend it."""
    with suppress(OSError, ValueError):
        return sys.stdin.isatty() and sys.stderr.isatty() and os.tcgetpgrp(sys.stdin.fileno()) == os.getpgrp()
    return sys.stdin.isatty() and sys.stderr.isatty()


async def ask_at_terminal(handle: RunHandle, wait: Wait) -> bool:
    """Prompt until the request is answered, here or elsewhere. Return False if the terminal has closed."""
    if wait.kind == "question" and wait.schema:
        note(f"  The answer must fit: {shorten(json.dumps(wait.schema, ensure_ascii=False), 1000)}")
    while wait in await handle.waits():
        termios.tcflush(sys.stdin, termios.TCIFLUSH)  # input typed before the question must not answer it
        print(_prompt(wait), end="", file=sys.stderr, flush=True)
        if (line := await _read_line(handle, wait)) == "":
            return False
        try:
            if line and line.strip():
                await _reply(handle, wait, line.strip())
        except (UsageError, AlreadyDecided, NotWaiting) as error:
            note(str(error))
    return True


def _prompt(wait: Wait) -> str:
    if wait.kind == "question":
        return "Answer: "
    others = ("; e JSON to correct the arguments" if wait.schema else "") + (
        "; done RESULT if it took effect" if wait.in_doubt else ""
    )
    return f"Approve? [y or n, then any reason{others}] "


async def _reply(handle: RunHandle, wait: Wait, line: str) -> None:
    """Act on a line that was typed. A line that means nothing is ignored, so that the prompt comes again."""
    if wait.kind == "question":
        await handle.answer(line, wait.call)
        return
    word, rest = re.findall(r"(\w*)[,\s]*(.*)", line, re.DOTALL)[0]
    match word.lower():
        case "y" | "yes":
            await handle.approve(wait.call, reason=rest[: limits.REASON])
        case "n" | "no":
            await handle.reject(wait.call, reason=rest[: limits.REASON])
        case "e" | "edit":
            await handle.approve(wait.call, arguments=values.parse_arguments(rest))
        case "done":
            await handle.resolve(values.parse_result(rest), wait.call)


async def _read_line(handle: RunHandle, wait: Wait) -> str | None:
    """Wait for a line of input. Return None if the request is answered elsewhere first."""
    loop, typed = asyncio.get_running_loop(), asyncio.Event()
    loop.add_reader(sys.stdin, typed.set)
    try:
        while wait in await handle.waits():
            with suppress(TimeoutError):
                await asyncio.wait_for(typed.wait(), _POLL)
                return os.read(sys.stdin.fileno(), 4096).decode(errors="replace")
        note("")
        return None
    finally:
        loop.remove_reader(sys.stdin)
