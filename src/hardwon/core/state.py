"""What workflows and activities say to each other, and what a workflow remembers.

All of it enters Temporal's history, so it is small and holds no text from a run. These are plain
dataclasses, which every Temporal data converter can carry. A field added later needs a default.
"""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any, Final

CHAIN_WORKFLOW: Final = "ChainWorkflow"
SYNC_WORKFLOW: Final = "HardwonSyncWorkflow"
PING_WORKFLOW: Final = "HardwonPingWorkflow"
CLEANUP_WORKFLOW: Final = "CleanupWorkflow"
MEMO: Final = "hardwon"

START_RUN: Final = "hardwon.start_run"
BEGIN_STEP: Final = "hardwon.begin_step"
CALL_MODEL: Final = "hardwon.call_model"
CALL_TOOL: Final = "hardwon.call_tool"
END_STEP: Final = "hardwon.end_step"
END_RUN: Final = "hardwon.end_run"
SYNC: Final = "hardwon.sync"
PRUNE: Final = "hardwon.prune"


@dataclass
class RunRef:
    execution: str
    store: str


@dataclass
class Fault:
    type: str
    message: str
    teaches: bool = True


@dataclass
class Wait:
    reason: str
    until: float


@dataclass
class Frame:
    """A step in progress."""

    path: str
    step: int
    name: str = ""
    turn: int = 0
    turn_limit: int | None = None
    """None until the step has begun."""
    misses: int = 0
    """Unusable replies in a row."""
    digest: str = ""
    repeats: int = 0
    """Turns in a row whose calls and results had that digest."""
    wait: Wait | None = None
    tries: int = 0
    waited: float = 0
    """How often, and for how many seconds, this turn's model call has been put off."""


@dataclass
class Sink:
    """A projection of the journal, and how far behind it is."""

    name: str
    queue: str
    """Where it is brought up to date if the run ends first."""
    live: bool = True
    """Whether it is written to while the run goes on."""
    awaited: bool = True
    """Whether the run's result waits for it to be whole."""
    pending: list[str] | None = None
    """The positions that it lacks. None stands for the whole run."""


@dataclass
class RunState:
    """All that crosses continue-as-new."""

    run: RunRef
    steps: int
    project: str
    scope: str
    sinks: list[Sink]
    history_events: int
    next_step: int = 0
    frames: list[Frame] = field(default_factory=list)
    input_tokens: int = 0
    output_tokens: int = 0
    parked_by: str = ""


@dataclass
class StartRun:
    input: Any
    execution: str
    time: float
    caller: str | None = None


@dataclass
class AtFrame:
    run: RunRef
    frame: Frame


@dataclass
class Begun:
    name: str
    turn: int = 0
    turn_limit: int = 0
    ended: bool = False
    failed: bool = False


@dataclass
class Turn:
    """What a model call came to: calls, an end, a wait, or else a reply that must be asked for again."""

    calls: int = 0
    last: bool = False
    wait: str = ""
    """Why the call is put off, for `delay` seconds."""
    delay: float = 0
    spent: float = 0
    """Seconds that a failed attempt took."""
    input_tokens: int = 0
    output_tokens: int = 0


@dataclass
class CallTool:
    run: RunRef
    frame: str
    step: int
    turn: int
    call: int


@dataclass
class EndStep:
    """Without a fault, the step ends as the reply of its current turn says."""

    run: RunRef
    frame: Frame
    fault: Fault | None = None


@dataclass
class EndRun:
    run: RunRef
    cancelled: bool = False
    fault: Fault | None = None


@dataclass
class Sync:
    run: RunRef
    sink: str
    positions: list[str] | None = None
    waited: float = 0


@dataclass
class Retention:
    """Seconds for which finished executions and failures are kept."""

    executions: float
    failures: float
    dry_run: bool = False


@dataclass
class Pruned:
    executions: int = 0
    steps: int = 0
    calls: int = 0
    failures: int = 0
    successes: int = 0
    journals: int = 0


@dataclass
class Pruning:
    """A cleanup in progress. Each batch takes one and returns the next."""

    retention: Retention
    now: float
    counts: Pruned = field(default_factory=Pruned)
    last_journal: str = ""
    """Journals are erased in the order of their ids, and this one was the latest."""
    done: bool = False
