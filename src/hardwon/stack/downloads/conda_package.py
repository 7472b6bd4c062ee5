"""Installs a conda-forge package: conda_package.py TITLE SPEC PREFIX [--alone].

With --alone, the package's dependencies are left out.
"""

from __future__ import annotations

import asyncio
import os
import sys
from itertools import count
from pathlib import Path

from rattler import Client, Config, Gateway, MatchSpec, VirtualPackage, install, solve
from rattler.install import InstallerReporter


class Progress(InstallerReporter):
    """Prints a line for each quarter of the download."""

    def __init__(self, title: str, size: int) -> None:
        self._title = title
        self._size = max(size, 1)
        self._downloads = count()
        self._received: dict[int, int] = {}
        self._quarters = 0

    def on_download_start(self, cache_entry: int) -> int:
        return next(self._downloads)

    def on_download_progress(self, download_idx: int, progress: int, total: int | None) -> None:
        self._received[download_idx] = progress
        quarters = min(4, 4 * sum(self._received.values()) // self._size)
        if quarters > self._quarters:
            self._quarters = quarters
            print(f"progress: Downloading {self._title}: {25 * quarters}%")


async def main(title: str, spec: str, prefix: str, *flags: str) -> None:
    print(f"progress: Looking up {title} on conda-forge")
    client = Client.from_config(Config.load_from_default_locations("hardwon"))
    records = await solve(
        ["conda-forge"],
        [spec],
        gateway=Gateway(cache_dir=Path("index").absolute(), client=client),
        virtual_packages=VirtualPackage.detect(),
    )
    if "--alone" in flags:
        records = [record for record in records if MatchSpec(spec).matches(record)]
    size = sum(record.size or 0 for record in records)
    print(f"progress: Downloading {title} ({size / 1e6:.0f} MB)")
    await install(
        records,
        target_prefix=prefix,
        cache_dir=Path("packages").absolute(),
        client=client,
        reporter=Progress(title, size),  # type: ignore[abstract]  # the other callbacks do nothing
    )


if __name__ == "__main__":
    status = 0
    try:
        asyncio.run(main(*sys.argv[1:]))
    except Exception as exc:
        print(f"{type(exc).__name__}: {exc}")
        status = 1
    os._exit(status)  # rattler's threads may call into an interpreter that is shutting down
