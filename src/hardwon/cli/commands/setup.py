"""Commands for the project and the local stack."""

from __future__ import annotations

from pathlib import Path
from typing import Annotated

from typer import Argument, Option, Typer

from hardwon.cli.options import Json

app = Typer()


@app.command()
def init(folder: Annotated[Path, Argument(metavar="[FOLDER]", help="Where to write it.")] = Path()) -> None:
    """Write a starter project."""
    from hardwon.cli import project

    project.init(folder)


@app.command()
def check(
    file: Annotated[Path | None, Argument(metavar="[FILE]", help="One chain file.")] = None,
    as_json: Json = False,
) -> None:
    """Validate settings, tools and chains without running them."""
    from hardwon.cli import project

    project.check(file, as_json)


@app.command()
def up(
    model: Annotated[str | None, Option(metavar="local", help="Serve the local model too.")] = None,
    as_json: Json = False,
) -> None:
    """Start local Temporal and Neo4j, installing them if needed."""
    from hardwon.cli import stack

    stack.up(model, as_json)


@app.command()
def down() -> None:
    """Stop the local stack. Its data stays."""
    from hardwon.cli import stack

    stack.down()


@app.command()
def status(as_json: Json = False) -> None:
    """Say what is running."""
    from hardwon.cli import stack

    stack.status(as_json)


@app.command()
def env() -> None:
    """Print export lines for the Temporal CLI and Neo4j clients."""
    from hardwon.cli import stack

    stack.env()
