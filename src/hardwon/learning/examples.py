"""Makes verified examples from confirmed runs and corrections, and describes them for the graph."""

from __future__ import annotations

import json
import math
import re
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from hardwon.agent.conversation import PAGER
from hardwon.core import ids
from hardwon.core.chain import Step
from hardwon.core.position import Kind, Position
from hardwon.core.records import Example, ExampleCall, ModelCall, ToolCall
from hardwon.core.teachings import SHARED, Teaching
from hardwon.graph.connection import Row
from hardwon.journal.counting import is_own_turn
from hardwon.journal.run_tree import RunTree, StepTree
from hardwon.journal.sharing import PAST_RUNS
from hardwon.learning.extract import corrected_calls
from hardwon.learning.index import TASK, Index
from hardwon.util.secrets import is_secret_argument, mask_sensitive
from hardwon.util.text import iso, map_strings

LONGEST = 12_000
"""The most characters in an example's task, calls and answer together."""

_RESULT = 1000
_THOUGHT = 300
_ITEMS_OF_A_STEP = 3
"""How many items of one fan-out become examples."""
_REPEATED_PROMPT = 300
"""An example repeats the fixed text of a step's prompt only up to this length. The step's own task has it anyway."""
_TELLING_LINE = 16
"""The fewest letters and digits by which a line of a hint is recognised."""
_LATER_MESSAGE = "[This came later in another conversation, whose earlier messages are left out.]"
_TEMPLATE_TAG = re.compile(r"\{\{.*?\}\}|\{%.*?%\}|\{#.*?#\}", re.DOTALL)


def subject(step: Step, frame: Position, task: str, request: str) -> str:
    """Return the text by which a step's task is compared with others: what varies in it from run to run."""
    if request in task and frame.kind is not Kind.ITEM:
        return request
    return _without_template(task.replace(request, ""), step) or request


def target(chain: str | None, step: str | None) -> str:
    """Return the name under which the examples for a step of a chain are stored. None stands for any."""
    return ids.digest(chain, step)[:16]


def task_key(scope: str, task: str) -> str:
    """Return a digest that is equal for two tasks in a scope that differ only in case and spacing."""
    return ids.digest(scope, " ".join(task.casefold().split()))


def request_keys(scope: str, request: str) -> list[str]:
    """Return the digests under which a request may be stored. An example has its secrets masked."""
    return [task_key(scope, text) for text in (request, mask_sensitive(request, emails=scope == SHARED))]


def answer_key(example: Example) -> str:
    """Return a digest that is equal for two examples in a scope that solve the same task in the same way."""
    calls = [(call.tool, call.arguments) for call in example.calls or ()]
    answer = example.answer
    with suppress(ValueError, RecursionError):  # a typed step gives the same answer as JSON
        value = json.loads(answer)
        answer = value if isinstance(value, str) else json.dumps(value, sort_keys=True)
    return ids.digest(task_key(example.scope, example.shown), answer, calls)


def imported_id(project: str, scope: str, chain: str | None, step: str | None, task: str) -> str:
    """Return the id of an imported example. Importing the same task again replaces the example."""
    return f"example-{ids.digest(project, target(chain, step), task_key(scope, task))[:24]}"


def masked(value: Any, *, shared: bool) -> Any:
    """Mask the keys, passwords and card numbers in a text or in arguments.

    Within its scope an example keeps e-mail addresses, as calls need them.
    """
    if isinstance(value, dict):
        return {
            name: "[secret]" if is_secret_argument(name) and isinstance(item, str) else masked(item, shared=shared)
            for name, item in value.items()
        }
    if isinstance(value, list):
        return [masked(item, shared=shared) for item in value]
    return map_strings(value, lambda text: mask_sensitive(text, emails=shared))


def clipped(result: str) -> str:
    """Return as much of a tool's result as an example keeps."""
    return result if len(result) <= _RESULT else f"{result[:_RESULT]} […]"


@dataclass(frozen=True)
class ExampleMaker:
    """Makes the examples of one ended run. `hint` is text that was added to its request, and is left out."""

    tree: RunTree
    share: bool
    hint: str = ""

    @property
    def agent_steps(self) -> list[StepTree]:
        """The steps that a model worked on, without reviews."""
        return [
            step
            for step in self.tree.steps
            if step.begin.step.shape == "agent" and Kind.REVIEW not in step.frame.kinds and step.begin.opening
        ]

    @property
    def answering_step(self) -> StepTree | None:
        """The agent step whose output is the run's answer, or would have been if the run had not failed."""
        steps, answer = self.agent_steps, self.tree.end and self.tree.end.answer
        for step in reversed(steps):
            if step.begin.final or (answer and step.end and step.end.output == answer):
                return step
        return None

    def confirmed(self) -> list[Example]:
        """Return an example for each agent step that completed, apart from the drafts of a function."""
        made: list[Example] = []
        counts: Counter[tuple[str | None, str | None]] = Counter()
        drafts = self._drafts()
        for step in self.agent_steps:
            if drafts.intersection([step.frame, *step.frame.ancestors]):
                continue
            name = (self._chain_of(step), step.begin.step.name)
            if counts[name] < _ITEMS_OF_A_STEP and (example := self.as_it_ran(step)):
                counts[name] += 1
                made.append(example)
        return made

    def _drafts(self) -> set[Position]:
        """Return the calls that a function may have thrown away, as when it repeats a call until the answer is right.

        Of the calls with the same name, only one is kept: the last whose output was returned, or else the last.
        """
        steps = {step.frame: step for step in self.tree.steps}
        alike: dict[tuple[Position, str], list[StepTree]] = {}
        for step in self.tree.steps:
            if step.frame.kind is Kind.FUNCTION_CALL:
                alike.setdefault((step.frame.parent_frame, step.begin.step.name), []).append(step)
        drafts: set[Position] = set()
        for (function, _), calls in alike.items():
            returned = _output(steps[function])
            kept = max(calls, key=lambda call: (*_match(_output(call), returned), call.frame.number))
            drafts.update(call.frame for call in calls if call is not kept)
        return drafts

    def as_it_ran(self, step: StepTree) -> Example | None:
        """Return a step's own calls and answer as an example, or None if they cannot be one."""
        if not (step.end and step.end.status == "completed" and step.end.output):
            return None
        return self._example(step, step.end.output.head, self._calls(step))

    def corrected(self, correction: str) -> Example | None:
        """Return the example with a correction as its answer. It has no calls, because they led to a wrong answer."""
        step = self.answering_step
        return self._example(step, correction, None) if step else None

    def _example(self, step: StepTree, answer: str, calls: list[ExampleCall] | None) -> Example | None:
        """Return None if the step had files, which an example cannot show, or if the example would be too long."""
        begin, start = step.begin, self.tree.start
        task = self._without_hint(begin.task.head)
        request = subject(begin.step, step.frame, task, self._without_hint(step.within(start).request.head))
        if len(task) - len(varying := _without_template(task, begin.step)) > _REPEATED_PROMPT:
            task = varying or task
        if begin.asked_at:
            task = f"{_LATER_MESSAGE}\n\n{task}"
        example = Example(
            id=f"example-{ids.digest(start.execution, step.frame)[:24]}",
            execution_id=start.execution,
            scope=SHARED if self.share else begin.scope,
            chain=self._chain_of(step),
            step=begin.step.name,
            request=self._masked(request),
            task=None if task == request else self._masked(task),
            calls=calls,
            answer=self._masked(self._without_hint(answer)),
        )
        is_usable = not begin.files and not begin.task.blob and example.answer and example.size <= LONGEST
        return example if is_usable and not self._shows_hint(example) else None

    def _shows_hint(self, example: Example) -> bool:
        """Return whether the hint is still in an example, because the chain reshaped it or passed it to a tool."""
        calls = [f"{call.arguments} {call.result}" for call in example.calls or ()]
        shown = _letters(" ".join([example.request, example.task or "", example.answer, *calls]))
        # A short line, such as a bare label, is often the answer itself.
        lines = [_letters(line) for line in self.hint.strip().splitlines()]
        return any(line in shown for line in lines[:1] + lines[-1:] if len(line) >= _TELLING_LINE)

    def _calls(self, step: StepTree) -> list[ExampleCall] | None:
        """Return the distinct calls that worked, or None if the arguments of one are too long to show."""
        calls: dict[tuple[str, str, str], ExampleCall] = {}
        corrected = corrected_calls(step)
        first_error = min((at.turn for at, call in step.calls.items() if call.failure), default=math.inf)
        for position, call in step.calls.items():
            if not isinstance(call, ToolCall) or call.failure or call.name in (PAGER.name, PAST_RUNS):
                continue
            if not is_own_turn(position, step.begin):
                continue
            if call.arguments.blob:
                return None
            # The result of a corrected call starts with a paragraph that says so.
            result = call.output.head.partition("\n\n")[2] if position in corrected else call.output.head
            # What the model said is left out where it may speak of the hint, of an error or of other arguments.
            is_plain = not self.hint and position.turn <= first_error and position not in corrected
            made = ExampleCall(
                tool=call.name,
                arguments=self._masked(json.loads(call.arguments.head)),
                result=clipped(self._masked(result[: 2 * _RESULT])),
                thought=self._thought(step, position) if is_plain else "",
            )
            calls.setdefault((call.name, call.arguments.head, call.output.head), made)
        return list(calls.values())

    def _thought(self, step: StepTree, position: Position) -> str:
        """Return what the model said before the first call of a turn, if that is short."""
        reply = step.calls.get(position.parent)
        if position.number or not isinstance(reply, ModelCall):
            return ""
        thought = reply.said.partition("Action:")[0].strip()
        return self._masked(thought) if len(thought) <= _THOUGHT else ""

    def _chain_of(self, step: StepTree) -> str:
        """Return the name of the chain that a step is written in."""
        start, above = self.tree.start, step.frame.ancestors
        named = {other.frame: other.begin.step.chain for other in self.tree.steps if other.frame in above}
        inner = next((str(named[frame]) for frame in above if named.get(frame)), None)
        if inner is None:
            return start.chain.name
        return start.chains[inner].name if inner in start.chains else inner

    def _without_hint(self, text: str) -> str:
        return text.replace(self.hint, "").replace(self.hint.strip(), "").strip() if self.hint.strip() else text

    def _masked(self, value: Any) -> Any:
        return masked(value, shared=self.share)


def graph_row(index: Index, record: Teaching, example: Example) -> Row:
    """Return the properties of an example's node."""
    return {
        "id": example.id,
        "teaching": record.id,
        "source": record.source,
        "project": index.graph.project,
        "scope": example.scope,
        "executionId": example.execution_id,
        "chain": example.chain,
        "step": example.step,
        "target": target(example.chain, example.step),
        "taskDescription": example.request[:TASK],
        "answer": example.answer,
        "needs": sorted(example.needs),
        "content": example.model_dump_json(exclude_defaults=True),
        "taskKey": task_key(example.scope, example.shown),
        "requestKey": task_key(example.scope, example.request),
        "answerKey": answer_key(example),
        # A run that named the scope "default" does not share its text with the runs that named none.
        "needsNamedScope": bool(example.execution_id) and example.scope != SHARED,
        "timestamp": iso(record.time),
        "terms": index.terms(example.scope, example.request),
        "embeddingModel": "",
    }


def _output(step: StepTree) -> str:
    return step.end.output.head if step.end and step.end.output else ""


def _match(output: str, returned: str) -> tuple[bool, bool, bool]:
    """Return whether a call has an output, and whether that is all, or a part, of what its function returned."""
    letters, within = _letters(output), _letters(returned)
    return bool(output), letters == within, letters in within


def _letters(text: str) -> str:
    """Return a text's letters and digits in lower case, which quoting, escaping and spacing do not change."""
    return "".join(filter(str.isalnum, re.sub(r"\\+[nrt]", "", text).casefold()))


def _without_template(task: str, step: Step) -> str:
    """Return a task without the fixed text of the step's prompt. The values that were filled in remain."""
    values, rest = [], task
    for fixed in filter(None, map(str.strip, _TEMPLATE_TAG.split(step.prompt or ""))):
        before, found, after = rest.partition(fixed)
        if found and any(map(str.isalpha, fixed)):
            values.append(before)
            rest = after
    return "\n".join(filter(None, map(str.strip, [*values, rest])))
