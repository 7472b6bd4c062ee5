"""The measures. A trial adds samples to a contestant's cell of the table."""

import asyncio
import time
from collections.abc import Callable
from dataclasses import dataclass, field

import psutil

from peers.contestants import Failed
from peers.model import Batch
from peers.running import complete
from support.served import soon

LARGE = 4096
_PATIENCE = 120
"""Seconds that a killed contestant gets to come back."""


@dataclass(frozen=True)
class Sizes:
    turns: int = 20
    far_turn: int = 400
    stretch: int = 10
    runs: int = 50
    turns_each: int = 6
    slow_runs: int = 600
    delay: float = 2
    stored_turn: int = 100


SMOKE = Sizes(turns=3, far_turn=5, stretch=1, runs=3, turns_each=2, slow_runs=3, delay=0.1, stored_turn=3)


@dataclass
class Cell:
    samples: list[float] = field(default_factory=list)
    failure: str = ""
    note: str = ""


def ms_a_turn(requests, first, last):
    """The mean from the request of turn `first` to the one that follows turn `last`."""
    arrived = {request.turn: request.time for request in reversed(requests)}
    return 1000 * (arrived[last + 1] - arrived[first]) / (last + 1 - first)


async def turn(contestant, sizes, cell):
    [requests] = await complete(contestant, Batch(sizes.turns))
    cell.samples.append(ms_a_turn(requests, 1, sizes.turns))


async def long(contestant, sizes, cell):
    """A run takes long, so it gives three samples: a stretch of turns around the far one, and one on each side."""
    middle = sizes.far_turn - (sizes.stretch - 1) // 2
    firsts = [middle - sizes.stretch, middle, middle + sizes.stretch]
    [requests] = await complete(contestant, Batch(firsts[-1] + sizes.stretch - 1, size=LARGE))
    cell.samples += [ms_a_turn(requests, first, first + sizes.stretch - 1) for first in firsts]


async def throughput(contestant, sizes, cell):
    await _many_runs(contestant, Batch(sizes.turns_each, runs=sizes.runs), cell)


async def load(contestant, sizes, cell):
    await _many_runs(contestant, Batch(sizes.turns_each, runs=sizes.slow_runs, delay=sizes.delay), cell)


async def _many_runs(contestant, batch, cell):
    """The clock starts before the runs do, or work done ahead of the first request would be free."""
    before, began, turns = _cpu_seconds(contestant), time.monotonic(), batch.runs * batch.turns
    runs = await complete(contestant, batch, stall=60)
    cell.samples.append(turns / (max(run[-1].time for run in runs) - began))
    used = (f"{name} {1000 * (now - before[name]) / turns:.1f}" for name, now in _cpu_seconds(contestant).items())
    cell.note = f"Milliseconds of CPU for a turn in the last round: {', '.join(used)}"


def _cpu_seconds(contestant):
    found = {}
    for name, pid in contestant.processes().items():
        family = [psutil.Process(pid), *psutil.Process(pid).children(recursive=True)]
        found[name] = sum(sum(process.cpu_times()[:2]) for process in family)
    return found | {"the caller": time.process_time()}


async def stored(contestant, sizes, cell):
    parts = await contestant.stored(complete(contestant, Batch(sizes.stored_turn, size=LARGE)))
    cell.samples.append(sum(part.disk or part.data for part in parts.values()) / 1e6)
    cell.note = ", ".join(
        f"{name} {part.data:,} bytes" + (f" ({part.disk:,} on disk)" if part.disk else "")
        for name, part in parts.items()
    )


async def recovery(contestant, cell, idle):
    """Kill the process in its third model call. `idle` is set once the replacement has started."""
    batch = Batch(4, hold=3)
    [(name, prompt)] = batch.prompts().items()

    async def requests_past(count):
        requests = [request for run in await contestant.model.requests(batch) for request in run]
        return requests[count:]

    doomed = asyncio.create_task(contestant.run(name, prompt))
    await soon(lambda: requests_past(batch.hold - 1))
    doomed.cancel()
    await asyncio.gather(doomed, return_exceptions=True)
    killed = time.monotonic()
    await contestant.kill()
    await contestant.start()
    idle.set()
    [requests] = await complete(contestant, batch, resume=True, stall=_PATIENCE)
    again = next(request for request in requests if request.time > killed)
    if again.turn == 1:
        raise Failed("began again")
    cell.samples.append(again.time - killed)
    if again.turn < batch.hold:
        cell.note = "It repeated a model call that had finished"


@dataclass(frozen=True)
class Measure:
    name: str
    title: str
    """With fields of `Sizes`."""
    unit: str
    trial: Callable
    rounds: int
    target: float
    """For hardwon's median divided by the best among `rivals`."""
    rivals: tuple[str, ...]
    more_is_better: bool = False
    needs_durability: bool = False


_ON_TEMPORAL = ("pydantic-ai", "openai-agents")
# The long run is last, as it leaves gigabytes in the peers' databases.
MEASURES = [
    Measure("turn", "Time for a turn, over {turns} turns", "ms", turn, 15, 0.5, _ON_TEMPORAL),
    Measure("throughput", "Turns a second, {runs} runs at once", "turns/s", throughput, 5, 1.25, _ON_TEMPORAL, True),
    Measure(
        "load", "Turns a second, {slow_runs} runs, {delay:g} s calls", "turns/s", load, 1, 1.25, _ON_TEMPORAL, True
    ),
    Measure(
        "storage",
        "On disk at turn {stored_turn}, 4 KB results",
        "MB",
        stored,
        1,
        1 / 20,
        (*_ON_TEMPORAL, "langgraph"),
        needs_durability=True,
    ),
    Measure("recovery", "Back at work after kill -9", "s", recovery, 3, 1 / 6, _ON_TEMPORAL, needs_durability=True),
    Measure("long", "Time for a turn at turn {far_turn}, 4 KB results", "ms", long, 1, 0.5, ("langgraph",)),
]
