"""Finds a suitable program on PATH, or else installs it from conda-forge."""

from __future__ import annotations

import re
import shutil
from pathlib import Path

from hardwon.stack.cache import Cache, Install
from hardwon.stack.process import clean_environment, run_command


def temporal(cache: Cache) -> Path:
    # Some builds call themselves 0.0.0-DEV, so the version that counts is the embedded server's.
    found = _on_path("temporal")
    if found and _version(found, r"Server (\d+)\.(\d+)") >= (1, 31):
        return found
    return from_conda(cache, "temporal", "Temporal", "temporalio-cli >=1.7") / "bin/temporal"


def java_home(cache: Cache) -> Path:
    if found := _on_path("java"):
        _, settings = run_command([str(found), "-XshowSettings:properties", "-version"], clean_environment())
        home = re.search(r"java\.home = (.+)", settings)
        if home and re.search(r"java\.specification\.version = (17|21)\b", settings):
            return Path(home[1])
    return from_conda(cache, "java-21", "Java 21", "openjdk 21.*") / "lib/jvm"


def maven(cache: Cache, java: Path) -> Path:
    found = _on_path("mvn")
    if found and _version(found, r"Maven (\d+)\.(\d+)\.(\d+)", JAVA_HOME=str(java)) >= (3, 6, 3):
        return found
    # The package's dependencies are left out, because they include a second Java.
    return from_conda(cache, "maven", "Maven", "maven 3.*", "--alone") / "bin/mvn"


def ollama(cache: Cache) -> Path:
    found = _on_path("ollama")
    nowhere = "127.0.0.1:0"  # or it would print the version of a server that is running
    if found and _version(found, r"version is (\d+)\.(\d+)", OLLAMA_HOST=nowhere) >= (0, 17):
        return found
    return from_conda(cache, "ollama", "Ollama", "ollama >=0.17,<0.25 cpu*") / "bin/ollama"


def _on_path(name: str) -> Path | None:
    found = shutil.which(name)
    return Path(found).absolute() if found else None


def _version(program: Path, pattern: str, **env: str) -> tuple[int, ...]:
    """Return the numbers that `pattern` finds in the output of `program --version`, or () if there are none."""
    works, output = run_command([str(program), "--version"], clean_environment(**env))
    match = re.search(pattern, output)
    return tuple(map(int, match.groups())) if works and match else ()


def from_conda(cache: Cache, name: str, title: str, spec: str, *flags: str) -> Path:
    """Install a conda-forge package into the cache as `name`, unless it is there, and return its folder."""

    def build(install: Install) -> None:
        advice = f"Check that conda-forge can be reached, or put {title} on PATH. Then try again."
        install.download("conda_package.py", title, spec, str(install.target), *flags, advice=advice)

    return cache.ensure(name, title, build)
