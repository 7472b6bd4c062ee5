from __future__ import annotations

import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from hardwon.errors import StackError
from hardwon.stack import programs
from hardwon.stack.cache import Cache, Install
from hardwon.stack.local import DEFAULT_MODEL, model_name
from hardwon.stack.process import Slot, clean_environment, wait_until

SLOW_INSTALL = """
import os, pathlib, sys
from hardwon.stack.cache import Cache
def build(install):
    install.run(["sh", "-c", 'touch "$0"/half; exec sleep 300', str(install.target)], os.environ, advice="")
Cache(pathlib.Path(sys.argv[1]), print).ensure("tool", "Tool", build)
"""


@pytest.fixture
def cache(tmp_path) -> Cache:
    return Cache(tmp_path / "câche folder", lambda line: None)


def build(install: Install) -> None:
    script = 'sleep 0.2; echo built >> "$0"/tool'
    install.run(["sh", "-c", script, str(install.target)], clean_environment(), advice="")


def test_racing_installs_build_once(cache):
    built = []

    def count(install: Install) -> None:
        built.append(install)
        build(install)

    with ThreadPoolExecutor(4) as pool:
        (target,) = set(pool.map(lambda _: cache.ensure("tool", "Tool", count), range(4)))
    assert len(built) == 1
    assert (target / "tool").read_text() == "built\n"
    assert not built[0].work.exists()


def test_a_killed_install_is_cleared_away_and_done_again(cache, is_gone):
    with subprocess.Popen([sys.executable, "-c", SLOW_INSTALL, cache.folder]) as command:
        assert wait_until((cache.folder / "tool/half").exists, 60)
        command.kill()
    step = Slot(cache.folder / "work/tool").read()

    target = cache.ensure("tool", "Tool", build)

    assert is_gone(step.pid)
    assert (target / "tool").exists()
    assert not (target / "half").exists()


def test_a_failed_install_gives_the_cause_and_can_be_retried(cache):
    def fail(install: Install) -> None:
        install.run(["sh", "-c", "echo disk full; exit 1"], clean_environment(), advice="Make room.")

    with pytest.raises(StackError, match=r"(?s)Could not install Tool.*output\.log.*disk full.*Make room"):
        cache.ensure("tool", "Tool", fail)
    assert (cache.ensure("tool", "Tool", build) / "tool").exists()


JAVA = "java.home = /a jdk\n    java.specification.version = "


@pytest.mark.parametrize(
    ("find", "name", "says", "suitable"),
    [
        (programs.temporal, "temporal", "temporal version 0.0.0-DEV (Server 1.31.0, UI 2.49.1)", True),
        (programs.temporal, "temporal", "temporal version 1.1.0 (Server 1.25.0, UI 2.30.3)", False),
        (programs.temporal, "temporal", "some other program", False),
        (programs.java_home, "java", JAVA + "17", True),
        (programs.java_home, "java", JAVA + "21", True),
        (programs.java_home, "java", JAVA + "25", False),
        (programs.java_home, "java", JAVA + "1.8", False),
        (lambda cache: programs.maven(cache, Path("/a jdk")), "mvn", "Apache Maven 3.8.7", True),
        (lambda cache: programs.maven(cache, Path("/a jdk")), "mvn", "Apache Maven 3.5.4", False),
        (programs.ollama, "ollama", "Warning: client version is 0.24.0", True),
        (programs.ollama, "ollama", "Warning: client version is 0.5.1", False),
    ],
)
def test_only_a_suitable_program_on_path_is_used(cache, tmp_path, monkeypatch, find, name, says, suitable):
    (tmp_path / name).write_text(f"#!/bin/sh\necho '{says}'\n")
    (tmp_path / name).chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setattr(Install, "download", lambda *arguments, advice: None)
    assert find(cache).is_relative_to(cache.folder) != suitable


def test_a_model_is_named_after_its_repository():
    assert model_name(DEFAULT_MODEL) == "granite-3.3-2b-instruct"


@pytest.mark.parametrize("repo", ["", "smollm2", "../..", "a/b/c", "a/b c"])
def test_a_malformed_repository_is_refused_before_any_download(new_stack, tmp_path, repo):
    with pytest.raises(StackError, match="OWNER/NAME"):
        new_stack(cache=tmp_path / "cache").start_model(repo)
    assert list(tmp_path.iterdir()) == []
