"""A tool's own validators, which get a dry run so that they cannot freeze the worker."""

import importlib
import re
import sys
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

import pytest
from pydantic import AfterValidator

from hardwon import tool
from hardwon.schemas import validators
from hardwon.tools.definition import BadArguments

WORDS = r"^([A-Za-z]+ ?)*$"
TITLE = "Quarterly report for the Northern x!"  # slow to refuse, but not endless if the dry run were to miss it


@pytest.fixture(autouse=True)
def impatient(monkeypatch, tmp_path):
    monkeypatch.setattr(validators, "limited", lambda _, *rest, real=validators.limited: real(0.1, *rest))
    (tmp_path / "lazily_imported.py").write_text("")
    monkeypatch.syspath_prepend(tmp_path)
    yield
    sys.modules.pop("lazily_imported", None)


def checked_by(validator):
    @tool
    def save(title: Annotated[str, AfterValidator(validator)]):
        """Save a document."""

    return save


def optional_import():
    with suppress(ImportError):
        importlib.import_module("not_installed_anywhere")


@pytest.mark.parametrize(
    "first",
    [
        lambda: None,
        lambda: importlib.import_module("lazily_imported"),
        optional_import,
        Path(__file__).read_text,
        lambda: print("checking", flush=True),
    ],
    ids=["nothing", "import", "missing import", "read", "print"],
)
def test_a_pattern_that_backtracks_is_stopped(first):
    def words(title):
        first()
        return re.match(WORDS, title) and title

    with pytest.raises(BadArguments, match="CPU time"):
        checked_by(words).check({"title": TITLE})
    assert checked_by(words).check({"title": "Report"}) == {"title": "Report"}


def test_an_initializer_has_a_dry_run_too():
    @dataclass
    class Document:
        title: str

        def __post_init__(self):
            re.match(WORDS, self.title)

    def save(document: Document):
        """Save a document."""

    with pytest.raises(BadArguments, match="CPU time"):
        tool(save).check({"document": {"title": TITLE}})


def test_a_tool_without_validators_is_not_forked(monkeypatch):
    def save(title: str, folder: Path):
        """Save a document."""

    monkeypatch.delattr(validators, "run")
    assert tool(save).check({"title": "a", "folder": "b"}) == {"title": "a", "folder": Path("b")}
