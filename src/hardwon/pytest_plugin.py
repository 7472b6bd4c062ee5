"""The pytest fixtures of `hardwon.testing`.

Pytest loads this module wherever hardwon is installed, so each fixture imports what it needs only when it is used.
"""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

import pytest

if TYPE_CHECKING:
    from hardwon.testing import OfflineProject, ScriptedModel


@pytest.fixture
def scripted_model() -> Iterator[ScriptedModel]:
    """A model server on loopback, whose replies the test decides with `script`."""
    from hardwon.testing import ScriptedModel

    with ScriptedModel() as model:
        yield model


@pytest.fixture(scope="session")
def hardwon_home(tmp_path_factory: pytest.TempPathFactory) -> Iterator[Path]:
    """The folder of the tests' own Temporal server and journal. The server stops when the tests end."""
    from hardwon.stack.local import LocalStack

    home = tmp_path_factory.mktemp("hardwon")
    yield home
    LocalStack(home).down()


@pytest.fixture
def hardwon_project(scripted_model: ScriptedModel, hardwon_home: Path) -> OfflineProject:
    """Runs the current folder's chains and tools, with `scripted_model` in the place of every model."""
    from hardwon.testing import OfflineProject

    return OfflineProject(scripted_model, hardwon_home)
