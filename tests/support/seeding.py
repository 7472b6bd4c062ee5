"""Old runs in bulk, written straight into the graph and the journal."""

import time
import uuid

from hardwon.core import ids
from hardwon.util.text import iso

_CREATE = """
UNWIND $runs AS run
CREATE (e:chain_execution {id: run.id, project: $project, scope: 'default', status: $status, startTime: run.time,
                           userRequest: 'An old request', terms: 'old request'})
CREATE (:failure_pattern {id: 'failure-' + run.id, executionId: run.id, project: $project, timestamp: run.time,
                          terms: 'old request'})-[:occurred_in]->(e)
FOREACH (index IN [0, 1] |
  CREATE (s:agent_step {id: run.id + '-step-' + index, executionId: run.id, project: $project, output: $text})
  CREATE (s)-[:belongs_to]->(e)
  CREATE (:llm_call {id: s.id + '-t0', executionId: run.id, project: $project})-[:part_of]->(s)
  CREATE (:tool_call {id: s.id + '-t0-c0', executionId: run.id, project: $project})-[:part_of]->(s))
"""
_ENTRIES = ["start", *(f"s{step}.{entry}" for step in range(2) for entry in ("begin", "t0", "t0.c0", "end"))]


def seed(project, count, *, age, status="completed", owner=None):
    """Each run has two steps, four calls, one failure and a journal folder."""
    began = time.time() - age
    runs = [{"id": ids.execution_id(began - n, uuid.uuid4().hex), "time": iso(began - n)} for n in range(count)]
    for offset in range(0, count, 500):
        some = runs[offset : offset + 500]
        project.stack.cypher(_CREATE, runs=some, project=owner or project.name, status=status, text="x" * 200)
    root = project.stack.home / "journal" / (owner or project.name)
    for run in runs:
        (folder := root / "runs" / run["id"]).mkdir(parents=True)
        for name in _ENTRIES:
            (folder / name).write_text("{}")
        if status == "running":
            (root / "open").mkdir(exist_ok=True)
            (root / "open" / run["id"]).touch()
