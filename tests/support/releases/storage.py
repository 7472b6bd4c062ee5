"""Saving and restoring a project's files, its graph and Temporal's database, without the product's help."""

import base64
import json
import lzma
import sqlite3
from contextlib import closing
from pathlib import Path

FIXTURES = Path(__file__).parents[2] / "fixtures"

_TEMPORAL = "stack/temporal/data/temporal.db"
_SCRATCH = {"_scratch", "_workers", "__pycache__"}


def write_lines(path, rows):
    lines = (json.dumps(row, ensure_ascii=False, separators=(",", ":")) + "\n" for row in rows)
    path.write_text("".join(lines), encoding="utf-8")


def read_lines(path):
    return [json.loads(line) for line in path.read_bytes().splitlines()]


def dump_files(root, *folders):
    paths = sorted(path.relative_to(root) for folder in folders for path in (root / folder).rglob("*"))
    kept = (path for path in paths if (root / path).is_file() and not _SCRATCH & set(path.parts))
    return [{"path": path.as_posix(), **_content((root / path).read_bytes())} for path in kept]


def _content(data):
    try:
        return {"text": data.decode()}
    except UnicodeDecodeError:
        return {"base64": base64.b64encode(data).decode()}


def restore_files(root, files):
    for file in files:
        path = root / file["path"]
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(file["text"].encode() if "text" in file else base64.b64decode(file["base64"]))


def dump_graph(stack):
    """Return the constraints and indexes, then the nodes, then the edges."""
    queries = (
        "SHOW CONSTRAINTS YIELD createStatement RETURN createStatement AS schema",
        "SHOW INDEXES YIELD createStatement, type, owningConstraint "
        "WHERE type <> 'LOOKUP' AND owningConstraint IS NULL RETURN createStatement AS schema",
        "MATCH (n) RETURN n.id AS node, labels(n) AS labels, properties(n) AS properties ORDER BY labels, node",
        "MATCH (a)-[r]->(b) RETURN type(r) AS edge, a.id AS source, b.id AS target, properties(r) AS properties "
        "ORDER BY edge, source, target",
    )
    return [row for query in queries for row in stack.cypher(query)]


def restore_graph(stack, rows):
    for row in rows:
        if "schema" in row:
            stack.cypher(row["schema"])
    stack.cypher(
        "UNWIND $rows AS row CREATE (n:$(row.labels)) SET n = row.properties "
        "WITH n WHERE n.embedding IS NOT NULL CALL db.create.setNodeVectorProperty(n, 'embedding', n.embedding)",
        rows=[row for row in rows if "node" in row],
    )
    stack.cypher(
        "UNWIND $rows AS row MATCH (a {id: row.source}), (b {id: row.target}) "
        "CREATE (a)-[r:$(row.edge)]->(b) SET r = row.properties",
        rows=[row for row in rows if "edge" in row],
    )
    stack.cypher("CALL db.awaitIndexes(120)")


def dump_temporal(stack, project):
    """Return the compressed database of a stopped Temporal.

    The server's own workflows, task queues and members are left out, as they name the machine. It makes them again.
    """
    with closing(sqlite3.connect(stack.home / _TEMPORAL, isolation_level=None)) as database:
        for (table,) in database.execute("SELECT name FROM sqlite_master WHERE type = 'table'").fetchall():
            columns = {column[1] for column in database.execute(f"PRAGMA table_info({table})")}
            if "workflow_id" in columns:
                database.execute(f"DELETE FROM {table} WHERE workflow_id LIKE 'temporal-sys-%'")
            if "task_queue_id" in columns:
                database.execute(f"DELETE FROM {table} WHERE instr(task_queue_id, ?) = 0", [project.encode()])
        for table in ("history_node", "history_tree"):
            database.execute(f"DELETE FROM {table} WHERE tree_id NOT IN (SELECT run_id FROM executions)")
        database.execute("DELETE FROM cluster_membership")
        database.execute("VACUUM")
    return lzma.compress((stack.home / _TEMPORAL).read_bytes())


def restore_temporal(stack, compressed):
    path = stack.home / _TEMPORAL
    path.parent.mkdir(parents=True)
    path.write_bytes(lzma.decompress(compressed))


def contents(path):
    return lzma.decompress(path.read_bytes()) if path.suffix == ".xz" else path.read_bytes()
