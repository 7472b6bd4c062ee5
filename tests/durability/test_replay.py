"""Runs in flight must survive an upgrade. Fix a failure here with workflow.patched, not a new recording."""

from pathlib import Path

import pytest

from support.replay import replay_failure

HISTORIES = sorted(Path(__file__).with_name("histories").glob("*.json"))


def test_every_workflow_has_a_recording():
    recorded = "".join(path.read_text() for path in HISTORIES)
    assert all(
        f'"name":"{name}"' in recorded
        for name in ("ChainWorkflow", "CleanupWorkflow", "HardwonSyncWorkflow", "HardwonEvalWorkflow")
    )


@pytest.mark.parametrize("path", HISTORIES, ids=lambda path: path.stem)
async def test_a_recorded_history_replays(path):
    assert await replay_failure(path.stem, path.read_text()) is None
