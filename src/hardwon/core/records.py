"""The entries of a run's journal. Times are seconds since the epoch."""

from __future__ import annotations

import traceback
from collections.abc import Iterable
from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field, JsonValue

from hardwon.core.chain import Budget, Chain, Protocol, Step
from hardwon.core.failures import FailureKind
from hardwon.errors import ToolError

FORMAT = 1
"""The version of the journal's layout and of these entries."""


DEFAULT_SCOPE = "default"
"""Where runs with no scope are kept."""

TOOL_TIMEOUT = 300.0

Status = Literal["completed", "failed", "cancelled", "skipped"]
Derivation = Literal["retry", "fork", "follow-up"]
Message = dict[str, Any]


class Record(BaseModel):
    model_config = ConfigDict(frozen=True, defer_build=True)

    def stored(self) -> dict[str, Any]:
        return self.model_dump()


class Text(Record):
    """Text of any length. Past its head it lies in a blob beside the entry, so entries stay small."""

    head: str = ""
    size: int = 0
    blob: str | None = None


class Usage(Record):
    input_tokens: int = 0
    output_tokens: int = 0
    cost: float | None = 0
    """In US dollars, or None if the price of any part is unknown."""

    @property
    def total_tokens(self) -> int:
        return self.input_tokens + self.output_tokens

    @staticmethod
    def sum(parts: Iterable[Usage]) -> Usage:
        parts = list(parts)
        costs = [part.cost for part in parts if part.cost is not None]
        return Usage(
            input_tokens=sum(part.input_tokens for part in parts),
            output_tokens=sum(part.output_tokens for part in parts),
            cost=round(sum(costs), 12) if len(costs) == len(parts) else None,
        )


class Failure(Record):
    type: str
    message: str
    stack: str = ""
    teaches: bool = True
    """False for outages, bad keys and the like, which no agent could have avoided."""
    refusal: bool = False
    """Whether a tool raised ToolError, and so meant it."""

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
    name: str
    description: str
    parameters: dict[str, Any]
    examples: list[JsonValue] = []
    idempotent: bool = False
    timeout: float = TOOL_TIMEOUT
    approval: bool = False
    """Whether any of its calls may need approval."""
    chain: str | None = None
    """Set if the tool is a chain."""


class ModelSpec(Record):
    """A model as a run resolved it. The key is never part of this."""

    alias: str
    name: str
    endpoint: str
    declared: bool = False
    """Whether the alias is a [models] entry."""
    protocol: Protocol = "native"
    temperature: float = 0.1
    max_tokens: int | None = None
    context_window: int | None = None
    timeout: float = 600
    retry_for: float = 900
    requests_per_second: float | None = None
    stream: bool = True
    input_price: float | None = None
    output_price: float | None = None
    fallback: ModelSpec | None = None


class Lesson(Record):
    id: str
    execution_id: str
    error_message: str
    lesson: str
    score: float
    cluster: str
    request: str = ""
    """The one that it was learnt from."""
    failing_call: str | None = None
    tool: str | None = None
    has_values: bool = True
    """Whether it may quote the run that it was learnt from."""
    cured: bool = False
    working_calls: list[str] | None = None
    """The calls of the cure, as far as they may be quoted. Release 0.1 kept them only in the lesson's text."""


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
    """The starts of other branches that a person allowed this one to repeat."""

    @staticmethod
    def first(execution: str) -> Lineage:
        return Lineage(family=execution, branch=execution, request=execution)

    def derive(self, derivation: Derivation, execution: str) -> Lineage:
        """Return the lineage of a new run that is derived from this one."""
        if derivation == "fork":
            return Lineage(family=self.family, branch=execution, request=self.request)
        return self.model_copy(update={"request": execution}) if derivation == "follow-up" else self


class RunStart(Record):
    """A run's snapshot of its input, its chain, its models and its tools."""

    kind: Literal["start"] = "start"
    format: int = FORMAT
    execution: str
    workflow_id: str
    digest: str = ""
    """Equal for two starts of the same request."""
    temporal: str
    """The id of the namespace, which tells one Temporal server's runs from another's."""
    time: float
    project: str
    scope: str
    request: Text
    inputs: Text
    metadata: dict[str, JsonValue]
    lessons: bool
    learn: bool = True
    chain: Chain
    """With the input's choices applied, and each step's model and tools named in full."""
    chains: dict[str, Chain] = {}
    """Likewise, every chain that it can reach."""
    budget: Budget = Budget()
    approval_timeout: float
    model: str | None = None
    """The input's choice, which detached runs inherit."""
    protocol: Protocol | None
    models: dict[str, ModelSpec]
    tools: dict[str, ToolSpec]
    derived_from: str | None = None
    derivation: Derivation | None = None
    lineage: Lineage | None = None
    """None in a run of release 0.1."""
    guarded: list[str] = []
    """In a fork of release 0.1: the tools with side effects that its origin had called."""
    keys: dict[str, str] = {}
    """In a fork of release 0.1: the idempotency keys of its origin's calls."""
    caller: str | None = None
    """The W3C traceparent of whoever started the run."""
    redactions: int = 0
    """Raised before and after `forget` takes quotations out of this run, so that caches drop what they hold."""
    names_default: bool | None = None
    """Whether the scope "default" was named, and not just fallen back on. None if its origin is in release 0.1."""

    def shares_text(self, scope: str) -> bool:
        """Whether this run's steps with that scope and other runs of it may see each other's text."""
        return scope != DEFAULT_SCOPE or bool(self.names_default)


class RunEnd(Record):
    kind: Literal["end"] = "end"
    time: float
    status: Status
    answer: Text | None = None
    structured: bool = False
    failure: Failure | None = None
    usage: Usage
    steps: int


class Retried(Record):
    """In a failed run: the one execution that took over from it."""

    kind: Literal["retried"] = "retried"
    execution: str


class Mark(Record):
    """Its position says it all: that a tracing backend has a span, or that a run holds a copy of this one's text."""

    kind: Literal["mark"] = "mark"


class Prior(Record):
    """Turns of another run that a step takes over, though it begins afresh."""

    kind: Literal["prior"] = "prior"
    turns: int
    asked_at: int = 0
    asked_before: dict[int, Text] = {}


class Work(Record):
    """An entry that a derived run may copy."""

    time: float
    reused_from: str | None = None


class Call(Work):
    """Most of a journal is these, so they are stored without their defaults, which are thus part of the format."""

    kind: str
    ended: float

    def stored(self) -> dict[str, Any]:
        return {"kind": self.kind} | self.model_dump(exclude_defaults=True)


class StepBegin(Work):
    kind: Literal["step"] = "step"
    step: Step
    """For an item, without its for_each. For a review or a called chain, made up to stand for that."""
    label: str
    scope: str
    topic: str | None = None
    """In a sub-chain, the start of its request."""
    final: bool = False
    """Whether its output is to be the run's answer."""
    follows: list[str] = []
    task: Text
    """An agent's prompt or a chain's request. As JSON, a tool's arguments or a fan-out's items."""
    inputs: Text | None = None
    workflow_id: str | None = None
    """Of a chain that is detached."""
    items: int = 0
    opening: dict[Protocol, list[Message]] = {}
    """The messages before the task."""
    lessons: list[Lesson] = []
    approach: Approach | None = None
    advice: str = ""
    """The lessons and the approach as the model reads them."""
    recalled: tuple[float, float] | None = None
    first_turn: int = 0
    """The turns before this one were reused from another run."""
    asked_at: int = 0
    """In a follow-up, the turn before which the task was given."""
    asked_before: dict[int, Text] = {}
    """Likewise, the earlier tasks."""


class StepEnd(Work):
    kind: Literal["step-end"] = "step-end"
    status: Status
    output: Text | None = None
    structured: bool = False
    """Whether the output is JSON, which later steps read as a value."""
    failure: Failure | None = None
    inherited: bool = False
    """Whether the failure is that of a frame below, or of a tool step's call."""
    usage: Usage
    """Of its own calls, without those of the frames below."""
    turns: int
    tool_calls: int


class ContextWindow(Record):
    """How much of the conversation one model call saw. With the journal it gives the exact messages."""

    protocol: Protocol
    first_turn: int = 0
    clip: int
    task_clip: int | None = None
    window: int | None = None
    notice: str = ""
    whole_from: int | None = None
    """From this turn on, `clip` cuts only tools' results. Before it, or with None, replies and earlier tasks too."""


class CallRequest(Record):
    """A tool call that a model asked for."""

    id: str
    name: str
    arguments: dict[str, Any] = {}
    problem: str | None = None
    """Why the arguments could not be read."""
    written: str = ""
    """In that case, the start of what the model wrote for them."""


class ModelCall(Call):
    """One reply. It holds calls, an answer, or else a fault."""

    kind: Literal["model"] = "model"
    model: str
    response_model: str | None = None
    view: ContextWindow
    request_bytes: int = 0
    content: Text = Text()
    said: str = ""
    """The part of the content that goes back into the conversation."""
    long_said: Text | None = None
    """The whole of that, if `said` holds only its start."""
    finish_reason: str | None = None
    usage: Usage = Usage()
    calls: list[CallRequest] = []
    answer: Text | None = None
    failure: Failure | None = None
    feedback: str | None = None
    """What the model is told about its fault. Without feedback the fault ends the step."""


class Page(Record):
    """Where a result of the pager lies in the text that it came from."""

    ref: str
    offset: int
    total: int


class ToolCall(Call):
    kind: Literal["tool"] = "tool"
    call_id: str
    name: str
    arguments: Text
    output: Text
    """What the model is told: the result, or the error and how to correct it."""
    structured: bool = False
    edited: bool = False
    """Whether a fork put this result in the place of the tool's."""
    page: Page | None = None
    lesson: Lesson | None = None
    cure: str = ""
    """The part of the output that tells that lesson."""
    failure: Failure | None = None

    def without_lesson(self) -> ToolCall:
        before, _, after = self.output.head.partition(self.cure)
        error = f"{before.rstrip()}\n{after.lstrip()}".rstrip()
        return self.model_copy(update={"output": Text(head=error, size=len(error)), "lesson": None, "cure": ""})


class Verdict(Work):
    """What a check made of an answer."""

    kind: Literal["verdict"] = "verdict"
    failure: Failure | None = None
    feedback: str | None = None
    """What the agent is told. A failure without it is the reviewer's own."""


class Ask(Work):
    """A request for approval of a step or a tool call."""

    kind: Literal["ask"] = "ask"
    until: float
    step: str
    tool: str | None
    arguments: Text
    warning: str = ""


class Decision(Work):
    kind: Literal["decision"] = "decision"
    status: Literal["approved", "rejected", "timed out", "withdrawn"]
    by: str | None = None
    reason: str = ""

    @property
    def said(self) -> str:
        return self.status + (f" by {self.by}" if self.by else "") + (f": {self.reason}" if self.reason else "")

    @property
    def failure(self) -> Failure | None:
        kind = FailureKind.APPROVAL_TIMED_OUT if self.status == "timed out" else FailureKind.APPROVAL_REJECTED
        message = f"The request for approval {'' if self.status == 'timed out' else 'was '}{self.said}"
        return None if self.status == "approved" else Failure(type=kind, message=message, teaches=False)


class Partial(Record):
    """More of an answer that is being written. It starts afresh when its offset is 0."""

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
    """Written before a call starts, so that no two workers make it at once."""

    kind: Literal["attempt"] = "attempt"
    time: float
    owner: str
    timeout: float


class AttemptError(Record):
    kind: Literal["attempt-error"] = "attempt-error"
    time: float
    failure: Failure


class Unchecked(Record):
    """A reply that is paid for, and whose answer has yet to be held to its schema."""

    kind: Literal["unchecked"] = "unchecked"
    call: ModelCall
    said: Text


class WrittenLesson(Record):
    """A model's wording of a failure's lesson, which is empty if it gave none."""

    kind: Literal["lesson"] = "lesson"
    text: str
    usage: Usage = Usage()


class UnknownOutcome(Record):
    """In a run of release 0.1: a call that may or may not have had its effect."""

    kind: Literal["unknown"] = "unknown"
    position: str


class Started(Record):
    """In a family's record: a branch has started a tool that is not idempotent."""

    kind: Literal["started"] = "started"
    tool: str
    branch: str


class CallShape(Record):
    """In a family's record: which arguments a call with an unknown outcome was given."""

    kind: Literal["call-shape"] = "call-shape"
    tool: str
    parameters: list[str]
    paths: list[str]
    reads_context: bool


class UnknownCall(Record):
    """In a family's record: a call that may or may not have had its effect."""

    kind: Literal["unknown-call"] = "unknown-call"
    request: str | None = None
    """The first run with the request that it was made for."""


class IdempotencyKey(Record):
    """In a family's record: the key with which a call was first made, and by which branch."""

    kind: Literal["key"] = "key"
    key: str
    branch: str


Entry = Annotated[
    RunStart
    | RunEnd
    | Retried
    | StepBegin
    | StepEnd
    | ModelCall
    | ToolCall
    | Attempt
    | AttemptError
    | Unchecked
    | Mark
    | Prior
    | Verdict
    | Ask
    | Decision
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
