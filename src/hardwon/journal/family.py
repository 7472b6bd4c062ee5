"""The record of what a run's family has started. A family is a run with its retries, forks and follow-ups.

The record holds the names of tools and digests, and no text of any run. It stays until the family's last run is erased.

<project>/families/<family>/members/<execution>
<project>/families/<family>/started/<digest>          a branch has started a tool that is not idempotent
<project>/families/<family>/unknown-shapes/<digest>   which arguments some calls with an unknown outcome were given
<project>/families/<family>/unknown/<digest>          one such call
<project>/families/<family>/keys/<digest>             the idempotency key of the first run to make a call
"""

from __future__ import annotations

from collections.abc import Collection, Mapping

from hardwon.core import ids
from hardwon.core.call_identity import CallIdentity, digest_of, flatten
from hardwon.core.records import CallShape, IdempotencyKey, Lineage, Mark, Started, ToolSpec, UnknownCall
from hardwon.journal.journal import Journal, RunJournal


class Family:
    """A family's record, as one of its runs reads and writes it."""

    def __init__(self, journal: Journal, lineage: Lineage) -> None:
        self.lineage = lineage
        self._members = self._folder(journal, "members")
        self._started = self._folder(journal, "started")
        self._shapes = self._folder(journal, "unknown-shapes")
        self._unknown = self._folder(journal, "unknown")
        self._keys = self._folder(journal, "keys")

    async def add_member(self, execution: str) -> None:
        await self._members.claim(execution, Mark())

    async def starts(self) -> list[str]:
        """Return the names of all recorded starts. A fork with `--yes` may repeat those."""
        return sorted(await self._started.names())

    async def record_start(self, tool: str, branch: str | None = None) -> None:
        """Record that a branch, by default this run's branch, starts a tool that is not idempotent."""
        started = Started(tool=tool, branch=branch or self.lineage.branch)
        name = ids.digest(started.branch, tool)
        if await self._started.get(name, Started) is None:
            await self._started.claim(name, started)

    async def started_elsewhere(self, tool: str, known: Collection[str] | None = None) -> bool:
        """Return whether another branch has started a tool.

        If `known` names are given, the start of any tool outside them counts too, as that tool may have been renamed.
        """
        for name in set(await self.starts()) - set(self.lineage.may_repeat):
            started = await self._started.need(name, Started)
            renamed = known is not None and started.tool not in known
            if started.branch != self.lineage.branch and (started.tool == tool or renamed):
                return True
        return False

    async def claim_start(self, tool: str, known: Collection[str]) -> bool:
        """Record this branch's start of a tool, and return False if another branch has started the tool too.

        The check is made again after the write, so of two branches that claim at once, at least one sees the other.
        """
        if await self.started_elsewhere(tool, known):
            return False
        await self.record_start(tool)
        return not await self.started_elsewhere(tool, known)

    async def record_unknown(self, call: CallIdentity, spec: ToolSpec) -> None:
        """Note that a call may have had its effect, though it gave no usable result."""
        parameters = sorted(call.sent.keys() & spec.parameters.get("properties", {}).keys())
        for values in call.given_values():
            shape = CallShape(
                tool=call.tool, parameters=parameters, paths=sorted(values), reads_context=call.reads_context
            )
            await self._shapes.claim(ids.digest(shape.tool, shape.parameters, shape.paths, shape.reads_context), shape)
            await self._unknown.claim(_name_of(call, values, shape), UnknownCall(request=self.lineage.request))

    async def find_unknown(self, call: CallIdentity, tools: Mapping[str, ToolSpec]) -> UnknownCall | None:
        """Return the earlier call with an unknown outcome that this call repeats, if there is one.

        A call repeats an earlier call if it has every value that the earlier call was given. An earlier call to a tool
        that is no longer in `tools` is compared too, as the tool may have been renamed.
        """
        for name in await self._shapes.names():
            shape = await self._shapes.need(name, CallShape)
            if shape.tool != call.tool and shape.tool in tools:
                continue
            renamed = set(shape.parameters) - tools[call.tool].parameters.get("properties", {}).keys()
            if shape.tool == call.tool and renamed:
                return (
                    UnknownCall()
                )  # the tool has lost a parameter, so the calls cannot be compared and may be the same
            for values in call.all_values():
                if found := await self._unknown.get(_name_of(call, values, shape), UnknownCall):
                    return found
        return None

    async def idempotency_key(self, frame: str, call: CallIdentity, own_key: str) -> str:
        """Return the key with which another branch made this call for the same request, or else the call's own."""
        values = flatten(call.sent)
        name = ids.digest(self.lineage.request, frame, call.tool, digest_of(values, values))
        first = await self._keys.get(name, IdempotencyKey)
        first = first or await self._keys.put(name, IdempotencyKey(key=own_key, branch=self.lineage.branch))
        return own_key if first.branch == self.lineage.branch else first.key

    def _folder(self, journal: Journal, name: str) -> RunJournal:
        return RunJournal(journal, f"{journal.project}/families/{self.lineage.family}/{name}", self.lineage.family)


async def prune_families(journal: Journal) -> None:
    """Delete the records of families whose runs are all erased."""
    folder = f"{journal.project}/families"
    # Families are listed before runs. Otherwise a new family could seem to have no stored run.
    families = await journal.store.names(folder)
    stored = set(await journal.executions()) if families else set()
    for family in set(families) - stored:
        if stored.isdisjoint(await journal.store.names(f"{folder}/{family}/members")):
            await journal.store.delete_under(f"{folder}/{family}")


def _name_of(call: CallIdentity, values: Mapping[str, str], shape: CallShape) -> str:
    """Return the name under which the record holds an unknown call of this shape with these values."""
    return ids.digest(shape.tool, digest_of(values, shape.paths), call.context if shape.reads_context else "")
