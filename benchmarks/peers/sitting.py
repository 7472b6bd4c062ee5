"""The order in which contestants take the measures."""

import asyncio
import sys
import time
from contextlib import AsyncExitStack, aclosing, contextmanager

from peers.contestants import Failed, OnTemporal
from peers.measures import Cell, recovery
from peers.model import Batch
from peers.running import complete


class Sitting:
    def __init__(self, entries, sizes, scratch, model):
        self.entries, self.sizes, self.scratch, self.model = entries, sizes, scratch, model
        self.began = time.monotonic()

    async def take(self, measures, rounds=None):
        """Return a cell for each measure and contestant, by their names."""
        table, warm = {}, {}
        async with AsyncExitStack() as stack:
            for entry in self.entries:
                warm[entry.name] = await stack.enter_async_context(self._new(entry))
                await warm[entry.name].start()
                await complete(warm[entry.name], Batch(self.sizes.turns), stall=60)
                self._say(f"{entry.name} is warm")
            for measure in measures:
                entries = [entry for entry in self.entries if entry.durable or not measure.needs_durability]
                cells = table[measure.name] = {entry.name: Cell() for entry in entries}
                order = [entry for round in range(rounds or measure.rounds) for entry in entries[:: (-1) ** round]]
                if measure.trial is recovery:
                    await self._recoveries(measure, order, cells)
                    continue
                for entry in order:
                    if not cells[entry.name].failure:
                        with self._noting(measure, entry, cells[entry.name]):
                            await measure.trial(warm[entry.name], self.sizes, cells[entry.name])
        return table

    async def _recoveries(self, measure, order, cells):
        """The Temporal peers go first, and idle until their timeouts while the others are killed one by one."""

        async def trial(entry, idle):
            async with self._new(entry) as contestant:
                await contestant.start()
                with self._noting(measure, entry, cells[entry.name]):
                    await recovery(contestant, cells[entry.name], idle)
            idle.set()

        async with asyncio.TaskGroup() as group:
            for entry in sorted(order, key=lambda entry: entry.kind is not OnTemporal):
                task = group.create_task(trial(entry, idle := asyncio.Event()))
                await (idle.wait() if entry.kind is OnTemporal else task)

    def _new(self, entry):
        return aclosing(entry.kind(entry.name, self.scratch, self.model))

    @contextmanager
    def _noting(self, measure, entry, cell):
        try:
            yield
        except Failed as error:
            cell.failure, cell.note = error.args[0], " ".join(" ".join(error.args[1:]).split())[:300]
        self._say(f"{measure.name}, {entry.name}: {cell.failure or f'{cell.samples[-1]:.4g} {measure.unit}'}")

    def _say(self, text):
        print(f"{time.monotonic() - self.began:4.0f} s  {text}", file=sys.stderr, flush=True)
