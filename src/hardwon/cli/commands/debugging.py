"""Commands for looking into runs."""

from __future__ import annotations

from typing import Annotated

from typer import Argument, Option, Typer

from hardwon.cli.options import Json

app = Typer()


@app.command()
def diff(
    a: Annotated[str, Argument(metavar="A", help="An execution id, or a workflow id for its newest execution.")],
    b: Annotated[str, Argument(metavar="B", help="The run to compare it with.")],
    as_json: Json = False,
) -> None:
    """Show where two runs first part, and what came of it."""
    from hardwon.cli import diffing

    diffing.diff(a, b, as_json)


@app.command()
def ui(
    port: Annotated[
        int | None,
        Option(metavar="N", min=0, max=65535, help="0 takes any free port.  [default: 8321, or any if that is taken]"),
    ] = None,
    host: Annotated[
        str, Option(metavar="ADDRESS", help="Where to listen. Beyond loopback, visitors need a token.")
    ] = "127.0.0.1",
    temporal_ui: Annotated[
        str | None, Option(metavar="URL", help="Temporal's web UI, if Temporal is not the local one.")
    ] = None,
) -> None:
    """Serve the dashboard."""
    from hardwon.cli import dashboard

    dashboard.serve(host, port, temporal_ui)
