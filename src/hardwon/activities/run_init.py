"""Preparing a new run: from its input alone, from the message before it, or from a run that it retries or forks."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace

from pydantic import JsonValue

from hardwon.activities import families, forks, next_message, snapshot, step_files
from hardwon.activities.snapshot import Snapshot
from hardwon.activities.steps import shape_of
from hardwon.core.chain import Protocol
from hardwon.core.inputs import DEFAULT_CHAIN, AnyInput, ForkInput, RetryInput, RunInput
from hardwon.core.messages import FilePart
from hardwon.core.position import RETRIED, RUN_END, RUN_START, Position
from hardwon.core.records import (
    DEFAULT_SCOPE,
    ChainChoice,
    Derivation,
    Lineage,
    Mark,
    Retried,
    RunEnd,
    RunStart,
    StepBegin,
    Text,
    ToolCall,
)
from hardwon.errors import UsageError
from hardwon.isolation import pool
from hardwon.journal.copying import Copier
from hardwon.journal.failed_items import failed_items, reopen
from hardwon.journal.finalize import DAMAGED
from hardwon.journal.journal import Journal, JournalDamaged, RunJournal
from hardwon.journal.run_tree import RunTree, read_tree
from hardwon.journal.threads import ThreadRecord, previous_message, read_start
from hardwon.settings.loading import Settings
from hardwon.tools.definition import AnyTool
from hardwon.util.concurrency import gather_in_batches


@dataclass(frozen=True)
class RunSetup:
    """The fields of a `RunStart` that come from the run's input or its origin. `RunStart` describes each of them."""

    request: Text
    inputs: Text
    files: list[FilePart]
    scope: str
    names_default: bool | None
    metadata: dict[str, JsonValue]
    lessons: bool
    learn: bool
    protocol: Protocol | None
    model: str | None
    lineage: Lineage
    digest: str = ""
    derived_from: str | None = None
    derivation: Derivation | None = None
    keys: dict[str, str] = field(default_factory=dict)
    previous: str | None = None
    thread: str | None = None
    history: Text | None = None
    choice: ChainChoice | None = None
    file_runs: dict[str, str] = field(default_factory=dict)


@dataclass
class RunInitializer:
    """Checks a run's input (`resolve`), and then writes what the run starts with (`prepare`)."""

    journal: Journal
    settings: Settings
    tools: Mapping[str, AnyTool]

    async def resolve(self, given: AnyInput, previous: RunStart | None = None) -> Snapshot:
        """Return the chains, models and tools that an input names, and write nothing. Raises UsageError.

        `previous` is the start of the last message, if the input is a message to a thread that has one.
        """
        resolved = await self._snapshot(given, previous)
        if isinstance(given, RunInput) and given.files:
            step_files.require_a_reader(resolved, self.tools)
        return resolved

    async def _snapshot(self, given: AnyInput, previous: RunStart | None) -> Snapshot:
        if isinstance(given, ForkInput):
            return (await self._plan_fork(given)).resolved
        if isinstance(given, RetryInput):
            statuses = ("failed", "completed") if given.items else ("failed",)
            return self._snapshot_from(await self._require_ended(given.retry, "retried", *statuses), given.model)
        if given.continues and await read_start(self.journal, given.continues) is None:
            raise UsageError(f"{given.continues} is not in this project's journal, so it cannot be followed up.")
        if previous:
            given = await next_message.with_defaults(self.journal, given, previous)
            if given.chain is None:
                budget = given.budget.over(previous.budget)
                return self._snapshot_from(previous.model_copy(update={"budget": budget}), given.model)
        request = given
        resolved = await pool.run_in_thread(lambda: snapshot.of_input(request, self.settings, self.tools))
        await pool.run_in_thread(lambda: snapshot.check_inputs(resolved.chain, request.inputs, self.tools))
        return resolved

    async def prepare(
        self, given: AnyInput, resolved: Snapshot, run: RunJournal, previous: RunStart | None = None
    ) -> RunSetup:
        """Store the run's request and copy what the run reuses. If the run is refused, erase what was written."""
        try:
            if isinstance(given, RetryInput):
                return await self._retry(given, run)
            if isinstance(given, ForkInput):
                return await self._fork(given, run)
            if previous:
                return await self._next_message(given, previous, resolved, run)
            return await self._new_request(given, resolved, run)
        except (UsageError, JournalDamaged):
            await self.journal.erase(run.execution)
            raise

    async def _new_request(self, given: RunInput, resolved: Snapshot, run: RunJournal) -> RunSetup:
        named_scope = given.scope or self.settings.file.scope
        inputs = snapshot.with_defaults(resolved.chain, given.inputs)
        name = given.chain or DEFAULT_CHAIN
        return RunSetup(
            request=await run.keep(given.request),
            inputs=await run.keep_value(inputs),
            files=list(dict.fromkeys(await gather_in_batches(run.keep_file, given.files))),
            scope=named_scope or DEFAULT_SCOPE,
            names_default=named_scope == DEFAULT_SCOPE,
            metadata=given.metadata,
            lessons=given.lessons,
            learn=given.learn,
            protocol=given.protocol,
            model=given.model,
            lineage=Lineage.first(run.execution),
            digest=given.digest(),
            history=await run.keep_value(given.history) if given.history else None,
            choice=ChainChoice(name=name, max_turns=given.max_turns, budget=given.budget)
            if isinstance(name, str)
            else None,
        )

    async def _next_message(self, given: RunInput, previous: RunStart, resolved: Snapshot, run: RunJournal) -> RunSetup:
        """Return the setup of a thread's next message, which refers to the earlier messages and copies none."""
        lineage = await self._join_family(await self._copier(previous.execution, run), "follow-up")
        whole = await next_message.with_defaults(self.journal, given, previous)
        setup = await self._new_request(whole, resolved, run)
        files = await next_message.earlier_files(self.journal, previous, setup.files)
        return replace(
            setup,
            files=[*files, *setup.files],
            file_runs={file.blob: execution for file, execution in files.items()},
            scope=previous.scope,
            names_default=bool(previous.names_default),
            digest=given.digest(),
            choice=setup.choice if whole.chain else None,
            lineage=lineage,
            derived_from=previous.execution,
            derivation="follow-up",
            previous=previous.execution,
        )

    async def _retry(self, given: RetryInput, run: RunJournal) -> RunSetup:
        copier = await self._copier(given.retry, run)
        origin = copier.tree.start
        if given.items:
            copier = await self._reopen_failed_items(copier, given.items_error)
        await copier.copy_steps(range(len(origin.chain.steps)), self._refresher(given.model))
        setup = await self._same_request(copier, "retry", given.model, await copier.copy_text(origin.inputs))
        # A failed run can be retried only once, because two retries would each make the calls that it had not reached.
        # The claim comes after the copying, so that a retry which is stopped while it copies does not use the claim up.
        retried = await copier.origin.put(RETRIED, Retried(execution=run.execution))
        if retried.superseded:
            raise UsageError(
                f"The thread of {given.retry} has gone on, so it cannot be retried. Send the message again."
            )
        if retried.execution != run.execution:
            raise UsageError(f"{given.retry} was already retried, as {retried.execution}. Resume that run.")
        return replace(setup, digest=origin.digest, keys=origin.keys, thread=origin.thread, choice=origin.choice)

    async def _reopen_failed_items(self, copier: Copier, error: str | None) -> Copier:
        """Return a copier that leaves the failed items to be done again, and with them the steps that follow."""
        origin, tree = copier.origin, copier.tree
        if tree.end and tree.end.status == "completed" and not failed_items(tree, error):
            raise UsageError(f"{origin.execution} completed with no such failed item, so there is nothing to retry.")
        reopened = await reopen(origin, tree, error)
        await families.record_discarded(origin, reopened.discarded, self.tools)
        return replace(copier, tree=reopened.kept, left_failed=reopened.left_failed, last_calls=reopened.last_calls)

    async def _fork(self, given: ForkInput, run: RunJournal) -> RunSetup:
        copier = await self._copier(given.fork, run)
        plan = await self._plan_fork(given)
        await copier.copy_steps(plan.reused_steps)
        if plan.function and plan.step:
            begin = plan.function.begin.model_copy(update={"step": plan.resolved.chain.steps[0]})
            await copier.copy_function(plan.function, begin, self._refresher(given.model), plan.step.frame.number)
        if plan.step and plan.edited_call:
            call = plan.step.calls[plan.edited_call]
            assert isinstance(call, ToolCall)
            await copier.copy_with_result(plan.edited_call, call, given.result or "")
            if shape_of(plan.step.begin.step).is_single_call:
                await copier.copy_beginning(plan.step)
        if plan.step and plan.reused_turns:
            await copier.copy_first_turns(plan.step, plan.reused_turns)
        inputs = snapshot.with_defaults(plan.resolved.chain, await copier.origin.value(copier.tree.start.inputs))
        setup = await self._same_request(copier, "fork", given.model, await run.keep_value(inputs), repeat=given.repeat)
        if setup.previous:  # the fork begins a thread of its own, which keeps the earlier messages from being pruned
            await (await ThreadRecord.named(self.journal, run.execution)).adopt(run.execution)
        return setup

    def _refresher(self, model: str | None) -> Callable[[StepBegin], StepBegin]:
        return lambda begin: snapshot.of_retried_call(begin, model, self.settings, self.tools)

    async def _same_request(
        self, copier: Copier, derivation: Derivation, model: str | None, inputs: Text, *, repeat: bool = False
    ) -> RunSetup:
        """Return the setup of a retry or a fork, which has its origin's request and options."""
        origin = copier.tree.start
        request = await copier.copy_text(origin.request)
        await copier.copy_files(origin.files)
        await copier.copy_events()
        return RunSetup(
            request=request,
            inputs=inputs,
            files=origin.files,
            scope=origin.scope,
            names_default=origin.names_default,
            metadata=origin.metadata,
            lessons=origin.lessons,
            learn=origin.learn,
            protocol=origin.protocol,
            model=model or origin.model,
            lineage=await self._join_family(copier, derivation, repeat=repeat),
            derived_from=copier.origin.execution,
            derivation=derivation,
            previous=await previous_message(self.journal, origin),
            history=origin.history and await copier.copy_text(origin.history),
            file_runs=origin.file_runs,
        )

    async def _join_family(self, copier: Copier, derivation: Derivation, *, repeat: bool = False) -> Lineage:
        """Add the new run to its origin's family, once all is copied. Refuse the run if its copy may be partial."""
        origin, execution = copier.origin, copier.target.execution
        lineage = await families.join_family(origin, copier.tree, execution, derivation, self.tools, repeat=repeat)
        # Erasing a run removes its start first. So if the start is still there, nothing was missing from the copy.
        if await origin.get(RUN_START, RunStart, fresh=True) is None:
            raise UsageError(f"{origin.execution} was erased while it was being copied. Start a new run.")
        return lineage

    async def _plan_fork(self, given: ForkInput) -> forks.ForkPlan:
        await self._require_ended(given.fork, "forked", "completed", "failed", "cancelled")
        return await forks.plan_fork(given, await self._tree(given.fork), self.settings, self.tools)

    def _snapshot_from(self, origin: RunStart, model: str | None) -> Snapshot:
        """Resolve an earlier run's chains against today's settings and tools, with another model if one is given."""
        chain = snapshot.chain_with_model(origin.chain, model)
        chains = {name: snapshot.chain_with_model(other, model) for name, other in origin.chains.items()}
        return snapshot.of_chains(chain, chains, origin.budget, self.settings, self.tools)

    async def _require_ended(self, execution: str, done: str, *statuses: str) -> RunStart:
        """Return the start of a run that ended with one of the statuses. `done` words the error, as in "retried"."""
        run = self.journal.run(execution)
        start = await run.get(RUN_START, RunStart, fresh=True)
        if start is None:
            raise UsageError(f"{execution} is not in this project's journal, so it cannot be {done}. Run it anew.")
        end = await run.get(RUN_END, RunEnd)
        if end is None:
            raise UsageError(f"{execution} has not ended, so it cannot be {done}. Wait for it, or resume or cancel it.")
        if end.failure and end.failure.type == DAMAGED:
            raise UsageError(f"The journal of {execution} is damaged, so it cannot be {done}. Start a new run.")
        if end.status not in statuses:
            hint = " Resume it first." if end.status == "failed" else " Start a new run."
            raise UsageError(f"{execution} is not a {statuses[0]} run, so it cannot be {done}.{hint}")
        return start

    async def _tree(self, execution: str) -> RunTree:
        tree = await read_tree(self.journal.run(execution))
        if tree is None:
            raise UsageError(f"{execution} has just been erased. Start a new run.")
        return tree

    async def _copier(self, execution: str, target: RunJournal) -> Copier:
        """Return a copier from an earlier run, and note in that run that `target` holds a copy, for `forget`."""
        origin, tree = self.journal.run(execution), await self._tree(execution)
        await origin.claim(Position.derived(target.execution), Mark())
        return Copier(origin, target, tree, shape_of)
