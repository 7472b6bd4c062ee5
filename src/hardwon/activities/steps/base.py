"""StepShape: what every shape of step defines."""

from __future__ import annotations

from abc import ABC, abstractmethod
from dataclasses import dataclass, field

from hardwon.activities.runtime import Runtime
from hardwon.activities.step_context import StepContext
from hardwon.core.chain import Protocol
from hardwon.core.messages import ChatMessage
from hardwon.core.payloads import WorkPlan
from hardwon.core.position import Position
from hardwon.core.records import Approach, Example, Lesson, Prior, StepBegin, Text
from hardwon.journal.finalize import StepOutcome
from hardwon.journal.journal import RunJournal
from hardwon.journal.run_tree import StepTree


@dataclass(frozen=True)
class StepInput:
    """The fields of a `StepBegin` that depend on the step's shape. `StepBegin` describes each of them."""

    task: Text = field(default_factory=Text)
    topic: str | None = None
    """None keeps the topic of the chain around the step."""
    scope: str | None = None
    """None keeps the scope of the chain around the step."""
    inputs: Text | None = None
    workflow_id: str | None = None
    items: int = 0
    opening: dict[Protocol, list[ChatMessage]] = field(default_factory=dict)
    lessons: list[Lesson] = field(default_factory=list)
    approach: Approach | None = None
    advice: str = ""
    examples: list[Example] = field(default_factory=list)
    recalled: tuple[float, float] | None = None


class StepShape(ABC):
    """How steps of one shape begin, are planned, end, and are copied into a retry or a fork."""

    asks_before_starting = True
    """Whether `approval: true` asks about the step as a whole. If not, the step's calls or items ask."""
    has_turns = False
    """Whether the step is a conversation with a model, which a derived run can take over turn by turn."""
    is_single_call = False
    """Whether the step is one tool call, which no model asked for."""

    @abstractmethod
    async def render_input(self, runtime: Runtime, context: StepContext, prior: Prior) -> StepInput:
        """Fill in the step's templates. A UsageError fails the step. `prior` has any turns that it takes over."""

    @abstractmethod
    async def plan(self, run: RunJournal, frame: Position, begin: StepBegin) -> WorkPlan:
        """Return what the workflow needs to know to run the step."""

    @abstractmethod
    async def outcome(self, run: RunJournal, frame: Position, begin: StepBegin, turn: int) -> StepOutcome:
        """Return the step's output or failure once the workflow has run it. `turn` is an agent's last turn."""

    @abstractmethod
    def has_work_to_keep(self, step: StepTree, usable_turns: int, has_children: bool) -> bool:
        """Return whether a retry or a fork goes on with this unfinished step. If not, the step begins afresh."""

    async def repeat_warning(self, runtime: Runtime, run: RunJournal, begin: StepBegin) -> str:
        """Return a warning if the step may repeat a side effect of a related run. The step then needs approval."""
        return ""
