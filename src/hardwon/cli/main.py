"""The entry point of the `hardwon` command, with the table of its commands."""

from __future__ import annotations

import atexit
import gc
import io
import os
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Annotated

import typer
from typer import Option

from hardwon.cli import (
    answers,
    batch,
    chat,
    child_processes,
    dashboard,
    diff,
    erase,
    evals,
    feedback,
    lessons,
    list_runs,
    operating,
    project,
    runs,
    show,
    stack,
)
from hardwon.cli.output import note, say
from hardwon.errors import HardwonError, RunNotFound, UsageError

app = typer.Typer(
    help="Run LLM agent chains on Temporal. They resume after a crash and learn from their failures.",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)


def _version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        say(f"hardwon {version('hardwon')}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[bool, Option("--version", callback=_version, is_eager=True, help="Print the version.")] = False,
) -> None:
    pass


_COMMANDS: dict[str, Callable[..., None]] = {
    "run": runs.run,
    "chat": chat.chat,
    "resume": runs.resume,
    "retry": operating.retry,
    "cancel": runs.cancel,
    "approve": answers.approve,
    "reject": answers.reject,
    "answer": answers.answer,
    "send": answers.send,
    "resolve": answers.resolve,
    "fork": runs.fork,
    "worker": runs.worker,
    "schedules": operating.schedules,
    "list": list_runs.list_runs,
    "show": show.show,
    "thread": chat.thread,
    "feedback": feedback.feedback,
    "failures": lessons.failures,
    "lessons": lessons.lessons,
    "teach": lessons.teach,
    "withdraw": feedback.withdraw,
    "stats": lessons.stats,
    "cleanup": erase.cleanup,
    "forget": erase.forget,
    "rebuild": operating.rebuild,
    "recover": operating.recover,
    "diff": diff.diff,
    "ui": dashboard.ui,
    "batch": batch.batch,
    "eval": evals.evaluate,
    "evals": evals.list_evals,
    "cases": evals.cases,
    "init": project.init,
    "check": project.check,
    "up": stack.up,
    "down": stack.down,
    "status": stack.status,
    "env": stack.env,
}
"""The commands, in the order that `--help` lists them. Each function's docstring is its help text."""

for name, command in _COMMANDS.items():
    app.command(name)(command)


def _say_if_outside_project() -> None:
    from hardwon.settings.loading import NO_PROJECT, find_root

    if find_root(Path.cwd()) is None:
        note(NO_PROJECT)


def _postpone_garbage_collection() -> None:
    """Put the first collection off until the libraries are imported, and collect less often than usual after that.

    Importing makes about 600,000 objects and almost no garbage, so collections during it only delay the command.
    """

    def after_first_collection(phase: str, info: dict[str, int]) -> None:
        if phase == "stop":
            gc.set_threshold(50_000)
            gc.callbacks.remove(after_first_collection)

    gc.set_threshold(750_000)
    gc.callbacks.append(after_first_collection)


def main() -> None:
    """Run a command, and exit with 0 if it worked, 1 if it failed, or 2 for bad usage."""
    _postpone_garbage_collection()
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    code: object = 0
    try:
        app(prog_name="hardwon")
    except HardwonError as error:
        note(str(error))
        if isinstance(error, UsageError | RunNotFound):
            _say_if_outside_project()
        code = 2 if isinstance(error, UsageError) else 1
    except SystemExit as leaving:
        code = leaving.code
    if not isinstance(code, int):
        code = 1 if code else 0
    # Leave with os._exit: a normal exit would wait for the threads of timed-out tools and of Temporal's client.
    child_processes.stop(timeout=5)
    atexit._run_exitfuncs()
    try:
        sys.stdout.flush()
    finally:
        os._exit(code)
