"""Runs in flight must survive an upgrade. Fix a failure here with workflow.patched, not a new recording."""

from pathlib import Path

import pytest

from support.replay import replay_failure

HISTORIES = sorted(Path(__file__).with_name("histories").glob("*.json"))
FIRST_WORKFLOWS = ("ChainWorkflow", "CleanupWorkflow", "HardwonSyncWorkflow", "HardwonEvalWorkflow")
WORKFLOWS = {"0.1": FIRST_WORKFLOWS, "0.2": (*FIRST_WORKFLOWS, "HardwonActivityWorkflow", "HardwonAlertWorkflow")}


@pytest.mark.parametrize("release", WORKFLOWS)
def test_every_workflow_has_a_recording(release):
    recorded = "".join(path.read_text() for path in HISTORIES if path.name.startswith(f"{release}-"))
    assert [name for name in WORKFLOWS[release] if f'"name":"{name}"' not in recorded] == []


@pytest.mark.parametrize("path", HISTORIES, ids=lambda path: path.stem)
async def test_a_recorded_history_replays(path):
    assert await replay_failure(path.stem, path.read_text()) is None
