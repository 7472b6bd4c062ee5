"""Commands for data sets."""

from __future__ import annotations

from typer import Typer

app = Typer()
