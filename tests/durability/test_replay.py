"""Runs in flight must survive an upgrade. Fix a failure here with workflow.patched, not a new recording."""

from pathlib import Path

import pytest
from temporalio.client import WorkflowHistory
from temporalio.worker import Replayer

from hardwon.worker.serving import workflow_runner
from hardwon.workflows.chain import ChainWorkflow
from hardwon.workflows.cleanup import CleanupWorkflow
from hardwon.workflows.evals import EvalWorkflow
from hardwon.workflows.sync import SyncWorkflow

HISTORIES = sorted(Path(__file__).with_name("histories").glob("*.json"))


def test_every_workflow_has_a_recording():
    recorded = "".join(path.read_text() for path in HISTORIES)
    assert all(
        f'"name":"{name}"' in recorded
        for name in ("ChainWorkflow", "CleanupWorkflow", "HardwonSyncWorkflow", "HardwonEvalWorkflow")
    )


@pytest.mark.parametrize("path", HISTORIES, ids=lambda path: path.stem)
async def test_a_recorded_history_replays(path):
    replayer = Replayer(
        workflows=[ChainWorkflow, CleanupWorkflow, SyncWorkflow, EvalWorkflow], workflow_runner=workflow_runner()
    )
    history = WorkflowHistory.from_json(path.stem, path.read_text())
    assert (await replayer.replay_workflow(history, raise_on_replay_failure=False)).replay_failure is None
