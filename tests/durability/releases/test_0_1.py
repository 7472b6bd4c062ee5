"""What release 0.1 stored opens whole, and its unfinished runs finish."""

from support.releases.checks import ReleaseChecks, lessons_among
from support.releases.release import connected

RELEASE = "0.1"


class TestRelease(ReleaseChecks):
    more_entry_kinds = frozenset({"unknown"})
    calls_in_graph = ("paused", "fan-out", "tool-approval")


async def test_rebuild_leaves_out_only_the_lesson_that_the_release_erased(release, restored, finished):
    erased = next(node for node in release.nodes("failure_pattern") if "out of paper" in node["errorMessage"])
    restored.stack.cypher("MATCH (n:failure_pattern {id: $id}) DETACH DELETE n", id=erased["id"])  # as 0.1 did
    async with connected(restored) as client:
        await client.rebuild()
        restored.stack.cypher("MATCH (n:failure_pattern|success_pattern|chain_execution) DETACH DELETE n")
        await client.rebuild()
    missing = lessons_among(release.nodes) - lessons_among(restored.nodes)
    assert missing == {(erased["executionId"], erased["errorType"], erased["timestamp"])}
