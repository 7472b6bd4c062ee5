"""What a new run starts from: its input alone, or another run that it retries, forks or follows up."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from hardwon.activities import families, snapshot
from hardwon.activities.snapshot import Snapshot
from hardwon.chains import lint
from hardwon.core.chain import Chain
from hardwon.core.inputs import AnyInput, ForkInput, RetryInput, RunInput
from hardwon.core.position import RETRIED, ROOT, RUN_END, RUN_START, Kind, Position
from hardwon.core.records import DEFAULT_SCOPE, Derivation, Lineage, Mark, Retried, RunEnd, RunStart, ToolCall
from hardwon.core.validation import refusal
from hardwon.errors import UsageError, suggest
from hardwon.isolation import pool
from hardwon.journal.copying import Copier
from hardwon.journal.counting import turn_index, turn_number
from hardwon.journal.finalize import DAMAGED
from hardwon.journal.journal import Journal, JournalDamaged, RunJournal
from hardwon.journal.run_tree import StepTree, read_tree
from hardwon.settings.loading import Settings
from hardwon.tools.definition import AnyTool
from hardwon.util.text import shorten

_INHERITED = {"scope", "names_default", "metadata", "lessons", "learn", "protocol", "model"}


@dataclass
class RunInitializer:
    journal: Journal
    settings: Settings
    tools: Mapping[str, AnyTool]

    async def resolve(self, given: AnyInput) -> Snapshot:
        """Find every mistake in an input, and write nothing. Raises UsageError."""
        if isinstance(given, ForkInput):
            return (await self._fork_point(given)).resolved
        if isinstance(given, RetryInput):
            return self._again(await self._ended(given.retry, "retried", "failed"), given.model)
        if given.continues is None:
            resolved = await pool.off_loop(lambda: snapshot.of_input(given, self.settings, self.tools))
            snapshot.with_defaults(resolved.chain, given.inputs)
            return resolved
        began = await self._ended(given.continues, "followed up", "completed")
        if given.scope not in (None, began.scope):
            raise UsageError(f"{began.execution} is not a run of the scope {given.scope!r}. Follow up one that is.")
        if given.chain not in (None, began.chain.name) or given.max_turns:
            raise UsageError(f"A follow-up keeps the steps of {began.execution}. Leave out the chain and max_turns.")
        return self._again(began.model_copy(update={"budget": given.budget.over(began.budget)}), given.model)

    async def prepare(self, given: AnyInput, resolved: Snapshot, run: RunJournal) -> dict[str, Any]:
        """Copy what the run reuses, and return the fields of its start. A copy that is refused is removed."""
        try:
            return await self._prepare(given, resolved, run)
        except (UsageError, JournalDamaged):
            await self.journal.erase(run.execution)
            raise

    async def _prepare(self, given: AnyInput, resolved: Snapshot, run: RunJournal) -> dict[str, Any]:
        if isinstance(given, RunInput):
            return vars(resolved) | await self._request(given, resolved, run)
        copier = await self._copier(given.retry if isinstance(given, RetryInput) else given.fork, run)
        began = copier.tree.start
        fields = vars(resolved) | began.model_dump(include=_INHERITED)
        fields |= {name: await copier.text(getattr(began, name)) for name in ("request", "inputs")}
        fields["model"] = given.model or began.model
        return fields | await (
            self._retry(given, copier) if isinstance(given, RetryInput) else self._fork(given, copier)
        )

    async def _request(self, given: RunInput, resolved: Snapshot, run: RunJournal) -> dict[str, Any]:
        fields = given.model_dump(include=_INHERITED) | {
            "scope": given.scope or self.settings.file.scope or DEFAULT_SCOPE,
            "names_default": (given.scope or self.settings.file.scope) == DEFAULT_SCOPE,
            "digest": given.digest(),
            "lineage": Lineage.first(run.execution),
        }
        inputs = given.inputs
        if given.continues:
            copier = await self._copier(given.continues, run)
            await copier.conversations()
            began = copier.tree.start
            inputs = await copier.origin.value(began.inputs) | inputs
            fields |= {"scope": began.scope, "names_default": bool(began.names_default)}
            fields |= await self._finish_copy(copier, "follow-up")
            fields |= {"protocol": given.protocol or began.protocol, "model": given.model or began.model}
            fields |= {"lessons": given.lessons and began.lessons, "learn": given.learn and began.learn}
        inputs = snapshot.with_defaults(resolved.chain, inputs)
        return fields | {"request": await run.keep(given.request), "inputs": await run.keep_value(inputs)}

    async def _retry(self, given: RetryInput, copier: Copier) -> dict[str, Any]:
        steps = range(len(copier.tree.start.chain.steps))
        await copier.good_work(steps, lambda step: snapshot.with_model(step, given.model))
        fields = await self._finish_copy(copier, "retry")
        # Two retries of one run would each make the calls that it had not reached. The claim comes after the
        # copying, so that a retry which is stopped during that does not use it up.
        heir = await copier.origin.put(RETRIED, Retried(execution=copier.target.execution))
        if heir.execution != copier.target.execution:
            raise UsageError(f"{given.retry} was already retried, as {heir.execution}. Resume that run.")
        return fields | {"digest": copier.tree.start.digest, "keys": copier.tree.start.keys}

    async def _fork(self, given: ForkInput, copier: Copier) -> dict[str, Any]:
        point = await self._fork_point(given)
        await copier.good_work(point.reused)
        if point.step and point.edited:
            call = point.step.calls[point.edited]
            assert isinstance(call, ToolCall)
            await copier.edit_result(point.edited, call, given.result or "")
            if point.step.begin.step.shape == "tool":
                await copier.beginning(point.step)
        if point.step and point.turns:
            await copier.first_turns(point.step, point.turns)
        inputs = snapshot.with_defaults(point.resolved.chain, await copier.origin.value(copier.tree.start.inputs))
        fields = {"inputs": await copier.target.keep_value(inputs)}
        return fields | await self._finish_copy(copier, "fork", repeat=given.repeat)

    async def _finish_copy(self, copier: Copier, derivation: Derivation, *, repeat: bool = False) -> dict[str, Any]:
        """Join the origin's family, and return the fields that link the new run to it. Refuse a partial copy."""
        origin, execution = copier.origin, copier.target.execution
        lineage = await families.join_family(origin, copier.tree, execution, derivation, self.tools, repeat=repeat)
        # Erasing a run removes its start first. While the start is there, nothing was missing from the copy.
        if await origin.get(RUN_START, RunStart, fresh=True) is None:
            raise UsageError(f"{origin.execution} was erased while it was being copied. Start a new run.")
        return {"derived_from": origin.execution, "derivation": derivation, "lineage": lineage}

    async def _fork_point(self, given: ForkInput) -> _ForkPoint:
        began = await self._ended(given.fork, "forked", "completed", "failed", "cancelled")
        tree = await read_tree(self.journal.run(given.fork))
        assert tree
        chain, chains = began.chain, began.chains
        if given.chain is not None:
            model = began.model or next((step.model for step in chain.steps if step.model), None)
            alone = RunInput(request="-", chain=given.chain, model=model)
            other = await pool.off_loop(lambda: snapshot.of_input(alone, self.settings, self.tools))
            chain, chains = other.chain, chains | other.chains
        names = [step.name for step in chain.steps]
        if given.step not in names:
            raise UsageError(f"The chain has no step {given.step!r}. {suggest(given.step, names)}")
        index, earlier = names.index(given.step), chain.earlier()
        redone = {other for other, before in enumerate(earlier) if index in before} | {index}
        same = {n for n, (old, new) in enumerate(zip(began.chain.steps, names, strict=False)) if old.name == new}
        if moved := sorted(earlier[index] - same):
            raise UsageError(f"{given.fork} has no step {names[moved[0]]!r} in that place to reuse. Fork at that step.")
        reused = {other for other in same - redone if earlier[other] <= same}
        chain = await pool.off_loop(lambda: _changed(chain, given, index, redone))
        chains = {name: _with_model(other, given.model) for name, other in chains.items()}
        resolved = snapshot.of_chains(chain, chains, began.budget, self.settings, self.tools)
        step = next((step for step in tree.steps if step.frame == ROOT.step(index) and index in same), None)
        return _ForkPoint(resolved, reused, step, *_cut(step, given))

    def _again(self, began: RunStart, model: str | None) -> Snapshot:
        chains = {name: _with_model(chain, model) for name, chain in began.chains.items()}
        return snapshot.of_chains(_with_model(began.chain, model), chains, began.budget, self.settings, self.tools)

    async def _ended(self, execution: str, done: str, *statuses: str) -> RunStart:
        run = self.journal.run(execution)
        if (began := await run.get(RUN_START, RunStart, fresh=True)) is None:
            raise UsageError(f"{execution} is not in this project's journal, so it cannot be {done}. Run it anew.")
        if (ended := await run.get(RUN_END, RunEnd)) is None:
            raise UsageError(f"{execution} has not ended, so it cannot be {done}. Wait for it, or resume or cancel it.")
        if ended.failure and ended.failure.type == DAMAGED:
            raise UsageError(f"The journal of {execution} is damaged, so it cannot be {done}. Start a new run.")
        if ended.status not in statuses:
            hint = " Resume it first." if ended.status == "failed" else " Start a new run."
            raise UsageError(f"{execution} is not a {statuses[0]} run, so it cannot be {done}.{hint}")
        return began

    async def _copier(self, execution: str, target: RunJournal) -> Copier:
        origin = self.journal.run(execution)
        if (tree := await read_tree(origin)) is None:
            raise UsageError(f"{execution} has just been erased. Start a new run.")
        await origin.claim(Position.derived(target.execution), Mark())
        return Copier(origin, target, tree)


@dataclass(frozen=True)
class _ForkPoint:
    resolved: Snapshot
    reused: set[int]
    step: StepTree | None
    turns: int
    edited: Position | None


def _with_model(chain: Chain, model: str | None) -> Chain:
    return chain.model_copy(update={"steps": [snapshot.with_model(step, model) for step in chain.steps]})


def _changed(chain: Chain, given: ForkInput, index: int, redone: set[int]) -> Chain:
    steps = [snapshot.with_model(step, given.model if n in redone else None) for n, step in enumerate(chain.steps)]
    texts = given.model_dump(include={"prompt", "system"}, exclude_none=True)
    if texts and (steps[index].tool or (steps[index].chain and "system" in texts)):
        raise UsageError(f"Step {given.step} is not an agent, so it has no such prompt. Fork with another chain file.")
    steps[index] = steps[index].model_copy(update=texts)
    chain = chain.model_copy(update={"steps": steps})
    if problems := list(lint.problems(chain, None)):
        raise refusal(problems, lambda location: f"The new {location[-1]}")
    return chain


def _cut(step: StepTree | None, given: ForkInput) -> tuple[int, Position | None]:
    """Return how many of the step's turns are reused, and the call whose result is replaced."""
    handed = step.begin.asked_at if step else 0
    if given.turn is None and given.result is None:
        return handed, None
    shape = step.begin.step.shape if step else None
    turns = step.end.turns - handed if step and step.end and shape == "agent" else int(shape == "tool")
    if step is None or not (given.turn or 1) <= turns:
        had = f"had {turns} turn{'s' * (turns != 1)}, counted from 1" if turns else "had no turns of its own"
        raise UsageError(f"Step {given.step} {had}. `hardwon show {given.fork}` lists them.")
    if given.result is None:
        return turn_index(given.turn or 1, step.begin), None
    made = [
        (at, number, at.number + 1)  # the turn and the call, as --turn and --call count them
        for at in step.calls
        if at.kind is Kind.TOOL_CALL and (number := turn_number(at, step.begin))
    ]
    fitting = [(at, turn) for at, turn, call in made if given.turn in (None, turn) and given.call in (None, call)]
    if len(fitting) != 1:
        named = ", ".join(f"--turn {turn} --call {call}" for _, turn, call in made)
        choices = f"Name one of: {shorten(named, 200)}" if made else "It made none, so leave out --result."
        raise UsageError(f"{len(fitting)} tool calls of step {given.step} fit. {choices}")
    [(edited, turn)] = fitting
    return handed + turn if shape == "agent" else 0, edited
