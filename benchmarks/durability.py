"""The figures in docs/measurements.md, on a scratch local stack with a scripted model.

make bench-durability ARGS="long-run large"
"""

import argparse
import asyncio
import os
import signal
import time
from dataclasses import dataclass
from statistics import median

import hardwon
from hardwon.cli import logs
from hardwon.testing import ScriptedModel, call, error, say
from hardwon.util.secrets import Scrubber
from support import journal_files
from support.project import Project, scratch_project, until
from support.proxy import Proxy
from support.seeding import seed
from support.served import finish, histories, history_bytes, soon

PAGE = """
    @tool(idempotent=True)
    def page(number: int, size: int = 4096) -> str:
        return f"<{number}>".ljust(size, "x")
"""


@dataclass(frozen=True)
class Sizes:
    turns: int = 2000
    capacities: tuple = ((100, 0), (20, 2), (12, 10))
    """Each is a run's turns, and the seconds that a model call takes."""
    old_runs: tuple = (10_000, 100_000)


SMOKE = Sizes(turns=20, capacities=((2, 0),), old_runs=(2,))


def spread(seconds):
    return f"{median(seconds):.1f} s ({min(seconds):.1f} to {max(seconds):.1f})"


def turn_pages(model, turns, delay=0):
    times = []

    def script(request):
        times.append(request.time)
        model.requests.clear()
        return (say("done") if len(times) == turns else call("page", number=len(times))).after(delay)

    model.script(script)
    return times


async def long_run(project, model, client, sizes):
    project.tools(PAGE, '[models.gpt-4o]\ncontext_window = 32000\ncompaction = "drop"')
    project.worker()
    times = turn_pages(model, sizes.turns)
    result = await finish(client, max_turns=sizes.turns)
    lengths = [len(history_bytes(history)) for history in await histories(client, result)]
    part = sizes.turns // 20
    second, last = times[2 * part - 1] - times[part - 1], times[-1] - times[-part - 1]
    print(f"{result.status}, {len(times)} turns in {result.duration_ms / 1000:.0f} s")
    print(
        f"{len(lengths)} histories, the largest {max(lengths) / 1e6:.2f} MB; "
        f"{len(project.nodes('llm_call'))} in the graph"
    )
    print(f"second {part} turns {second:.2f} s, last {part} {last:.2f} s, ratio {last / second:.2f}")


async def count_heartbeats(client, handle):
    """Watch a run until it ends, and count the heartbeats that Temporal records. A history does not hold them."""
    workflow, seen = client.temporal.get_workflow_handle(handle.workflow_id), set()
    while not (described := await workflow.describe()).close_time:
        for pending in described.raw_description.pending_activities:
            if pending.HasField("last_heartbeat_time"):
                seen.add((pending.activity_id, pending.last_heartbeat_time.ToNanoseconds()))
        await asyncio.sleep(0.25)
    return len(seen)


async def capacity(project, model, client, sizes):
    project.tools(PAGE)
    project.worker()
    for turns, delay in sizes.capacities:
        turn_pages(model, turns, delay)
        handle = await client.start("Do the job", max_turns=turns)
        heartbeats, result = await count_heartbeats(client, handle), await handle.result()
        found = await histories(client, result)
        kinds = [event.WhichOneof("attributes") for history in found for event in history.events]
        billed = ("activity_task_scheduled", "timer_started", "workflow_execution_started", "workflow_properties")
        billed += ("upsert_workflow_search",)
        # All the local activities of one workflow task are one action.
        tasks_with_local = {
            (number, marker.workflow_task_completed_event_id)
            for number, history in enumerate(found)
            for marker in (event.marker_recorded_event_attributes for event in history.events)
            if marker.marker_name == "core_local_activity"
        }
        files = [path.stat() for path in (project.journal / result.id).iterdir()]
        nodes = [node for label in ("llm_call", "tool_call") for node in project.nodes(label, executionId=result.id)]
        each = {
            "ms": result.duration_ms,
            "actions": sum(kind.startswith(billed) for kind in kinds) + len(tasks_with_local) + heartbeats,
            "of which heartbeats": heartbeats,
            "events": len(kinds),
            "history bytes": sum(len(history_bytes(history)) for history in found),
            "journal objects": len(journal_files.entries(project.journal / result.id)),
            "journal bytes": sum(file.st_size for file in files),
            "journal bytes on disk": sum(file.st_blocks * 512 for file in files),
            "graph property bytes": sum(len(str(value)) for node in nodes for value in node.values()),
        }
        print(f"a turn, over {turns} with {delay} s model calls:", {k: round(v / turns, 1) for k, v in each.items()})


async def large(project, model, client, sizes):
    project.tools(PAGE)
    project.worker()
    for name, request, size in (("20 MB result", "Read", 20_000_000), ("5 MB request", "r" * 5_000_000, 10)):
        model.script([call("page", number=1, size=size), "done"])
        result = await finish(client, request)
        print(f"{name}: {result.status} in {result.duration_ms / 1000:.1f} s")


async def recovery(project, model, client, sizes):
    resumed, taken_over, worker = [], [], project.worker()
    for _ in range(5):
        model.requests.clear()
        model.script([say("lost").after(60), "done"] * 2)
        run = project.spawn("run", "Ask")
        until(lambda: model.requests)
        run.kill()
        began = time.time()
        project.cli("resume")
        resumed.append(model.requests[1].time - began)

        handle = await client.start("Ask")
        await soon(lambda: len(model.requests) == 3)
        dying, worker = worker, project.worker()
        dying.kill()
        began = time.time()
        await handle.result()
        taken_over.append(model.requests[3].time - began)
    print(f"next request after `resume`: {spread(resumed)}; on another worker: {spread(taken_over)}")


async def cancellation(project, model, client, sizes):
    project.tools("import asyncio\n@tool\nasync def slow() -> str:\n    note('began')\n    await asyncio.sleep(60)")
    project.worker(), project.worker()
    for name, reply, begun in (
        ("model call", say("lost").after(60), lambda: len(model.requests)),
        ("tool call", call("slow"), lambda: len(project.ledger())),
    ):
        seconds = []
        for _ in range(5):
            model.script([reply])
            before, handle = begun(), await client.start("Ask")
            await soon(lambda: begun() > before)  # noqa: B023
            await asyncio.sleep(0.3)  # past the moment for which a local activity waits
            began = time.monotonic()
            await handle.cancel()
            assert (await handle.outcome()).status == "cancelled"
            seconds.append(time.monotonic() - began)
        print(f"from cancelling a {name} to the run's end: at most {max(seconds):.2f} s")


async def temporal_outage(project, model, client, sizes):
    project.tools(
        '@tool\ndef slow(seconds: int) -> str:\n    note(seconds)\n    time.sleep(seconds)\n    return "slept"'
    )

    def script(request):
        kind, seconds = request.messages[1]["content"].split()
        if kind == "model":
            return say("thought").after(int(seconds))
        return request.last if request.results else call("slow", seconds=seconds)

    model.script(script)
    project.worker(), project.worker()
    runs = asyncio.gather(*(finish(client, f"{kind} {seconds}") for kind in ("model", "tool") for seconds in (6, 25)))
    await soon(lambda: len(project.ledger()) == 2 and len(model.requests) == 4)
    os.kill(project.stack.temporal().pid, signal.SIGKILL)
    await asyncio.sleep(10)
    project.stack.start_temporal()
    print(
        [result.answer for result in await runs],
        f"{len(model.requests)} of 6 model calls, {len(project.ledger())} of 2 tool calls",
    )


async def graph_outage(project, model, client, sizes):
    server = project.stack.neo4j()
    proxy = Proxy(server.uri)
    project.env |= {"NEO4J_URI": f"bolt://{proxy.address}", "NEO4J_PASSWORD": server.password}
    model.script(lambda request: "done" if request.results else call("past_runs", query="anything"))
    for state, change in (
        ("up", proxy.restore),
        ("down", proxy.cut),
        ("hung", lambda: (proxy.restore(), proxy.hang())),
    ):
        change()
        seconds = []
        for _ in range(3):
            began = time.monotonic()
            project.cli("run", "Plan anything", "--chain", "plan")
            seconds.append(time.monotonic() - began)
        print(f"`hardwon run` with Neo4j {state}: {spread(seconds)}")
    proxy.restore()
    began = time.monotonic()
    project.worker()
    await soon(lambda: len(project.nodes("chain_execution", status="completed")) == 9)
    print(f"all recorded {time.monotonic() - began:.1f} s after Neo4j and a worker are back")


async def provider_outage(project, model, client, sizes):
    project.worker()
    back = time.time() + 60
    model.script(lambda request: error(503) if request.time < back else "done")
    results = await asyncio.gather(*(finish(client, f"Job {number}") for number in range(100)))
    print(f"{sum(request.time < back for request in model.requests)} requests in the 60 s outage")
    print(f"{sum(r.status == 'completed' for r in results)} of 100 completed, {time.time() - back:.1f} s after it")


async def cleanup(project, model, client, sizes):
    for count in sizes.old_runs:
        project.cli("cleanup")
        await asyncio.to_thread(seed, project, count, age=100 * 86400)
        began = time.monotonic()
        counts = project.json("cleanup")
        took = time.monotonic() - began
        left = project.stack.cypher("MATCH (n {project: $name}) RETURN count(n) AS n", name=project.name)[0]["n"]
        print(f"{took:.0f} s for {counts}; left: {left} nodes, {len(list(project.journal.iterdir()))} journals")


async def measure(benchmark, project, model, sizes):
    os.environ.update(project.env)
    async with await hardwon.connect(project.folder) as client:
        await benchmark(project, model, client, sizes)


def main():
    every = [long_run, capacity, large, recovery, cancellation, temporal_outage, graph_outage, provider_outage, cleanup]
    benchmarks = {benchmark.__name__.replace("_", "-"): benchmark for benchmark in every}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="|".join(benchmarks))
    parser.add_argument("--smoke", action="store_true", help="tiny sizes for long-run, capacity and cleanup")
    given = parser.parse_args()
    logs.set_up(Scrubber(), "plain")
    names = given.names or benchmarks
    with scratch_project("") as scratch:
        for name in names:
            print(f"# {name}", flush=True)
            with ScriptedModel() as model:
                project = Project(scratch.folder / name, scratch.stack, model.url)
                try:
                    asyncio.run(measure(benchmarks[name], project, model, SMOKE if given.smoke else Sizes()))
                finally:
                    project.close()


main()
