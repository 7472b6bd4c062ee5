"""Runs `hardwon chat`: reads each message, serves its run in this process, and prints the answer."""

from __future__ import annotations

import asyncio
import io
import shlex
import sys
import uuid
from collections.abc import Callable, Coroutine
from contextlib import redirect_stdout, suppress
from typing import Any, cast

from hardwon.cli.chat_prompt import prompt_until_input_ends, read_piped_line
from hardwon.cli.output import note, reserve_stdout, say, say_json
from hardwon.cli.progress import Progress
from hardwon.cli.session import open_services, shared_loop, wait_for
from hardwon.cli.wait_prompt import is_interactive
from hardwon.client.handle import RunHandle
from hardwon.client.inputs import RunOptions, build_input
from hardwon.client.threads import open_thread
from hardwon.core.files import File, read_files
from hardwon.core.result import Result
from hardwon.errors import HardwonError, UsageError
from hardwon.journal.locks import RunLocks
from hardwon.runner.foreground import Foreground
from hardwon.util.text import shorten

_RECENT = 6
"""How many earlier messages are shown when a conversation goes on."""
_HELP = "/file PATH sends an image or a PDF with the next message. Ctrl-C cancels a message. Ctrl-D or /exit leaves."


class ChatSession:
    """One conversation at the terminal, or from a pipe."""

    def __init__(self, thread: str | None, options: RunOptions, *, as_json: bool) -> None:
        reserve_stdout()
        self._thread = f"chat-{uuid.uuid4().hex[:8]}" if thread is None else thread
        self._options: RunOptions = {**options, "thread": self._thread}
        build_input("Hello", self._options)  # a mistake in the options is reported before anything is typed
        self._as_json = as_json
        self._services = open_services()
        self._interactive = is_interactive()
        self._files: list[File] = []
        self._results: list[Result] = []
        self._has_messages = False
        self._input_ended = False
        """Whether the input ended while a run waited for it. That run stays paused."""

    def run(self) -> bool:
        """Hold the conversation until the input ends. Return False if a piped message did not complete."""
        if isinstance(sys.stdin, io.TextIOWrapper):
            sys.stdin.reconfigure(errors="replace")
        with shared_loop() as self._loop:
            self._begin()
            while not self._input_ended and (line := self._read()) is not None and line not in ("/exit", "/quit"):
                try:
                    self._handle(line)
                except HardwonError as error:
                    if not self._interactive:
                        raise
                    note(str(error))
        if self._has_messages:
            note(self._how_to_go_on())
        if self._as_json:
            say_json({"thread": self._thread, "results": [result.to_dict() for result in self._results]})
        return self._interactive or all(result.status == "completed" for result in self._results)

    def _begin(self) -> None:
        """Show where the conversation stands, and go on with its last message if that was paused."""
        reading = open_thread(self._services, self._thread).messages(limit=_RECENT, scope=self._options.get("scope"))
        recent = wait_for(reading, loop=self._loop)
        self._has_messages = bool(recent)
        run = recent[-1].run if recent else None
        is_paused = run is not None and RunLocks(self._services.settings).is_paused(run)
        if is_paused and recent[-1].role == "assistant":
            recent.pop()  # the open question is asked again
        if self._interactive:
            with suppress(ImportError):
                import readline

                readline.parse_and_bind("set enable-bracketed-paste on")  # pasted lines then make one message
            note(f"Thread {self._thread}. Type /help for help, and Ctrl-D to leave.")
            for message in recent:
                note(
                    f"\n> {shorten(message.content, 300)}" if message.role == "user" else shorten(message.content, 600)
                )
        if run and is_paused:
            self._serve(lambda foreground: foreground.resume(run))

    def _read(self) -> str | None:
        """Return the next message, or None at the end of the input."""
        if not self._interactive:
            return read_piped_line()
        lines: list[str] = []
        note("")
        while True:
            try:
                with redirect_stdout(sys.__stdout__):  # `input` edits lines only on the process's own stdout
                    line = input("… " if lines else "> ")
            except EOFError:
                note("")
                return None
            except KeyboardInterrupt:
                note("  (Ctrl-D leaves)")
                lines.clear()
                continue
            lines.append(line.removesuffix("\\"))
            if not line.endswith("\\"):
                return "\n".join(lines).strip()

    def _handle(self, line: str) -> None:
        command, _, argument = line.partition(" ")
        if line == "/help":
            note(_HELP)
        elif command == "/file":
            if not argument.strip():
                raise UsageError("/file needs the path of an image or a PDF.")
            self._files += read_files([argument.strip().strip("'\"")])
            note(f"{self._files[-1].name} goes with the next message.")
        elif line:
            options, self._files = cast("RunOptions", {**self._options, "files": self._files}), []
            self._serve(lambda foreground: foreground.run(line, **options))

    def _serve(self, work: Callable[[Foreground], Coroutine[Any, Any, Result]]) -> None:
        """Serve one run to its end, and print its answer or why it has none."""
        progress = Progress(stream=self._interactive and not self._as_json, brief=True)
        interrupted = asyncio.Event()
        prompted: asyncio.Future[None] = self._loop.create_future()

        async def prompt(handle: RunHandle) -> None:
            try:
                await prompt_until_input_ends(handle, progress.asked, note if self._as_json else say)
            except HardwonError as error:
                prompted.set_exception(error)
            else:
                prompted.set_result(None)

        async def attend(handle: RunHandle) -> None:
            prompting = asyncio.create_task(prompt(handle))
            try:
                await interrupted.wait()
            finally:
                prompting.cancel()
            note("")  # the terminal has echoed ^C
            await handle.cancel()

        async def serve() -> Result | None:
            foreground = Foreground(self._services, listener=progress.report, attend=attend, is_chat=True)
            serving = asyncio.create_task(work(foreground))
            try:
                await asyncio.wait(
                    [serving, cast("asyncio.Future[Any]", prompted)], return_when=asyncio.FIRST_COMPLETED
                )
                return serving.result() if serving.done() else prompted.result()
            finally:
                serving.cancel()
                await asyncio.wait([serving])

        cancel = interrupted.set if self._interactive else None
        result = wait_for(serve(), interrupt_message=self._how_to_go_on, first_signal=cancel, loop=self._loop)
        if result is None:
            self._input_ended = self._has_messages = True
            return
        self._results.append(result)
        if result.duration_ms:  # a message that was refused has no record, so the next must bring the history again
            self._has_messages = True
            self._options.pop("history", None)
        if result.answer is not None and not (self._as_json or progress.has_printed(result.answer)):
            say(result.answer)
        if result.error:
            note(f"{result.error.type}: {result.error.message}")
        elif result.status == "cancelled":
            note("Cancelled.")

    def _how_to_go_on(self) -> str:
        return f"Go on with: hardwon chat --thread {shlex.quote(self._thread)}"
