"""Run LLM agent chains on Temporal, record them in Neo4j, and learn from their failures."""

# Temporal's sandbox runs this file again for workflows, and `hardwon --help` must be quick,
# so every public name is imported on first use.

from __future__ import annotations

import sys
from contextlib import ExitStack
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from hardwon.agent.parser import parse_reply as parse_reply
    from hardwon.batches.passes import BatchSummary as BatchSummary
    from hardwon.batches.runner import BatchPaused as BatchPaused, batch as batch
    from hardwon.client.client import Client as Client, connect as connect
    from hardwon.client.handle import RunHandle as RunHandle
    from hardwon.client.threads import Thread as Thread, ThreadMessage as ThreadMessage
    from hardwon.core.chain import Budget as Budget, Chain as Chain, Check as Check, Step as Step
    from hardwon.core.events import Event as Event
    from hardwon.core.files import File as File
    from hardwon.core.result import ChainFailed as ChainFailed, Result as Result
    from hardwon.errors import (
        HardwonError as HardwonError,
        RunNotFound as RunNotFound,
        ToolError as ToolError,
        TransientToolError as TransientToolError,
        UsageError as UsageError,
    )
    from hardwon.evals.blocking import evaluate as evaluate
    from hardwon.evals.cases import Case as Case
    from hardwon.evals.report import EvalReport as EvalReport
    from hardwon.evals.runner import EvalPaused as EvalPaused
    from hardwon.functions.calls import StepFailed as StepFailed, WaitTimedOut as WaitTimedOut
    from hardwon.functions.definition import chain as chain
    from hardwon.functions.run import Run as Run
    from hardwon.journal.waits import Approval as Approval, Wait as Wait
    from hardwon.runner.blocking import run as run
    from hardwon.temporal.answers import AlreadyDecided as AlreadyDecided
    from hardwon.tools.activity_tools import activity_tool as activity_tool
    from hardwon.tools.definition import ToolContext as ToolContext, lifespan as lifespan, tool as tool
    from hardwon.worker.plugin import HardwonPlugin as HardwonPlugin
    from hardwon.workflows.child import execute_chain as execute_chain

_MODULES = {
    "runner.blocking": ["run"],
    "client.client": ["Client", "connect"],
    "client.handle": ["RunHandle"],
    "client.threads": ["Thread", "ThreadMessage"],
    "core.chain": ["Budget", "Chain", "Check", "Step"],
    "core.events": ["Event"],
    "core.files": ["File"],
    "temporal.answers": ["AlreadyDecided"],
    "journal.waits": ["Approval", "Wait"],
    "errors": ["HardwonError", "RunNotFound", "ToolError", "TransientToolError", "UsageError"],
    "agent.parser": ["parse_reply"],
    "core.result": ["ChainFailed", "Result"],
    "batches.passes": ["BatchSummary"],
    "batches.runner": ["BatchPaused", "batch"],
    "evals.blocking": ["evaluate"],
    "evals.cases": ["Case"],
    "evals.report": ["EvalReport"],
    "evals.runner": ["EvalPaused"],
    "functions.calls": ["StepFailed", "WaitTimedOut"],
    "functions.definition": ["chain"],
    "functions.run": ["Run"],
    "tools.definition": ["ToolContext", "lifespan", "tool"],
    "tools.activity_tools": ["activity_tool"],
    "workflows.child": ["execute_chain"],
    "worker.plugin": ["HardwonPlugin"],
}
_HOMES = {name: module for module, names in _MODULES.items() for name in names}
__all__ = sorted(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'hardwon' has no attribute {name!r}")
    with ExitStack() as stack:
        # Temporal's sandbox must pass these modules through. It sees `__import__`, but not `import_module`.
        if name == "execute_chain" or "temporalio" in sys.modules or "temporalio.workflow" in sys.modules:
            from temporalio import workflow

            stack.enter_context(workflow.unsafe.imports_passed_through())
        return getattr(__import__(f"hardwon.{_HOMES[name]}", fromlist=[name]), name)


def __dir__() -> list[str]:
    return __all__
