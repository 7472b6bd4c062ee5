"""Replaying a workflow history with today's workflows."""

from temporalio.client import WorkflowHistory
from temporalio.worker import Replayer
from temporalio.worker.workflow_sandbox import SandboxedWorkflowRunner, SandboxRestrictions

from hardwon.temporal.converter import CONVERTER
from hardwon.workflows.alerts import AlertWorkflow
from hardwon.workflows.chain import ChainWorkflow
from hardwon.workflows.evals import EvalWorkflow
from hardwon.workflows.maintenance import CleanupWorkflow
from hardwon.workflows.sync import SyncWorkflow
from hardwon.workflows.user_activity import ActivityWorkflow


async def replay_failure(name, history):
    """Return why a history, as JSON text or values, does not replay, or None if it does."""
    replayer = Replayer(
        workflows=[ChainWorkflow, CleanupWorkflow, SyncWorkflow, EvalWorkflow, ActivityWorkflow, AlertWorkflow],
        data_converter=CONVERTER,
        workflow_runner=SandboxedWorkflowRunner(
            restrictions=SandboxRestrictions.default.with_passthrough_modules("hardwon")
        ),
    )
    replayed = await replayer.replay_workflow(WorkflowHistory.from_json(name, history), raise_on_replay_failure=False)
    return replayed.replay_failure
