"""The features. Each prepares an input of a size, times one use through an interface, and checks the outcome."""

import asyncio
import json
import random
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import hardwon
from hardwon.util.concurrency import map_in_batches
from support.files import PNG
from wide.bench import unique


def cases(size):
    return [{"request": f"Where is parcel {number}, which I ordered?", "answer": "done"} for number in range(size)]


def write_cases(bench, size):
    return bench.project.write(f"{unique()}.jsonl", "\n".join(map(json.dumps, cases(size))))


async def many_runs(bench, size):
    scope = unique()
    ids = [id async for id in map_in_batches(lambda n: bench.run("sdk", f"Order {n}", scope=scope), range(size))]
    return scope, ids


async def long_run(bench, turns):
    return await bench.run("sdk", f"{turns - 1} orders left", max_turns=turns)


async def long_thread(bench, size):
    thread = unique()
    return thread, [await bench.run("sdk", f"Message {number}", thread=thread) for number in range(size)]


async def yaml_chain(bench, interface, size):
    steps = [{"name": f"s{n}", "prompt": f"Do part {n} of {{{{ request }}}}"} for n in range(size)]
    bench.project.write(f"chains/steps-{size}.yaml", json.dumps({"steps": steps}))
    with bench.timed(size):
        await bench.run(interface, "the job", chain=f"steps-{size}")


async def python_chain(bench, interface, size):
    with bench.timed((size + 1) // 2):
        await bench.run(interface, "Check the orders", chain="function", inputs={"calls": size})


async def turns(provider, bench, interface, size):
    with bench.timed(size):
        await bench.run(interface, f"{size - 1} orders left", model=provider, max_turns=size)


async def files(bench, interface, size):
    paths = [bench.project.folder / f"scan-{number}.png" for number in range(size)]
    for number, path in enumerate(paths):
        path.write_bytes(PNG + random.Random(number).randbytes(200_000))
    with bench.timed(1):
        await bench.run(interface, "Read the scans", files=paths)
    assert len(bench.model.requests[0].files) == size


async def fan_out(bench, interface, size):
    with bench.timed(size):
        await bench.run(interface, "Check each order", chain="fan-out", inputs={"orders": list(range(size))})


async def next_message(bench, interface, size):
    thread, ids = await bench.once(long_thread, size)
    with bench.timed(1):
        ids.append(await bench.run(interface, "And one more thing", thread=thread))
    assert "Message 0" in bench.model.requests[0].text


async def read_thread(bench, interface, size):
    thread, ids = await bench.once(long_thread, size)
    dashboard = interface == "dashboard" and bench.dashboard
    with bench.timed():
        if dashboard:
            shown = dashboard.whole(f"/runs/{ids[-1]}/thread?last={2 * len(ids)}")
        else:
            shown = str(await bench.client.thread(thread).messages())
    assert all(f"Message {number}" in shown for number in range(size))


async def teach(bench, interface, size):
    path, rows = write_cases(bench, size), cases(size)
    with bench.timed():
        if interface == "cli":
            taught = (await bench.cli("teach", "--from", path, "--scope", unique()))["examples"]
        else:
            taught = (await bench.client.memory.teach(rows, scope=unique())).examples
    assert len(taught) == size


async def with_examples(bench, interface, size):
    await bench.client.memory.teach(cases(size), scope=(scope := unique()))
    with bench.timed(1):
        await bench.run(interface, "Where is parcel 0, which I have ordered?", scope=scope)
    assert bench.model.requests[0].text.count("Where is parcel") > 1


async def evaluate(bench, interface, size):
    path = write_cases(bench, size)
    with bench.timed(size):
        if interface == "cli":
            passed = (await bench.cli("eval", path))["variants"][0]["passed"]
        else:
            passed = (await asyncio.to_thread(hardwon.evaluate, path)).variants[0].passed
    assert passed == size


async def list_runs(bench, interface, size):
    scope, ids = await bench.once(many_runs, size)
    dashboard = interface == "dashboard" and bench.dashboard
    with bench.timed():
        if dashboard:
            shown = dashboard.whole(f"/?scope={scope}")
        elif interface == "cli":
            shown = str(await bench.cli("list", "--scope", scope))
        else:
            shown = str(await bench.client.list(scope=scope))
    assert all(id in shown for id in ids)


async def show(bench, interface, size):
    id = await bench.once(long_run, size)
    dashboard = interface == "dashboard" and bench.dashboard
    with bench.timed():
        shown = dashboard.whole(f"/runs/{id}") if dashboard else str(await bench.cli("show", id))
    assert f"{size - 1} orders left" in shown


async def fork(bench, interface, size):
    """Fork a run at its last turn, so that all the others are copied."""
    id = await bench.once(long_run, size)
    dashboard = interface == "dashboard" and bench.dashboard
    with bench.timed(1):
        if dashboard:
            forked = dashboard.post(f"/runs/{id}/fork", step="agent", turn=size).rpartition("/")[2]
            await (await bench.client.get(forked)).result()
        elif interface == "cli":
            await bench.cli("fork", id, "--step", "agent", "--turn", size)
        elif interface == "temporal":
            await bench.workflow({"fork": id, "step": "agent", "turn": size})
        else:
            await (await bench.client.fork(id, "agent", turn=size)).result()


async def forget(bench, interface, size):
    scope, _ = await many_runs(bench, size)
    with bench.timed():
        erased = await bench.cli("forget", "--scope", scope)
    assert erased["journals"] == size


@dataclass(frozen=True)
class Feature:
    name: str
    trial: Callable
    size: int
    unit: str
    interfaces: tuple[str, ...]
    on_s3: tuple[str, ...] = ()
    """The interfaces through which it is also timed with the journal in S3."""


STARTERS = ("cli", "sdk", "temporal")
# `forget` reads the start of every run in the project, so it comes before the others have added theirs.
FEATURES = [
    Feature("forget", forget, 4, "runs", ("cli",), ("cli",)),
    Feature("yaml-chain", yaml_chain, 2, "steps", STARTERS, ("sdk",)),
    Feature("python-chain", python_chain, 3, "calls", STARTERS, ("sdk",)),
    Feature("chat-completions", partial(turns, "none"), 3, "turns", STARTERS, ("sdk",)),
    Feature("responses", partial(turns, "openai"), 3, "turns", ("sdk",)),
    Feature("messages", partial(turns, "anthropic"), 3, "turns", ("sdk",)),
    Feature("files", files, 2, "files", ("cli", "sdk"), ("sdk",)),
    Feature("fan-out", fan_out, 8, "items", STARTERS, ("sdk",)),
    Feature("read-thread", read_thread, 4, "messages", ("sdk", "dashboard"), ("sdk", "dashboard")),
    Feature("next-message", next_message, 4, "messages", STARTERS, ("sdk",)),
    Feature("teach", teach, 30, "examples", ("cli", "sdk"), ("sdk",)),
    Feature("run-with-examples", with_examples, 30, "examples", ("sdk",)),
    Feature("eval", evaluate, 4, "cases", ("cli", "sdk"), ("sdk",)),
    Feature("list", list_runs, 5, "runs", ("cli", "sdk", "dashboard"), ("sdk", "dashboard")),
    Feature("show", show, 10, "turns", ("cli", "dashboard"), ("cli", "dashboard")),
    Feature("fork", fork, 10, "turns", (*STARTERS, "dashboard"), ("sdk",)),
]
