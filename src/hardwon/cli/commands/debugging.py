"""Commands for looking into runs."""

from __future__ import annotations

from typer import Typer

app = Typer()
