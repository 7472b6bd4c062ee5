import time

import pytest

from hardwon.core import ids
from hardwon.journal.journal import Journal
from hardwon.journal.stores.folder import FolderStore
from hardwon.util.secrets import Scrubber


@pytest.fixture
def reopen(tmp_path):
    """Opens the test's journal as another process would, with nothing cached."""
    return lambda: Journal(FolderStore(tmp_path), "p", Scrubber())


@pytest.fixture
def execution():
    return ids.execution_id(time.time(), "seed")


@pytest.fixture
def folder(tmp_path, execution):
    return tmp_path / "p" / "runs" / execution
