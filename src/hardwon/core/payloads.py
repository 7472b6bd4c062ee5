"""What workflows and activities say to each other, and what a workflow remembers.

All of it enters Temporal's history, so it is small. Its only text is the run's input, errors and what people say with
an approval. These are plain dataclasses, which every Temporal data converter can carry. A field added later needs a
default.
"""

# Annotations are not postponed here: Temporal's converter would evaluate them again for every payload.
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Final

from hardwon.core.position import Position

if TYPE_CHECKING:
    PositionField = Position
else:
    PositionField = str  # what a data converter reads. Each payload then makes a Position of it

CHAIN_WORKFLOW: Final = "ChainWorkflow"
SYNC_WORKFLOW: Final = "HardwonSyncWorkflow"
PING_WORKFLOW: Final = "HardwonPingWorkflow"
CLEANUP_WORKFLOW: Final = "CleanupWorkflow"
MEMO: Final = "hardwon"

START_RUN: Final = "hardwon.start_run"
BEGIN_STEP: Final = "hardwon.begin_step"
CALL_MODEL: Final = "hardwon.call_model"
CALL_TOOL: Final = "hardwon.call_tool"
JUDGE: Final = "hardwon.judge"
DECIDE: Final = "hardwon.decide"
END_STEP: Final = "hardwon.end_step"
END_RUN: Final = "hardwon.end_run"
SYNC: Final = "hardwon.sync"
PRUNE: Final = "hardwon.prune"

ITS_TIME: Final = "its time"
"""What a run has used up, in the message of a budget of time."""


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
    approval: bool = False
    over: bool = False
    """The answer has come or the time is up, and the frame waits only for a place in its fan-out."""
    number: int = 0
    """How many requests for approval of the same call came before this one."""


@dataclass
class Answer:
    """What a person said to a request for approval."""

    approved: bool
    by: str
    reason: str = ""
    request: str = ""
    """The request that it answers."""


@dataclass
class Allowance:
    """A chain's budget, and what it has spent with all that lies under it."""

    tokens: int | None = None
    cost: float | None = None
    until: float | None = None
    spent_tokens: int = 0
    spent_cost: float = 0


@dataclass
class StepPlan:
    """What a frame is to do, as its beginning found it."""

    shape: str
    name: str
    ended: str = ""
    """The status of a frame that has nothing left to do."""
    reused: bool = False
    """Whether entries under it were copied from another run."""
    ask_until: float | None = None
    """Set if it needs approval."""
    turn: int = 0
    turns: int = 0
    first_turn: int = 0
    rounds: int = 0
    """How many answers its check may see."""
    needs: list[list[int]] = field(default_factory=list)
    allowance: Allowance | None = None
    items: int = 0
    concurrency: int = 0
    serial: bool = False
    """Whether an item that waits keeps the next one from starting."""
    collect: bool = False


@dataclass
class Turn:
    """What a model call came to: calls, an end, a wait, or else a reply that must be asked for again."""

    calls: int = 0
    last: bool = False
    answered: bool = False
    closed: bool = False
    """Whether the step's end is written too, as it is for an answer with no check."""
    wait: str = ""
    """Why the call is put off, for `delay` seconds."""
    delay: float = 0
    spent: float = 0
    """Seconds that a failed attempt took."""
    input_tokens: int = 0
    output_tokens: int = 0
    charged: int = 0
    """The tokens that count against a budget: an estimate, if the provider reports none."""
    cost: float = 0
    void: bool = False
    """Whether a lesson spoilt the reply, so that it does not count as one of the step's turns."""


@dataclass
class Loop:
    """Where an agent is in its loop."""

    turn: int
    limit: int
    reply: Turn | None = None
    """The reply of this turn, while its calls or its review are under way."""
    misses: int = 0
    """Unusable replies in a row."""
    digest: int = 0
    last_digest: int = 0
    repeats: int = 0
    """Turns in a row whose calls and results had the same digest."""
    may_change: bool = False
    """Whether any call of this turn may give another result later."""
    acts: bool = False
    """Whether any call of this turn is to a tool that is not idempotent."""
    tries: int = 0
    waited: float = 0
    """How often, and for how many seconds, this turn's model call has been put off."""
    rejections: int = 0


@dataclass(eq=False)
class Frame:
    """Work in progress: a chain, a step, an item, a review or a tool call. Only unfinished frames are kept."""

    path: PositionField
    plan: StepPlan | None = None
    loop: Loop | None = None
    wait: Wait | None = None
    answer: Answer | None = None
    children: list["Frame"] = field(default_factory=list)
    started: int = 0
    """How many children it has started, or in an agent how many in this turn."""
    done: list[int] = field(default_factory=list)
    """The steps of a chain that have ended."""
    failing: bool = False
    """A child has failed, so the others stop at their next turn."""

    def __post_init__(self) -> None:
        self.path = Position(self.path)

    @property
    def is_asking(self) -> bool:
        return self.wait is not None and self.wait.approval and not (self.answer or self.wait.over)

    @property
    def request(self) -> Position:
        """The name of the request for approval that the frame waits for."""
        return self.path.approval_request(self.wait.number if self.wait else 0)

    def is_idle(self, *, queued: bool) -> bool:
        """Whether all of it waits for people or, with `queued`, has been answered and not yet gone on."""
        if self.children:
            return all(child.is_idle(queued=queued) for child in self.children)
        return self.wait is not None and self.wait.approval if queued else self.is_asking

    def and_all_below(self) -> Iterator["Frame"]:
        yield self
        for child in self.children:
            yield from child.and_all_below()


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
    root: Frame
    project: str
    scope: str
    sinks: list[Sink]
    history_events: int
    input_tokens: int = 0
    output_tokens: int = 0
    parked_by: str = ""


@dataclass
class StartRun:
    input: Any
    execution: str
    time: float
    caller: str | None = None
    digest: str | None = None


@dataclass
class PositionRef:
    run: RunRef
    position: PositionField

    def __post_init__(self) -> None:
        self.position = Position(self.position)


@dataclass
class CallModel:
    run: RunRef
    frame: PositionField
    turn: int
    misses: int = 0
    repeats: int = 0
    tries: int = 0
    waited: float = 0

    def __post_init__(self) -> None:
        self.frame = Position(self.frame)


@dataclass
class ToolCallResult:
    """What a tool call came to: a result, or something that must happen before it is tried again."""

    digest: int = 0
    """Of the call and its result, by which the workflow notices an agent that is stuck."""
    ask_until: float | None = None
    ask_number: int = 0
    chain: bool = False
    may_change: bool = False
    """Whether the same call may give another result later, so that repeating it may be polling."""
    acts: bool = False
    """Whether its tool is not idempotent, so that each repeat may be one more side effect."""


@dataclass
class ReviewResult:
    sent_back: bool = False
    reused: bool = False


@dataclass
class Decide:
    """Without an answer, the time ran out or the request was withdrawn."""

    run: RunRef
    position: PositionField
    answer: Answer | None
    withdrawn: bool = False

    def __post_init__(self) -> None:
        self.position = Position(self.position)


@dataclass
class EndStep:
    """Unless it is cancelled or has a fault, the step ends as its entries say."""

    run: RunRef
    frame: PositionField
    turn: int = 0
    fault: Fault | None = None
    cancelled: bool = False

    def __post_init__(self) -> None:
        self.frame = Position(self.frame)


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
