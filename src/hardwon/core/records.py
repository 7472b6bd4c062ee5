"""The entries of a run's journal. Times are seconds since the epoch."""

from __future__ import annotations

import operator
import traceback
from collections.abc import Iterable
from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field, JsonValue

from hardwon.core.chain import Budget, Chain, Protocol, Step, Thinking
from hardwon.core.failures import FailureKind
from hardwon.core.messages import ChatMessage, FilePart, estimate_tokens
from hardwon.errors import ToolError

FORMAT = 2
"""The version of the journal's layout and of these entries."""


DEFAULT_SCOPE = "default"
"""The scope under which runs that name no scope are stored."""

TOOL_TIMEOUT = 300.0

Status = Literal["completed", "failed", "cancelled", "skipped"]
Wants = Literal["approval", "question", "event"]
DecisionStatus = Literal["approved", "answered", "received", "resolved", "rejected", "timed out", "withdrawn"]
Compaction = Literal["summary", "drop"]
Derivation = Literal["retry", "fork", "follow-up"]
Files = Annotated[list[FilePart], Field(exclude_if=operator.not_)]
FilesByTurn = Annotated[dict[int, list[FilePart]], Field(exclude_if=operator.not_)]
"""An entry without files is stored without these fields."""


class Record(BaseModel):
    """An immutable value that is stored in the journal, as an entry or inside one."""

    model_config = ConfigDict(frozen=True, defer_build=True)

    def stored(self) -> dict[str, Any]:
        return self.model_dump()


class Text(Record):
    """Text of any length. A long text keeps only its start in `head` and is stored whole in a blob."""

    head: str = ""
    size: int = 0
    blob: str | None = None


class Usage(Record):
    """The tokens and the cost of one or more model calls."""

    input_tokens: int = 0
    output_tokens: int = 0
    cached_tokens: int = 0
    """The part of the input that was read from the provider's cache."""
    cache_write_tokens: int = 0
    """The part of the input that was written to the provider's cache."""
    reasoning_tokens: int = 0
    """The part of the output that was reasoning."""
    cost: float | None = 0
    """The cost in US dollars, or None if the price of any call is unknown."""

    @property
    def total_tokens(self) -> int:
        return self.input_tokens + self.output_tokens

    @staticmethod
    def estimate(request_bytes: int, reply_bytes: int) -> Usage:
        """Return the likely usage of a call whose provider reported none."""
        return Usage(input_tokens=estimate_tokens(request_bytes), output_tokens=estimate_tokens(reply_bytes))

    @staticmethod
    def sum(parts: Iterable[Usage]) -> Usage:
        parts = list(parts)
        costs = [part.cost for part in parts if part.cost is not None]
        return Usage(
            input_tokens=sum(part.input_tokens for part in parts),
            output_tokens=sum(part.output_tokens for part in parts),
            cached_tokens=sum(part.cached_tokens for part in parts),
            cache_write_tokens=sum(part.cache_write_tokens for part in parts),
            reasoning_tokens=sum(part.reasoning_tokens for part in parts),
            cost=round(sum(costs), 12) if len(costs) == len(parts) else None,
        )


class Failure(Record):
    """Why a call, a step or a run failed."""

    type: str
    message: str
    stack: str = ""
    teaches: bool = True
    """Whether a lesson may be learnt from it. No agent could have avoided an outage or a bad key."""
    refusal: bool = False
    """Whether a tool raised ToolError, which marks a deliberate refusal."""

    @property
    def trace(self) -> str:
        return self.stack or f"{self.type}: {self.message}"

    @staticmethod
    def of(error: BaseException, *, teaches: bool = True) -> Failure:
        return Failure(
            type=type(error).__name__,
            message=str(error) or type(error).__name__,
            stack="".join(traceback.format_exception(error)),
            teaches=teaches,
            refusal=teaches and isinstance(error, ToolError),
        )


class ToolSpec(Record):
    """A tool as a run resolved it, without its code."""

    name: str
    description: str
    parameters: dict[str, Any]
    examples: list[JsonValue] = []
    idempotent: bool = False
    timeout: float = TOOL_TIMEOUT
    approval: bool = False
    """Whether any of its calls may need approval."""
    chain: str | None = None
    """The chain's name, if the tool is a chain."""


class ModelSpec(Record):
    """A model as a run resolved it. It never holds the API key."""

    alias: str
    name: str
    endpoint: str
    provider: str = "openai-chat"
    declared: bool = False
    """Whether the alias is a [models] entry."""
    protocol: Protocol = "native"
    temperature: float | None = None
    thinking: Thinking | None = None
    cache: bool = True
    max_tokens: int | None = None
    context_window: int | None = None
    compaction: Compaction = "drop"
    """What becomes of the turns that no longer fit. Runs of release 0.1 lack this field, and drop them."""
    timeout: float = 600
    retry_for: float = 900
    requests_per_second: float | None = None
    stream: bool = True
    input_price: float | None = None
    output_price: float | None = None
    cached_price: float | None = None
    cache_write_price: float | None = None
    has_list_price: bool = True
    """False if the requests ask for a service tier that is billed at other prices."""
    fallback: ModelSpec | None = None


class Lesson(Record):
    """A lesson from a past failure, as it was given to a step."""

    id: str
    execution_id: str
    error_message: str
    lesson: str
    score: float
    cluster: str
    request: str = ""
    """The request of the run that the lesson was learnt from."""
    failing_call: str | None = None
    tool: str | None = None
    agent: str | None = None
    """The agent whose failure it was learnt from."""
    has_values: bool = True
    """Whether the lesson may quote the run that it was learnt from."""
    cured: bool = False
    working_calls: list[str] | None = None
    """The calls that then worked, as far as they may be quoted. Release 0.1 kept them only in `lesson`."""
    is_comment: bool = False
    """Whether it is a comment from feedback on the run."""


class ExampleCall(Record):
    """A tool call that worked, with the start of its result."""

    tool: str
    arguments: dict[str, Any]
    result: str
    thought: str = ""


class Example(Record):
    """A task with its verified answer."""

    id: str
    execution_id: str = ""
    """The run that it was made from. An imported example has none."""
    scope: str
    chain: str | None = None
    step: str | None = None
    """The step that it is for. None stands for the step that gives a run's answer."""
    request: str
    """The text that is compared with a new request."""
    task: str | None = None
    """What the model is shown, if that is more than the request."""
    calls: list[ExampleCall] | None = None
    """The calls that led to the answer, or None if they are not known."""
    answer: str
    score: float = 0
    """How similar it is to the task of the step that it was given to."""

    @property
    def shown(self) -> str:
        return self.task or self.request

    @property
    def needs(self) -> set[str]:
        """The tools that a step must have to be given the example."""
        return {call.tool for call in self.calls or ()}

    @property
    def size(self) -> int:
        """About how many characters the model is shown."""
        return len(self.shown) + len(self.answer) + sum(len(call.model_dump_json()) for call in self.calls or ())


class Approach(Record):
    """The tools, in order, with which a similar request went well."""

    id: str
    execution_id: str
    tools: list[str]
    score: float


class Lineage(Record):
    """A run's place in its family. The first three fields are execution ids."""

    family: str
    """The family's first run."""
    branch: str
    """The nearest fork, or the first run. A retry or a follow-up sees what its branch did, and continues it."""
    request: str
    """The first run with this request. Its retries and forks share idempotency keys."""
    may_repeat: list[str] = []
    """The tool starts in other branches that a person has allowed this branch to repeat."""

    @property
    def is_forked(self) -> bool:
        """Whether the run is a fork, or descends from one."""
        return self.branch != self.family

    @staticmethod
    def first(execution: str) -> Lineage:
        return Lineage(family=execution, branch=execution, request=execution)

    def derive(self, derivation: Derivation, execution: str) -> Lineage:
        """Return the lineage of a new run that is derived from this one."""
        if derivation == "fork":
            return Lineage(family=self.family, branch=execution, request=self.request)
        return self.model_copy(update={"request": execution}) if derivation == "follow-up" else self


class ChainChoice(Record):
    """How an input chose its chain. The next message of a thread looks the chain up again in the same way."""

    name: str
    max_turns: int | None = None
    budget: Budget = Budget()


class CallSnapshot(Record):
    """The tools, models and chains that a call of a chain's function can reach, as they were when it began."""

    tools: dict[str, ToolSpec] = {}
    models: dict[str, ModelSpec] = {}
    chains: dict[str, Chain] = {}


class RunStart(Record):
    """A run's snapshot of its input, its chain, its models and its tools."""

    kind: Literal["start"] = "start"
    format: int = FORMAT
    execution: str
    workflow_id: str
    digest: str = ""
    """A digest of the input, which is equal for two starts of the same request."""
    temporal: str
    """The id of the namespace, which tells one Temporal server's runs from another's."""
    queue: str = ""
    """The task queue on which the run began. It is empty in a run of release 0.1."""
    time: float
    project: str
    scope: str
    request: Text
    inputs: Text
    files: Files = []
    """The files of the request. In a thread, those of the earlier messages come first."""
    file_runs: Annotated[dict[str, str], Field(exclude_if=operator.not_)] = {}
    """For each file of an earlier message, by the name of its blob, the run that stores its bytes."""
    metadata: dict[str, JsonValue]
    lessons: bool
    learn: bool = True
    holdout: bool | None = None
    """Whether the run was drawn into the control group, which gets no lessons. None if no draw was made."""
    chain: Chain
    """The chain, with the input's choices applied and each step's model and tools named in full."""
    chains: dict[str, Chain] = {}
    """Every other chain that the run can reach, completed in the same way."""
    budget: Budget = Budget()
    approval_timeout: float
    model: str | None = None
    """The model that the input chose, which detached runs inherit."""
    protocol: Protocol | None
    models: dict[str, ModelSpec]
    tools: dict[str, ToolSpec]
    derived_from: str | None = None
    derivation: Derivation | None = None
    lineage: Lineage | None = None
    """The run's place in its family, or None in a run of release 0.1."""
    thread: str | None = None
    """The id of the thread that the run is a message to."""
    previous: str | None = None
    """The run of the message before this one. A retry or a fork has that of its origin."""
    history: Text | None = None
    """The earlier messages that the request brought from another system, as JSON."""
    choice: ChainChoice | None = None
    """How the chain was chosen, or None if it was not chosen by name."""
    guarded: list[str] = []
    """In a fork of release 0.1: the tools with side effects that its origin had called."""
    keys: dict[str, str] = {}
    """In a fork of release 0.1: the idempotency keys of its origin's calls."""
    caller: str | None = None
    """The W3C traceparent of whoever started the run."""
    redactions: int = 0
    """A counter that `forget` raises before and after it redacts this run, so that caches drop their copies."""
    names_default: bool | None = None
    """Whether the caller named the scope "default" explicitly. It is None if the run stems from release 0.1."""

    @property
    def all_steps(self) -> list[Step]:
        """The steps of the run's chain, and of every chain that it can reach."""
        return [step for chain in (self.chain, *self.chains.values()) for step in chain.steps]

    @property
    def has_functions(self) -> bool:
        """Whether the run can reach a Python chain, whose calls this snapshot does not foresee."""
        return any(step.function for step in self.all_steps)

    def with_snapshot(self, call: CallSnapshot) -> RunStart:
        """Return the snapshot that holds within a call of a chain's function."""
        return self.model_copy(update={name: getattr(self, name) | added for name, added in call})

    def shares_text(self, scope: str) -> bool:
        """Tell whether this run's steps in a scope may exchange text with other runs in that scope."""
        return scope != DEFAULT_SCOPE or bool(self.names_default)


class RunEnd(Record):
    """How a run ended."""

    kind: Literal["end"] = "end"
    time: float
    status: Status
    answer: Text | None = None
    structured: bool = False
    failure: Failure | None = None
    usage: Usage
    steps: int


class Retried(Record):
    """Names the execution that retried this run, or its failed items. A run can be retried only once."""

    kind: Literal["retried"] = "retried"
    execution: str
    superseded: bool = False
    """Whether that execution is no retry but the thread's next message, after which the run cannot be retried."""


class Mark(Record):
    """An empty entry. Its position records a fact, such as that a span was exported or a cancellation was asked for."""

    kind: Literal["mark"] = "mark"


class Earlier(Record):
    """Where the turns of an agent's earlier messages are: those of one step or one import, and then `messages`."""

    execution: str | None = None
    frame: str = ""
    """With `execution`, the step that this step continues."""
    imported: str | None = None
    """The run whose imported messages come first, if this step continues no step."""
    messages: list[str] = []
    """The runs that other chains handled since then, oldest first. Each counts as one turn."""
    view: ContextWindow | None = None
    model: str = ""
    """The view and the model of the agent's last call."""


class Prior(Record):
    """The turns of other runs that a step inherits, though the step itself begins anew. See `StepBegin`."""

    kind: Literal["prior"] = "prior"
    turns: int
    asked_at: int = 0
    earlier: Earlier | None = None
    asked_before: dict[int, Text] = {}
    files_before: FilesByTurn = {}


class Work(Record):
    """An entry that a derived run may copy."""

    time: float
    reused_from: str | None = None


class Call(Work):
    """A model call or a tool call.

    Calls make up most of a journal, so they are stored without their default values. The defaults are therefore part
    of the stored format.
    """

    kind: str
    ended: float

    def stored(self) -> dict[str, Any]:
        return {"kind": self.kind} | self.model_dump(exclude_defaults=True)


class StepBegin(Work):
    """The start of a step, with its rendered task and the lessons that it was given."""

    kind: Literal["step"] = "step"
    step: Step
    """The step's definition. An item's has no `for_each`, and a review or a called chain gets a generated one."""
    label: str
    scope: str
    topic: str | None = None
    """In a sub-chain, the start of its request."""
    final: bool = False
    """Whether the step's output is to be the run's answer."""
    follows: list[str] = []
    task: Text
    """An agent's prompt, a chain's request, a tool's arguments as JSON, or a fan-out's items as JSON."""
    files: Files = []
    """The files that the step was given with its task."""
    inputs: Text | None = None
    workflow_id: str | None = None
    """The workflow id of the chain that this step starts, if that chain is detached."""
    items: int = 0
    opening: dict[Protocol, list[ChatMessage]] = {}
    """The messages before the task, for each protocol."""
    lessons: list[Lesson] = []
    approach: Approach | None = None
    advice: str = ""
    """The lessons and the approach as the model reads them."""
    examples: Annotated[list[Example], Field(exclude_if=operator.not_)] = []
    """The verified examples, in the order that the model reads them."""
    recalled: tuple[float, float] | None = None
    first_turn: int = 0
    """The turns before this one were reused from another run."""
    asked_at: int = 0
    """In a thread, the turn before which the task was given."""
    earlier: Earlier | None = None
    """Where the turns before `asked_at` are. A follow-up of release 0.1 has copies of them instead."""
    asked_before: dict[int, Text] = {}
    """In a step that has such copies, each earlier task, by the turn before which it was given."""
    files_before: FilesByTurn = {}
    """The files of those earlier tasks."""
    snapshot: CallSnapshot | None = Field(default=None, exclude_if=operator.not_)
    """In a call of a chain's function, what the call adds to the run's snapshot."""

    @property
    def first_stored_turn(self) -> int:
        """The first of the step's turns that its own run stores."""
        return self.asked_at if self.earlier else 0


class StepEnd(Work):
    """How a step ended."""

    kind: Literal["step-end"] = "step-end"
    status: Status
    output: Text | None = None
    structured: bool = False
    """Whether the output is JSON, which later steps read as a value."""
    failure: Failure | None = None
    inherited: bool = False
    """Whether the failure came from a nested step or from a tool step's call, where it is recorded too."""
    handled: bool = Field(default=False, exclude_if=operator.not_)
    """Whether the step failed and its chain goes on, as `on_error: continue` asks."""
    usage: Usage
    """The usage of the step's own calls, without those of nested steps."""
    turns: int
    tool_calls: int


class StartedCall(Record):
    """A call that a chain's function made."""

    what: str
    """Its kind and name, such as "agent extract"."""
    digest: str

    @property
    def name(self) -> str:
        return self.what.partition(" ")[2]


class Handover(Record):
    """One resumption of a chain's function: the results that it received, and what it did then.

    Calls are numbered from 0 in the order in which handovers start them.
    """

    kind: Literal["handover"] = "handover"
    now: float
    """The time that the function saw."""
    seed: str = ""
    """In the first handover, the source of the function's UUIDs."""
    withdrawn: list[int] = []
    """In a retry or a fork, the unfinished calls that the function's new code does not make."""
    received: list[int] = []
    """The calls whose results the function was given, in that order."""
    given_back: dict[int, int] = {}
    """The cancelled waits among those that had taken an event, each with the length of its queue of returned events."""
    started: list[StartedCall] = []
    status: Status | None = None
    """How the function ended, if it did. `StepEnd` describes this field and the rest."""
    output: Text | None = None
    structured: bool = False
    failure: Failure | None = None
    inherited: bool = False

    def stored(self) -> dict[str, Any]:
        return {"kind": self.kind} | self.model_dump(exclude_defaults=True)


class ContextWindow(Record):
    """How much of the conversation one model call saw. With the journal it gives the exact messages."""

    protocol: Protocol
    first_turn: int = 0
    """The oldest turn that was sent. Compaction dropped those before it."""
    clip: int
    """How many characters of each tool result were sent."""
    task_clip: int | None = None
    """How many characters of the task were sent, if it was cut."""
    window: int | None = None
    """The size of the model's context window in tokens, if it was known."""
    notice: str = ""
    """A paragraph that was added to the last message."""
    summary_turn: int | None = None
    """The turn whose model call holds the summary that was sent in place of the dropped turns."""
    keeps_notices: bool = False
    """Whether the notices of earlier turns stay where they were given."""
    reasoning_of: str | None = None
    """The provider and model whose reasoning is sent back."""
    reasoning_from: int = 0
    """The first turn whose reasoning is sent back."""
    whole_from: int | None = None
    """The first turn whose reply and earlier task were sent whole. `clip` cuts earlier ones, and all if None."""
    examples: list[int] = []
    """The indexes of the step's examples that were sent. The window may have had no room for the others."""


class CallRequest(Record):
    """A tool call that a model asked for."""

    id: str
    name: str
    arguments: dict[str, Any] = {}
    problem: str | None = None
    """Why the arguments could not be read."""
    written: str = ""
    """The start of the text that the model wrote as arguments, if they could not be read."""


class ModelCall(Call):
    """One model call, whose reply holds tool calls, an answer or a failure."""

    kind: Literal["model"] = "model"
    model: str
    response_model: str | None = None
    view: ContextWindow
    request_bytes: int = 0
    content: Text = Text()
    said: str = ""
    """The part of the content that goes back into the conversation."""
    long_said: Text | None = None
    """The whole text that goes back into the conversation, if `said` holds only its start."""
    message: Text | None = None
    """The reply's parts as a stored `Message` in JSON, if it has reasoning or other data that its model needs back."""
    summary: Text | None = None
    """The summary that was written just before this call. `usage` and `request_bytes` include its requests."""
    notes: list[str] = []
    """Sentences for people, such as that a parameter was left out. Only the first call of a step has each."""
    changed_tools: dict[str, ToolSpec] = {}
    """The tools that were offered with other parameters than the run's start has, because a deploy changed them."""
    finish_reason: str | None = None
    usage: Usage = Usage()
    calls: list[CallRequest] = []
    answer: Text | None = None
    failure: Failure | None = None
    feedback: str | None = None
    """What the model is told about its failure. A failure without feedback ends the step."""


class Page(Record):
    """Where a result of `read_more` lies in the text that it came from."""

    ref: str
    offset: int
    total: int


class ToolCall(Call):
    """One tool call and its result."""

    kind: Literal["tool"] = "tool"
    call_id: str
    name: str
    arguments: Text
    output: Text
    """What the model is told: the result, or the error and how to correct it."""
    files: Files = []
    """The files that the tool returned."""
    structured: bool = False
    edited: bool = False
    """Whether a fork put this result in the place of the tool's."""
    page: Page | None = None
    lesson: Lesson | None = None
    cure: str = ""
    """The part of `output` that quotes `lesson`."""
    failure: Failure | None = None

    def without_lesson(self) -> ToolCall:
        before, _, after = self.output.head.partition(self.cure)
        error = f"{before.rstrip()}\n{after.lstrip()}".rstrip()
        return self.model_copy(update={"output": Text(head=error, size=len(error)), "lesson": None, "cure": ""})


class Verdict(Work):
    """The result of a step's check on an answer. The answer passed if there is no failure."""

    kind: Literal["verdict"] = "verdict"
    failure: Failure | None = None
    feedback: str | None = None
    """What the agent is told about a rejected answer. A failure without feedback means that the check failed."""


class Ask(Work):
    """A request that a run waits on: for approval of a step or a tool call, for an answer, or for an event."""

    kind: Literal["ask"] = "ask"
    wants: Wants = "approval"
    until: float
    step: str
    tool: str | None = None
    arguments: Text = Text(head="{}", size=2)
    """What is to be approved, as JSON."""
    warning: str = ""
    question: Text | None = None
    event: str | None = None
    value_schema: dict[str, Any] | None = None
    """The JSON Schema of the answer, of the event's value, or of corrected arguments. Without one, an answer or an
    event may be anything, and arguments cannot be corrected."""
    in_doubt: bool = False
    """Whether the call may already have had its effect, so that a person may resolve it with a result."""
    attempts: int = 0
    """How many attempts the call had made, if the request is about the unknown outcome of the last one."""
    corrected: Text | None = None
    """The arguments that a person gave in answer to an earlier request about the same call."""


class Decision(Work):
    """What ended the wait on a request."""

    kind: Literal["decision"] = "decision"
    wants: Wants = "approval"
    status: DecisionStatus
    by: str | None = None
    reason: str = ""
    value: Text | None = None
    """The answer, the event's value, or the result of a resolved call, as JSON."""
    arguments: Text | None = None
    """The arguments with which a person approved a call in place of its own, as JSON."""
    key: str | None = None
    """The sender's name for this answer, by which a sender that tries again recognises it."""

    @property
    def said(self) -> str:
        """The decision in words, such as "rejected by Ada: too much"."""
        corrected = " with other arguments" if self.arguments else ""
        by = f" {'from' if self.status == 'received' else 'by'} {self.by}" if self.by else ""
        reason = f": {self.reason}" if self.reason else ""
        return f"{self.status}{corrected}{by}{reason}"

    @property
    def failure(self) -> Failure | None:
        what = {"approval": "request for approval", "question": "question", "event": "wait for an event"}[self.wants]
        is_approval = self.wants == "approval"
        if self.status == "timed out":
            kind = FailureKind.APPROVAL_TIMED_OUT if is_approval else FailureKind.WAIT_TIMED_OUT
            return Failure(type=kind, message=f"The {what} {self.said}", teaches=False)
        if self.status in ("rejected", "withdrawn"):
            kind = FailureKind.APPROVAL_REJECTED if is_approval else FailureKind.QUESTION_DECLINED
            return Failure(type=kind, message=f"The {what} was {self.said}", teaches=False)
        return None


class SentEvent(Work):
    """An event that was sent to a run. It stays in the run's inbox, also once a wait has taken it."""

    kind: Literal["sent-event"] = "sent-event"
    name: str
    value: Text
    """The event's value as JSON."""
    by: str
    signal: str | None = None
    """The id of the Temporal signal that brought the event. `time` is then when a worker first saw that signal."""
    returned_by: str | None = None
    """The position of the cancelled wait that took the event and gave it back, if this entry is such a copy."""
    returned_in: str | None = None
    """The position of the handover that gave it back."""


class Taken(Record):
    """Names the wait that took an event. An event is taken only once."""

    kind: Literal["taken"] = "taken"
    frame: str
    refusal: str = ""
    """Why the wait passed the event over, if the event did not fit the wait's type."""


class Partial(Record):
    """The next piece of an answer that is being streamed. A piece with the offset 0 replaces all earlier text."""

    kind: Literal["partial"] = "partial"
    time: float
    offset: int
    text: str
    final: bool = False


class EventPage(Record):
    """The next events of a run, in the order that their first reader gave them."""

    kind: Literal["events"] = "events"
    positions: list[str]
    events: list[dict[str, Any]]


class Attempt(Record):
    """A worker's claim on an attempt. It is written before the call starts, so that no two workers make it."""

    kind: Literal["attempt"] = "attempt"
    time: float
    owner: str
    timeout: float
    workflow: str | None = None
    """The id of the workflow in which the attempt runs a user's activity."""
    view: Annotated[ContextWindow | None, Field(exclude_if=operator.not_)] = None
    """What a model call is about to be sent, so that its messages can be shown before it has a result."""


class AttemptError(Record):
    """Why an attempt failed, where another attempt may follow."""

    kind: Literal["attempt-error"] = "attempt-error"
    time: float
    failure: Failure


class Unchecked(Record):
    """A reply whose answer has yet to be checked against its schema. It is stored first, as it is paid for."""

    kind: Literal["unchecked"] = "unchecked"
    call: ModelCall
    said: Text


class Summary(Record):
    """A model's summary of the turns that a compaction drops. It is stored at once, as it is paid for."""

    kind: Literal["summary"] = "summary"
    next_turn: int
    """The first turn that it does not cover."""
    text: Text = Text()
    """The summary, which includes the one before it. It is empty if the model gave no usable one."""
    note: str
    usage: Usage = Usage()
    request_bytes: int = 0


class WrittenLesson(Record):
    """A model's wording of a failure's lesson. The text is empty if the model gave none."""

    kind: Literal["lesson"] = "lesson"
    text: str
    usage: Usage = Usage()


class UnknownOutcome(Record):
    """Marks a call that may or may not have had its effect. Only release 0.1 wrote these."""

    kind: Literal["unknown"] = "unknown"
    position: str


class Started(Record):
    """Records, for a family of runs, that one branch has started a tool that is not idempotent."""

    kind: Literal["started"] = "started"
    tool: str
    branch: str


class CallShape(Record):
    """Records, for a family of runs, which arguments a call with an unknown outcome was given."""

    kind: Literal["call-shape"] = "call-shape"
    tool: str
    parameters: list[str]
    paths: list[str]
    reads_context: bool


class UnknownCall(Record):
    """Records, for a family of runs, a call that may or may not have had its effect."""

    kind: Literal["unknown-call"] = "unknown-call"
    request: str | None = None
    """The first run of the request that the call was made for."""


class IdempotencyKey(Record):
    """Records, for a family of runs, the key with which a call was first made and the branch that made it."""

    kind: Literal["key"] = "key"
    key: str
    branch: str


Entry = Annotated[
    RunStart
    | RunEnd
    | Retried
    | StepBegin
    | StepEnd
    | Handover
    | ModelCall
    | ToolCall
    | Attempt
    | AttemptError
    | Unchecked
    | Summary
    | Mark
    | Prior
    | Verdict
    | Ask
    | Decision
    | SentEvent
    | Taken
    | Partial
    | EventPage
    | WrittenLesson
    | UnknownOutcome
    | Started
    | CallShape
    | UnknownCall
    | IdempotencyKey,
    Field(discriminator="kind"),
]
