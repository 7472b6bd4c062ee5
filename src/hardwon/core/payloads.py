"""The payloads that pass between workflows and activities, and the state that a workflow keeps.

Payloads enter Temporal's history, so they are small. Their only text is the run's input, errors, the names of events,
and what a Temporal client sends in a signal. They are plain dataclasses, which every Temporal data converter can
carry. A field that is added later needs a default.

A converter cannot decode a union of dataclasses, so StepPlan, Turn and ToolCallResult are flat, and each has a property
that gives a typed view. The views are frozen dataclasses and enums, and are never sent to Temporal.
"""

# Annotations are not postponed here: Temporal's converter would evaluate them again for every payload.
from collections.abc import Iterator
from dataclasses import dataclass, field
from datetime import timedelta
from enum import Enum, auto
from typing import TYPE_CHECKING, Any, Final, assert_never

from hardwon.core.position import Position

if TYPE_CHECKING:
    PositionField = Position
else:
    PositionField = str  # a data converter decodes plain text, and `__post_init__` turns it into a Position

CHAIN_WORKFLOW: Final = "ChainWorkflow"
SYNC_WORKFLOW: Final = "HardwonSyncWorkflow"
PING_WORKFLOW: Final = "HardwonPingWorkflow"
ACTIVITY_WORKFLOW: Final = "HardwonActivityWorkflow"
CLEANUP_WORKFLOW: Final = "CleanupWorkflow"
ALERT_WORKFLOW: Final = "HardwonAlertWorkflow"
MEMO: Final = "hardwon"
CHAIN_ATTRIBUTE: Final = "HardwonChain"
SCOPE_ATTRIBUTE: Final = "HardwonScope"
STATUS_ATTRIBUTE: Final = "HardwonStatus"
WORKFLOW_TASK_TIMEOUT: Final = timedelta(seconds=3)
"""How long Temporal waits for a dead worker before it gives a workflow task to another."""
CALL_HEARTBEAT_TIMEOUT: Final = timedelta(seconds=20)

START_RUN: Final = "hardwon.start_run"
BEGIN_STEP: Final = "hardwon.begin_step"
ADVANCE: Final = "hardwon.advance"
CALL_MODEL: Final = "hardwon.call_model"
CALL_TOOL: Final = "hardwon.call_tool"
JUDGE: Final = "hardwon.judge"
DECIDE: Final = "hardwon.decide"
WAIT: Final = "hardwon.wait"
DELIVER: Final = "hardwon.deliver"
END_STEP: Final = "hardwon.end_step"
END_RUN: Final = "hardwon.end_run"
INTERRUPT: Final = "hardwon.interrupt"
SYNC: Final = "hardwon.sync"
PRUNE: Final = "hardwon.prune"
SEND_ALERT: Final = "hardwon.send_alert"

STILL_RUNNING: Final = "StillRunning"
"""The type of the error with which a local activity leaves its work to a regular one."""
ITS_TIME: Final = "its time"
"""What a run has used up, in the message of a budget of time."""


@dataclass
class RunRef:
    """Names a run and the journal that holds it, so that a worker with another journal can refuse its tasks."""

    execution: str
    store: str


@dataclass
class Fault:
    """A failure that the workflow found. An activity records it as a `Failure`."""

    type: str
    message: str
    teaches: bool = True


@dataclass
class Wait:
    """What a frame waits for until a deadline: an answer to a request, the next try of a model call, or nothing."""

    reason: str
    until: float
    approval: bool = False
    """Whether the wait is on a request of any kind. Stored states have this name."""
    over: bool = False
    """Whether the request was answered or timed out, so that the frame waits only for a slot in its fan-out."""
    number: int = 0
    """How many requests about the same call or step came before this one."""
    wants: str = "approval"
    """What the request is for, as in `records.Ask`."""


@dataclass
class Answer:
    """What a person said to a request for approval."""

    approved: bool
    by: str
    reason: str = ""
    request: str = ""
    """The position of the request for approval that this answers."""


@dataclass
class Allowance:
    """A chain's budget, and how much the chain has spent, its sub-chains included."""

    tokens: int | None = None
    cost: float | None = None
    until: float | None = None
    spent_tokens: int = 0
    spent_cost: float = 0


@dataclass
class Spent:
    """What some model calls count against a budget."""

    tokens: int = 0
    cost: float = 0


@dataclass(frozen=True)
class AgentPlan:
    start_turn: int
    """The turn at which the loop starts."""
    reused_turns: int
    """How many turns were copied from another run. They do not count against `max_turns`."""
    max_turns: int
    max_rounds: int
    """How many answers the step's check may review, or 0 if the step has no check."""


@dataclass(frozen=True)
class ToolPlan:
    """The step makes one tool call."""


@dataclass(frozen=True)
class FanOutPlan:
    items: int
    concurrency: int
    serial: bool
    """Whether an item that waits for approval keeps the next item from starting."""
    collects_errors: bool
    """Whether the other items go on when one fails."""


@dataclass(frozen=True)
class ChainPlan:
    needs: list[list[int]]
    """For each step, the indexes of the steps that it waits for."""
    allowance: Allowance | None


@dataclass(frozen=True)
class DetachPlan:
    """The step starts a chain as a separate run."""


@dataclass(frozen=True)
class FunctionPlan:
    first_handover: int


@dataclass(frozen=True)
class WaitPlan:
    """The step waits for an event, for the answer to a question, or until a time."""

    event: str = ""
    sleep_until: float = 0


WorkPlan = FunctionPlan | AgentPlan | ToolPlan | FanOutPlan | ChainPlan | DetachPlan | WaitPlan
"""What the workflow needs to know to run a step, for each shape of step."""


@dataclass
class StepPlan:
    """The result of the activity `begin_step`. Build it with `of`, and read the fields of its shape through `work`."""

    shape: str
    name: str
    ended: str = ""
    """The status of a step that has already ended, for instance because it was skipped or copied whole."""
    reused: bool = False
    """Whether any of the step's entries were copied from another run."""
    ask_until: float | None = None
    """If the step needs approval, the time at which the request times out."""
    turn: int = 0
    turns: int = 0
    first_turn: int = 0
    rounds: int = 0
    needs: list[list[int]] = field(default_factory=list)
    allowance: Allowance | None = None
    items: int = 0
    concurrency: int = 0
    serial: bool = False
    collect: bool = False
    event: str = ""
    """The name of the event that the step has yet to receive."""
    sleep_until: float = 0

    @staticmethod
    def of(name: str, work: WorkPlan) -> "StepPlan":
        match work:
            case AgentPlan(start_turn, reused_turns, max_turns, rounds):
                return StepPlan("agent", name, turn=start_turn, first_turn=reused_turns, turns=max_turns, rounds=rounds)
            case FunctionPlan(first_handover):
                return StepPlan("function", name, turn=first_handover)
            case ToolPlan():
                return StepPlan("tool", name)
            case FanOutPlan(items, concurrency, serial, collect):
                return StepPlan("each", name, items=items, concurrency=concurrency, serial=serial, collect=collect)
            case ChainPlan(needs, allowance):
                return StepPlan("chain", name, needs=needs, allowance=allowance)
            case DetachPlan():
                return StepPlan("detach", name)
            case WaitPlan(event, sleep_until):
                return StepPlan("wait", name, event=event, sleep_until=sleep_until)
        assert_never(work)

    @property
    def work(self) -> WorkPlan:
        match self.shape:
            case "agent":
                return AgentPlan(self.turn, self.first_turn, self.turns, self.rounds)
            case "function":
                return FunctionPlan(self.turn)
            case "tool":
                return ToolPlan()
            case "each":
                return FanOutPlan(self.items, self.concurrency, self.serial, self.collect)
            case "chain":
                return ChainPlan(self.needs, self.allowance)
            case "detach":
                return DetachPlan()
            case "wait":
                return WaitPlan(self.event, self.sleep_until)
        raise KeyError(self.shape)


class TurnKind(Enum):
    """How a model call came out."""

    POSTPONED = auto()
    """The provider is in trouble, so the call is tried again after a delay."""
    ANSWER = auto()
    TOOL_CALLS = auto()
    UNUSABLE = auto()
    """The reply was faulty, so the model is told why and asked again."""
    FAILURE = auto()
    """The call failed in a way that ends the step."""


@dataclass
class Turn:
    """The result of the activity `call_model`. Read how the call came out through `kind`."""

    calls: int = 0
    last: bool = False
    answered: bool = False
    closed: bool = False
    """Whether the activity also wrote the step's end, which it does for an answer that needs no check."""
    wait: str = ""
    """The reason why the call is postponed for `delay` seconds."""
    delay: float = 0
    spent: float = 0
    """Seconds that a failed attempt took."""
    input_tokens: int = 0
    output_tokens: int = 0
    charged: int = 0
    """The tokens that count against a budget: an estimate, if the provider reports none."""
    cost: float = 0
    void: bool = False
    """Whether release 0.1 dropped the reply for copying a lesson. Such a reply does not count as a turn."""
    tools: list[str] = field(default_factory=list)
    """The tool of each call, for Temporal's UI. A name that the model made up is left empty."""

    @property
    def kind(self) -> TurnKind:
        if self.wait:
            return TurnKind.POSTPONED
        if self.answered:
            return TurnKind.ANSWER
        if self.calls:
            return TurnKind.TOOL_CALLS
        return TurnKind.FAILURE if self.last else TurnKind.UNUSABLE


@dataclass(frozen=True)
class CallFinished:
    """The tool call has a result in the journal."""

    digest: int
    """A digest of the call and its result, by which the workflow notices an agent that is stuck."""
    may_change: bool
    """Whether the same call may give another result later, so that repeating it may be polling."""
    acts: bool
    """Whether repeats are limited even if the call may be polling: the tool is not idempotent, or raised ToolError."""


@dataclass(frozen=True)
class NeedsAnswer:
    """A tool call or a wait step cannot go on until its request is answered. `Wait` describes the fields."""

    until: float
    number: int
    wants: str = "approval"


@dataclass(frozen=True)
class NeedsChain:
    """The tool is a chain, which the workflow must run before the call has a result."""


CallOutcome = CallFinished | NeedsAnswer | NeedsChain


@dataclass
class Loop:
    """The state of an agent's loop: its turn, its limit on turns, and what shows that the agent is stuck."""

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
    """Whether any call of this turn is to a tool that is not idempotent, or met a ToolError."""
    tries: int = 0
    waited: float = 0
    """This turn's model call has been postponed `tries` times, for this many seconds in all."""
    rejections: int = 0
    """How many answers the step's check has reviewed in this run."""

    def add_result(self, call: CallFinished) -> None:
        """Take a finished tool call into this turn's summary. Digests are summed, as calls end in any order."""
        self.digest += call.digest
        self.may_change |= call.may_change
        self.acts |= call.acts


@dataclass(eq=False)
class PlannedCall:
    """A call of a chain's function whose beginning is in the journal."""

    number: int
    plan: StepPlan


@dataclass
class FunctionState:
    """The state of a chain's function in the workflow. Its lists hold only calls that are in progress."""

    handover: int
    """The number of the next handover, or of the last once the function is over."""
    is_first: bool = True
    planned: list[PlannedCall] = field(default_factory=list)
    """The calls that have no frame yet."""
    finished: list[int] = field(default_factory=list)
    """The calls that have ended, in that order, and whose results the function has not received."""
    dropped: list[int] = field(default_factory=list)
    """The calls that the function has cancelled."""
    is_over: bool = False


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
    """How many children the frame has started. An agent counts only those of its current turn."""
    done: list[int] = field(default_factory=list)
    """The steps of a chain that have ended."""
    failing: bool = False
    """Whether a child has failed. The other children then stop before their next call."""
    calling: bool = False
    """Whether the frame's model call or tool call is in flight. After continue-as-new, the frame attaches to it."""
    function: FunctionState | None = None
    dropped: bool = False
    """Whether this is a call that its function has cancelled."""
    woken: bool = False
    """Whether the journal may have an answer or an event that the frame has not yet looked for."""

    def __post_init__(self) -> None:
        self.path = Position(self.path)

    @property
    def is_asking(self) -> bool:
        """Whether this frame's own request is open and has no answer."""
        return self.wait is not None and self.wait.approval and not (self.answer or self.woken or self.wait.over)

    @property
    def request(self) -> Position:
        """The name of the request that the frame waits for."""
        return self.path.approval_request(self.wait.number if self.wait else 0)

    @property
    def awaits_answer(self) -> bool:
        """Whether all the work in this frame waits for answers to its requests."""
        if self.children:
            return all(child.awaits_answer for child in self.children)
        return self.is_asking

    @property
    def is_held_for_approval(self) -> bool:
        """Whether all the work in this frame waits for an answer, or has its answer and has not yet gone on."""
        if self.children:
            return all(child.is_held_for_approval for child in self.children)
        return self.wait is not None and self.wait.approval

    def self_and_descendants(self) -> Iterator["Frame"]:
        yield self
        for child in self.children:
            yield from child.self_and_descendants()


@dataclass
class Sink:
    """A system that receives a copy of the run, such as the graph, and how far behind the journal it is."""

    name: str
    queue: str
    """The task queue of the SyncWorkflow that completes the sink's record if the run ends first."""
    live: bool = True
    """Whether the sink is written to while the run goes on."""
    awaited: bool = True
    """Whether the run's result waits until the sink has the whole run."""
    pending: list[str] | None = None
    """The positions that the sink lacks. None stands for the whole run."""
    lag: int = 0
    """How many entries have been written since the sink's last write."""
    due: float | None = None
    """The time from which an awaited sink may be written again, or None before its first write."""


@dataclass
class RunState:
    """The state that a run keeps across continue-as-new."""

    run: RunRef
    root: Frame
    project: str
    scope: str
    sinks: list[Sink]
    history_events: int
    input_tokens: int = 0
    output_tokens: int = 0
    parked_by: str = ""
    """The id of the Temporal run that handed this state over."""
    search_attributes: dict[str, str] = field(default_factory=dict)
    """The run's search attributes, or none if its namespace lacks them. The status is added once they are set."""
    spent_before: dict[str, Spent] = field(default_factory=dict)
    """What the finished steps of each chain spent under a workflow that was lost, until this one reaches the chain."""


@dataclass
class StartRun:
    input: Any
    execution: str
    time: float
    caller: str | None = None
    digest: str | None = None
    version: str | None = None
    """The digest of the caller's project files."""
    waiting: bool = False
    """Whether a worker has already found that the run needs a newer worker."""


@dataclass
class PositionRef:
    run: RunRef
    position: PositionField

    def __post_init__(self) -> None:
        self.position = Position(self.position)


@dataclass
class Advance:
    """A request to make one handover to a chain's function."""

    run: RunRef
    frame: PositionField
    number: int
    finished: list[int]
    is_first: bool = False
    """Whether the workflow has none of the function's calls yet, so that it needs every open one."""

    def __post_init__(self) -> None:
        self.frame = Position(self.frame)


@dataclass
class Advanced:
    """The result of the activity `advance`: the calls to run, and the open calls that the function has cancelled."""

    calls: list[PlannedCall]
    dropped: list[int]
    is_over: bool
    returned: list[str] = field(default_factory=list)
    """The names of the events that cancelled waits have given back."""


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
    """The result of the activity `call_tool`. Build it with `of`, and read it through `outcome`."""

    digest: int = 0
    ask_until: float | None = None
    ask_number: int = 0
    ask_wants: str = "approval"
    chain: bool = False
    may_change: bool = False
    acts: bool = False

    @staticmethod
    def of(outcome: CallOutcome) -> "ToolCallResult":
        match outcome:
            case CallFinished(digest, may_change, acts):
                return ToolCallResult(digest, may_change=may_change, acts=acts)
            case NeedsAnswer(until, number, wants):
                return ToolCallResult(ask_until=until, ask_number=number, ask_wants=wants)
            case NeedsChain():
                return ToolCallResult(chain=True)
        assert_never(outcome)

    @property
    def outcome(self) -> CallOutcome:
        if self.ask_until:
            return NeedsAnswer(self.ask_until, self.ask_number, self.ask_wants)
        return NeedsChain() if self.chain else CallFinished(self.digest, self.may_change, self.acts)


@dataclass
class ReviewResult:
    """The result of the activity `judge`: whether the answer goes back, and whether the verdict was copied."""

    sent_back: bool = False
    reused: bool = False


@dataclass
class Decide:
    """A decision on a request. If it has no answer, the request timed out or was withdrawn."""

    run: RunRef
    position: PositionField
    answer: Answer | None
    withdrawn: bool = False

    def __post_init__(self) -> None:
        self.position = Position(self.position)


@dataclass
class WaitResult:
    """The result of the activity `wait`: the request that the step waits on, or no deadline once the wait is over."""

    until: float | None = None
    number: int = 0
    wants: str = ""


@dataclass
class Signal:
    """A signal with a value, on its way to the journal. It is never part of a run's state."""

    name: str
    fields: dict[str, Any]
    id: str
    seen: float


@dataclass
class Deliver:
    run: RunRef
    signal: Signal


@dataclass
class EndStep:
    """A request to end a step. Unless the step is cancelled or has a fault, its entries say how it ends."""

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
    detached: bool = False
    """Whether the activity returns at once, and leaves the write to go on in its worker."""


@dataclass
class ActivityCall:
    """A call of a user's own activity. Its arguments are JSON values, which the activity's worker decodes."""

    activity: str
    task_queue: str
    arguments: list[Any]
    timeout: float
    heartbeat_timeout: float | None = None


@dataclass
class Retention:
    """How many seconds finished executions and failures are kept."""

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
    """The progress of a cleanup. Each batch takes this payload and returns it updated."""

    retention: Retention
    now: float
    counts: Pruned = field(default_factory=Pruned)
    last_journal: str = ""
    """Journals are erased in the order of their ids, and this is the last id that was handled."""
    done: bool = False
