"""Installs programs and models into the shared cache, each only once, even if installs race or are interrupted."""

from __future__ import annotations

import os
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from hardwon.errors import StackError
from hardwon.stack.files import locked, quote_log, remove_tree
from hardwon.stack.process import Slot, wait_until

_PROGRESS = "progress: "
_QUIET_SECONDS = 15


@dataclass(frozen=True)
class Install:
    """An install under way. `work` outlives an interruption, so finished downloads are not repeated."""

    title: str
    target: Path
    work: Path
    report: Callable[[str], None]

    def run(
        self,
        command: Sequence[str],
        env: Mapping[str, str],
        *,
        advice: str,
        progress: Callable[[str], str | None] = lambda line: None,
    ) -> None:
        """Run a step in `work`. `progress` turns a line of its output into a line to report, or None."""
        slot = Slot(self.work)
        try:
            _, child = slot.launch(command, env)
            self._follow(slot.log, lambda: child.poll() is not None, progress)
        finally:
            slot.stop()
        if child.returncode != 0:
            raise StackError(f"Could not install {self.title}. {quote_log(slot.log)}\n{advice}")

    def download(self, script: str, *arguments: str, advice: str) -> None:
        """Run a script of `hardwon.stack.downloads`, with the user's proxies, mirrors and certificates."""
        path = Path(__file__).with_name("downloads") / script
        self.run(
            [sys.executable, "-P", "-u", str(path), *arguments],
            {**os.environ, "HF_HUB_DISABLE_TELEMETRY": "1", "HF_HUB_DISABLE_PROGRESS_BARS": "1"},
            advice=advice,
            progress=lambda line: line.removeprefix(_PROGRESS) if line.startswith(_PROGRESS) else None,
        )

    def _follow(self, log: Path, ended: Callable[[], bool], progress: Callable[[str], str | None]) -> None:
        """Report a step's progress from its log until it ends. After a long silence, say that it is still going."""
        began = last_report = time.monotonic()
        unfinished = b""
        with log.open("rb") as output:
            over = False
            while not over:
                over = wait_until(ended, 0.2)
                *lines, unfinished = (unfinished + output.read()).split(b"\n")
                news = [text for line in lines if (text := progress(line.decode(errors="replace")))]
                if not news and time.monotonic() - last_report > _QUIET_SECONDS:
                    news = [f"Still installing {self.title} ({time.monotonic() - began:.0f} s)"]
                for text in news:
                    self.report(text)
                    last_report = time.monotonic()


@dataclass(frozen=True)
class Cache:
    """The folder of programs and models that all homes share."""

    folder: Path
    report: Callable[[str], None]

    def find(self, name: str) -> Path | None:
        return self.folder / name if (self.folder / name / ".installed").exists() else None

    def ensure(self, name: str, title: str, build: Callable[[Install], None]) -> Path:
        """Return the folder `name`, first calling `build` to fill it unless an earlier call finished."""
        target = self.folder / name
        finished = target / ".installed"
        if finished.exists():
            return target
        work = self.folder / "work" / name
        work.parent.mkdir(parents=True, exist_ok=True)
        waiting = f"Waiting for another command that is installing {title}"
        with locked(work.with_name(work.name + ".lock"), lambda: self.report(waiting)):
            if not finished.exists():
                work.mkdir(exist_ok=True)
                Slot(work).stop()  # a step whose command was killed may still be writing
                remove_tree(target)
                target.mkdir(parents=True)
                build(Install(title, target, work, self.report))
                finished.touch()
                remove_tree(work)
                self.report(f"Installed {title}")
        return target
