"""How well, and how fast, lessons and examples are recalled. docs/learning.md says where the data is from.

make bench-recall DATA=folder ARGS="quality speed examples example-speed"
"""

import argparse
import asyncio
import json
import os
import random
import time
from collections import defaultdict
from pathlib import Path
from statistics import quantiles

import numpy as np
import psutil

import hardwon
from hardwon.cli import logs
from hardwon.core.records import Example
from hardwon.core.teachings import Teaching
from hardwon.learning import examples
from hardwon.util.secrets import Scrubber
from support.project import scratch_project

SEED = """
UNWIND $rows AS row
CREATE (f:failure_pattern {id: row.id, clusterId: 'c' + row.id, project: $project, scope: 'busy', executionId: row.id,
  taskDescription: row.request, errorType: 'ToolError', errorMessage: 'Fault ' + row.id,
  lessons: 'Failed when: ' + row.id, needs: [], teaches: true, timestamp: '2026-01-01T00:00:00.000Z',
  terms: row.terms, embeddingModel: row.model, space: row.space})
CREATE (f)-[:instance_of]->(:failure_cluster {id: f.clusterId, project: $project, given: 0, tested: 0, recurred: 0})
WITH f, row CALL db.create.setNodeVectorProperty(f, 'embedding', row.vector)
"""
SEED_EXAMPLES = """
UNWIND $rows AS row
CREATE (n:example_pattern) SET n = row.fields
WITH n, row CALL db.create.setNodeVectorProperty(n, 'embedding', row.vector)
"""
NAMES = ("quality", "speed", "examples", "example-speed")


def read(path):
    if not path.is_file():
        raise SystemExit(f"{path} is missing. docs/learning.md says how to get it; pass its folder as DATA=.")
    return [json.loads(line) for line in path.read_text().splitlines()]


def clinc(folder):
    rows = read(folder / "clinc150.jsonl")
    return [
        [(r["text"], r["intent"]) for r in rows if r["split"] == split] for split in ("stored", "query", "unrelated")
    ]


def workbench(folder):
    """Half of each template's tasks are stored. CLINC's out-of-scope requests serve as the unrelated ones."""
    groups = defaultdict(list)
    for row in read(folder / "workbench-tasks.jsonl"):
        groups[row["group"]].append((row["query"], str(row["group"])))
    halves = [[task for tasks in groups.values() for task in tasks[side::2]] for side in (0, 1)]
    return [*halves, clinc(folder)[2]]


async def quality(client, folder):
    """Each stored request is a cluster of its own, so recall learns nothing from the labels."""
    for name, (stored, queries, unrelated) in (("CLINC150", clinc(folder)), ("WorkBench", workbench(folder))):
        for request, label in stored:
            await client.memory.add(label, request=request, scope=name)

        async def given(request, scope=name):
            return [lesson.lesson for lesson in (await client.memory.recall(request, scope=scope)).lessons]

        marks = [[lesson == label for lesson in await given(request)] for request, label in queries]
        stray = [bool(await given(request)) for request, _ in unrelated]
        print(
            f"{name}: a right lesson for {sum(map(any, marks)) / len(marks):.1%} of {len(marks)} queries; "
            f"{sum(map(sum, marks)) / sum(map(len, marks)):.1%} of {sum(map(len, marks))} lessons right; "
            f"a lesson for {sum(stray) / len(stray):.1%} of {len(stray)} unrelated requests",
            flush=True,
        )


def wait_for_merges(server, size):
    """Wait until Neo4j is idle. Lucene goes on merging its segments after many writes."""
    while size >= 1000 and server.cpu_percent(5) > 10:
        pass


async def speed(client, folder, sizes):
    """One scope holds distinct requests, each two of CLINC's joined. Another holds 20 single ones."""
    stored, queries, _ = clinc(folder)
    index, dice, count = client.services.open_memory(client.graph).index, random.Random(1), 0
    server = psutil.Process(client.services.stack.neo4j().pid)
    pairs = dice.sample(range(len(stored) ** 2), max(sizes))
    quiet = stored[::5][:20]
    for request, label in quiet:
        await client.memory.add(label, request=request, scope="quiet")

    async def timed(requests, scope):
        seconds, found = [], []
        for request in requests:
            began = time.perf_counter()
            found.append([lesson.id for lesson in (await client.memory.recall(request, scope=scope)).lessons])
            seconds.append(time.perf_counter() - began)
        cuts = quantiles(seconds, n=20)
        return f"p50 {cuts[9] * 1000:.0f} ms, p95 {cuts[18] * 1000:.0f} ms", found

    related = [request for request, label in queries if label in dict(quiet).values()]
    _, alone = await timed(related, "quiet")
    for size in sizes:
        writing = asyncio.create_task(asyncio.sleep(0))
        while count < size:
            rows = []
            for number in pairs[count : count + 1000]:
                request = " and ".join(stored[part][0] for part in divmod(number, len(stored)))
                id, placing = f"failure-{client.project}{number}", await index.embed_request("busy", request)
                rows.append({"id": id, "request": request, "terms": index.terms("busy", request), **placing})
            await writing
            writing = asyncio.create_task(client.graph.connection.run(SEED, rows=rows, project=client.project))
            count += len(rows)
        await writing
        wait_for_merges(server, size)
        await timed([request for request, _ in queries[1::2]], "busy")
        busy, _ = await timed([request for request, _ in queries[::2]], "busy")
        small, found = await timed(related, "quiet")
        same = sum(now == before for now, before in zip(found, alone, strict=True))
        print(
            f"{size:,} failures: {busy}. The scope of 20: {small}; "
            f"{same} of {len(related)} recalls as when alone, {sum(map(bool, found))} with lessons",
            flush=True,
        )


async def example_quality(client, folder):
    """Store Banking77's first 300 `learn` cases, and recall for `dev` and the rest of `learn`. No model is called."""
    rows = read(folder / "banking77.jsonl")
    learn = [row for row in rows if row["split"] == "learn"]
    queries = [row for row in rows if row["split"] == "dev"] + learn[300:]
    labels, dice = sorted({row["label"] for row in learn}), random.Random(1)
    for wrong in (0, 0.2):
        scope = f"{wrong:.0%} wrong"
        answers = [dice.choice(labels) if dice.random() < wrong else row["label"] for row in learn[:300]]
        stored = [{"request": row["text"], "answer": answer} for row, answer in zip(learn, answers, strict=False)]
        await client.memory.teach(stored, scope=scope)
        given = [((await client.memory.recall(row["text"], scope=scope)).examples, row["label"]) for row in queries]
        shares = {
            "given any": [bool(found) for found, _ in given],
            "the right label among them": [label in [one.answer for one in found] for found, label in given],
            "the last has it": [bool(found) and found[-1].answer == label for found, label in given],
        }
        listed = "; ".join(f"{name} {sum(marks) / len(marks):.1%}" for name, marks in shares.items())
        print(f"Banking77, {scope}, {len(queries)} queries: {listed}", flush=True)
    problems = [row["question"] for row in read(folder / "gsm8k.jsonl")]
    for name, unrelated in (("GSM8K", problems), ("CLINC150", [request for request, _ in clinc(folder)[2]])):
        stray = [bool((await client.memory.recall(request, scope=scope)).examples) for request in unrelated]
        print(f"{name}: an example for {sum(stray)} of {len(stray)} unrelated requests", flush=True)


async def example_speed(client, folder, sizes):
    """One step has distinct examples, each two of CLINC's requests joined, with the mean of their two vectors."""
    stored, queries, _ = clinc(folder)
    memory, count = client.services.open_memory(client.graph), 0
    index, server = memory.index, psutil.Process(client.services.stack.neo4j().pid)
    placed = [await index.embed_request("busy", request) for request, _ in stored]
    vectors = np.array([placing["vector"] for placing in placed])
    space = {"embeddingModel": placed[0]["model"], "space": placed[0]["space"]}
    pairs = random.Random(1).sample(range(len(stored) ** 2), max(sizes))
    targets = [examples.target(chain, step) for chain in ("agent", None) for step in ("agent", None)]

    def row(number):
        parts = list(divmod(number, len(stored)))
        request, vector = " and ".join(stored[part][0] for part in parts), vectors[parts].sum(axis=0)
        example = Example(
            id=f"example-{client.project}{number}", scope="busy", request=request, answer=stored[parts[0]][1]
        )
        fields = examples.graph_row(index, Teaching(id=example.id, time=0, scopes=["busy"]), example)
        return {"fields": fields | space, "vector": (vector / np.linalg.norm(vector)).tolist()}

    async def timed(requests):
        seconds, given = [], 0
        for request, _ in requests:
            began = time.perf_counter()
            given += bool(await memory.examples(request, "busy", [], targets, named=True))
            seconds.append(time.perf_counter() - began)
        cuts = quantiles(seconds, n=20)
        return f"p50 {cuts[9] * 1000:.0f} ms, p95 {cuts[18] * 1000:.0f} ms; {given} of {len(requests)} got examples"

    for size in sizes:
        writing = asyncio.create_task(asyncio.sleep(0))
        while count < size:
            rows = await asyncio.to_thread(list, map(row, pairs[count : min(size, count + 1000)]))
            await writing
            writing = asyncio.create_task(client.graph.connection.run(SEED_EXAMPLES, rows=rows))
            count += len(rows)
        await writing
        wait_for_merges(server, size)
        await timed(queries[1::2])
        print(f"{size:,} examples: {await timed(queries[::2])}. Load average {os.getloadavg()[0]:.1f}", flush=True)


async def measure(project, options):
    async with await hardwon.connect(project.folder) as client:
        if "quality" in options.names:
            await quality(client, options.data)
        if "speed" in options.names:
            await speed(client, options.data, options.sizes)
        if "examples" in options.names:
            await example_quality(client, options.data)
        if "example-speed" in options.names:
            await example_speed(client, options.data, options.sizes)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="|".join(NAMES), default=["quality"])
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--sizes", type=int, nargs="+", default=[10_000, 100_000], help="for the two speeds")
    options = parser.parse_args()
    if unknown := set(options.names) - set(NAMES):
        parser.error(f"there is no {unknown.pop()}. Choose from {', '.join(NAMES)}")
    clinc(options.data)
    logs.set_up(Scrubber(), "plain")
    with scratch_project("") as project:
        os.environ.update(project.env)
        asyncio.run(measure(project, options))
