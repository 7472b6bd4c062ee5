"""The entry point of the command line."""

from __future__ import annotations

import atexit
import gc
import io
import os
import sys
from pathlib import Path
from typing import Annotated

import typer
from typer import Option

from hardwon.cli import children
from hardwon.cli.commands import debugging, evaluating, reading, running, setup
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


for group in (running, reading, debugging, evaluating, setup):
    app.registered_commands += group.app.registered_commands


def _say_if_outside_project() -> None:
    from hardwon.settings.loading import NO_PROJECT, find_root

    if find_root(Path.cwd()) is None:
        note(NO_PROJECT)


def main() -> None:
    gc.set_threshold(50_000)  # at the usual 700, a fifth of the start-up goes to collections that free nothing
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
    # Python's own exit would wait for the threads of tools that timed out, and of Temporal's client.
    children.end(patience=5)
    atexit._run_exitfuncs()
    try:
        sys.stdout.flush()
    finally:
        os._exit(code if isinstance(code, int) else 1 if code else 0)
