"""Makes one pass over a batch's rows, and sums up their results."""

from __future__ import annotations

import asyncio
from collections import Counter
from dataclasses import asdict, dataclass
from typing import Any

from temporalio.service import RPCError

from hardwon.batches.output import Output, is_erased, read_result
from hardwon.batches.rows import Rows
from hardwon.client.handle import FINAL_STATUSES
from hardwon.core.evals import EvalPlan, Trial
from hardwon.core.failures import SETUP_FAULTS, FailureKind
from hardwon.core.records import Usage
from hardwon.core.result import Result, Tokens
from hardwon.errors import HardwonError
from hardwon.evals.progress import Watch
from hardwon.evals.runs import Runs, error_type, in_parallel, together
from hardwon.evals.variants import Variant
from hardwon.journal.stores.base import StoreUnavailable
from hardwon.journal.threads import retry_of
from hardwon.util.formatting import count, dollars
from hardwon.util.text import shorten

MOST_SETUP_FAULTS = 250
"""A batch pauses when this many rows in a row have failed on a model's key, credit or name."""

_READ_AT_ONCE = 64
_OUTAGE_WAIT = 1.0


@dataclass(frozen=True)
class BatchSummary:
    """How a batch's rows ended, and what they used, including their failed runs."""

    id: str
    output: str
    rows: int
    completed: int
    failed: int
    errors: dict[str, int]
    """The number of rows that did not complete, by type of failure."""
    usage: Tokens
    cost: float | None

    def to_dict(self) -> dict[str, Any]:
        return asdict(self)


class Pass:
    """One pass over a batch's rows. It runs the new rows, retries the failed ones once, and writes the output."""

    def __init__(self, runs: Runs, plan: EvalPlan, variant: Variant, rows: Rows, output: Output, watch: Watch) -> None:
        self.runs = runs
        self._plan = plan
        self._variant = variant
        self._rows = rows
        self._output = output
        self._watch = watch
        self._report = runs.client.services.report
        self._has_result = bytearray(plan.cases)
        """For each row, whether this pass has its result."""
        self._changed = asyncio.Event()
        self._finished = 0
        self._errors = Counter[str]()
        self._usage = Usage()
        self._setup_faults = 0

    async def run(self, concurrency: int) -> BatchSummary:
        if (erased := await self._read_earlier()) and self._output.has_content():
            copy = self._output.keep_copy()
            self._report(
                f"The journal no longer has {count(erased, 'finished row')}. The earlier output is now {copy}."
            )
        self._show()
        pending = (index for index in range(self._plan.cases) if not self._has_result[index])
        await together(self._write(), in_parallel(self._finish_row, pending, concurrency))
        failed, usage = self._errors.total(), self._usage
        return BatchSummary(
            id=self._plan.id,
            output=self._output.shown,
            rows=self._finished,
            completed=self._finished - failed,
            failed=failed,
            errors=dict(self._errors.most_common()),
            usage=Tokens.of(usage),
            cost=usage.cost,
        )

    async def _read_earlier(self) -> int:
        """Count the rows that earlier passes finished, and return how many of their runs have been erased since."""
        record, journal, erased = self.runs.record, self.runs.client.journal, 0
        recorded = sorted(await record.finished())
        for offset in range(0, len(recorded), _READ_AT_ONCE):
            for index, trial in (await record.trials(recorded[offset : offset + _READ_AT_ONCE])).items():
                self._usage = Usage.sum([self._usage, trial.usage])
                # `hardwon retry` also takes a completed run, if some of its items failed.
                was_retried = await retry_of(journal, trial.execution)
                if trial.error in (None, FailureKind.CANCELLED) and not was_retried:
                    self._count(index, trial)
                    erased += await is_erased(journal, trial)
        return erased

    async def _finish_row(self, index: int) -> None:
        """Get a row's result and record it, waiting through any outage of Temporal or of the journal."""
        while True:
            try:
                earlier = (await self.runs.record.trials([index])).get(index)
                result = await self._result(index, earlier)
                trial = await self._record(index, result, earlier) if result else earlier
                break
            except (RPCError, StoreUnavailable) as error:
                if isinstance(error, RPCError) and error.status in FINAL_STATUSES:
                    raise
                await asyncio.sleep(_OUTAGE_WAIT)
        assert trial
        if result and result.error and result.error.type not in self._errors:
            self._report(f"{self._rows[index].where}: {shorten(result.summary, 500)}")
        self._count(index, trial)
        self._show()
        self._setup_faults = self._setup_faults + 1 if trial.error in SETUP_FAULTS else 0
        if self._setup_faults >= MOST_SETUP_FAULTS:
            raise HardwonError(f"The last {MOST_SETUP_FAULTS} rows failed with {trial.error}.")

    async def _result(self, index: int, earlier: Trial | None) -> Result | None:
        """Run a row, or go on with its run. Return None if its run was erased, as it may have had side effects."""
        runs, id, case = self.runs, self._plan.workflow_id(index), self._rows[index]
        given = self._variant.input_for(case, {"batch": self._plan.id, "row": case.id})
        if (found := await runs.find(id)) is None:
            is_lost = earlier and await is_erased(runs.client.journal, earlier)
            return None if is_lost else await runs.start(given, id)
        result = await runs.outcome(found, id)
        if result.status != "failed" or result.id in runs.failed_here:
            return result
        if await runs.start_of(result.id):
            return await runs.retry(result, id)
        never_began = error_type(result) == FailureKind.BAD_INPUT
        return await runs.start(given, id, reuse_id=True) if never_began else result

    async def _record(self, index: int, result: Result, earlier: Trial | None) -> Trial:
        await self.runs.raise_if_cancelled()
        usage, took = await self.runs.spent(result)
        error = error_type(result)
        trial = Trial(execution=result.id, passed=error is None, error=error, usage=usage, duration_ms=took)
        await (self.runs.record.revise if earlier else self.runs.record.record)(index, trial)
        self._usage = Usage.sum([self._usage, _usage_minus(usage, earlier.usage) if earlier else usage])
        return trial

    async def _write(self) -> None:
        """Write each row's result as soon as the rows before it have theirs."""
        self._output.begin(self._rows.columns)
        journal = self.runs.client.journal
        for index in range(self._plan.cases):
            while not self._has_result[index]:
                self._changed.clear()
                await self._changed.wait()

            async def read(index: int = index) -> dict[str, Any]:
                return await read_result(journal, (await self.runs.record.trials([index]))[index])

            self._output.append(self._rows[index], await journal.retry_outages(read))

    def _count(self, index: int, trial: Trial) -> None:
        self._has_result[index] = True
        self._finished += 1
        self._errors.update(filter(None, [trial.error]))
        self._changed.set()

    def _show(self) -> None:
        cost = "an unknown cost" if self._usage.cost is None else dollars(self._usage.cost)
        self._watch(self._plan.cases, self._finished, f"{self._errors.total():,} failed, {cost} so far")


def _usage_minus(total: Usage, part: Usage) -> Usage:
    """Return what `total` has used apart from `part`."""
    tokens = {name: value - getattr(part, name) for name, value in total.model_dump(exclude={"cost"}).items()}
    return Usage(**tokens, cost=None if total.cost is None or part.cost is None else total.cost - part.cost)
