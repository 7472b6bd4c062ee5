"""The record of what a run's family has started. A family is a run with its retries, forks and follow-ups.

The record holds the names of tools and digests, and no text of any run. It stays until the family's last run is erased.

<project>/families/<family>/members/<execution>
<project>/families/<family>/started/<digest>          a branch has started a tool that is not idempotent
<project>/families/<family>/unknown-shapes/<digest>   which arguments some calls with an unknown outcome were given
<project>/families/<family>/unknown/<digest>          such a call: by its arguments, required ones and defaults
<project>/families/<family>/forks/<digest>            a fork, a request that was forked, or a call that a fork made
<project>/families/<family>/fork-shapes/<digest>      which required arguments some calls of forks were given
<project>/families/<family>/keys/<digest>             the idempotency key of the first run to make a call
"""

from __future__ import annotations

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Literal

from hardwon.core import ids
from hardwon.core.call_identity import CallIdentity, Values, digest_of, flatten
from hardwon.core.records import CallShape, IdempotencyKey, Lineage, Mark, Started, ToolSpec, UnknownCall
from hardwon.journal.journal import Journal, RunJournal
from hardwon.util.concurrency import gather_in_batches


@dataclass(frozen=True)
class Repeat:
    """How a call matches an earlier call whose outcome is unknown."""

    exact: bool
    """Whether the calls have the same values, defaults aside. If not, they are only alike."""
    same_request: bool
    """Whether the earlier call is an exact match that was made for the same request as this call."""


class Family:
    """A family's record, as one of its runs reads and writes it."""

    def __init__(self, journal: Journal, lineage: Lineage) -> None:
        self.lineage = lineage
        self._members = self._folder(journal, "members")
        self._started = self._folder(journal, "started")
        self._shapes = self._folder(journal, "unknown-shapes")
        self._unknown = self._folder(journal, "unknown")
        self._forks = self._folder(journal, "forks")
        self._fork_shapes = self._folder(journal, "fork-shapes")
        self._keys = self._folder(journal, "keys")

    async def add_member(self, execution: str) -> None:
        await self._members.claim(execution, Mark())

    async def record_fork(self, execution: str) -> None:
        """Mark this run's request as forked, and the fork as recording its calls. Forks of release 0.1 did not."""
        await self._forks.claim(ids.digest("request", self.lineage.request), Mark())
        await self._forks.claim(ids.digest("branch", execution), Mark())

    async def record_fork_call(self, call: CallIdentity, spec: ToolSpec) -> None:
        """In a fork's branch, record the required arguments of a call to a tool that is not idempotent."""
        if self.lineage.is_forked:
            for values in call.required_values(spec.parameters):
                shape = await _record_shape(self._fork_shapes, call, spec, values)
                await self._forks.claim(_name_of(call, values, shape, "any inputs"), Mark())

    async def starts(self) -> list[str]:
        """Return the names of all recorded starts. A fork with `--yes` may repeat those."""
        return sorted(await self._started.names())

    async def record_start(self, tool: str, branch: str | None = None) -> None:
        """Record that a branch, by default this run's branch, starts a tool that is not idempotent."""
        started = Started(tool=tool, branch=branch or self.lineage.branch)
        name = ids.digest(started.branch, tool)
        if await self._started.get(name, Started) is None:
            await self._started.claim(name, started)

    async def started_elsewhere(
        self, tool: str, known: Collection[str] | None = None, call: tuple[CallIdentity, ToolSpec] | None = None
    ) -> bool:
        """Return whether another branch has started a tool.

        If `known` names are given, the start of any tool outside them counts too, as that tool may have been renamed.
        If the `call` is given, a fork's start does not count where it is clear that the fork made only other calls.
        """
        for name in set(await self.starts()) - set(self.lineage.may_repeat):
            started = await self._started.need(name, Started)
            if started.branch == self.lineage.branch:
                continue
            if known is not None and started.tool not in known:
                return True
            if started.tool == tool and not (call and await self._is_unrelated(started.branch, *call)):
                return True
        return False

    async def claim_start(self, call: CallIdentity, spec: ToolSpec, known: Collection[str]) -> bool:
        """Record this branch's start of a call's tool, and return False if the call may repeat another branch's.

        The check is made again after the writes, so of two branches that claim at once, at least one sees the other.
        """
        if await self.started_elsewhere(call.tool, known, (call, spec)):
            return False
        await self.record_fork_call(call, spec)
        await self.record_start(call.tool)
        return not await self.started_elsewhere(call.tool, known, (call, spec))

    async def _is_unrelated(self, fork: str, call: CallIdentity, spec: ToolSpec) -> bool:
        """Return whether the original branch may make a call without asking, although a fork has used the same tool.

        That is so if the call's request was never forked, and no fork made a call with the same required arguments.
        """
        if self.lineage.is_forked:
            return False
        if await self._forks.get(ids.digest("request", self.lineage.request), Mark):
            return False
        if await self._forks.get(ids.digest("branch", fork), Mark) is None:
            return False  # a fork of release 0.1, whose calls are not recorded
        for name in await self._fork_shapes.names():
            shape = await self._fork_shapes.need(name, CallShape)
            if shape.tool != call.tool:
                continue
            if _has_lost_parameters(spec, shape):
                return False
            for values in call.all_values():
                if await self._forks.get(_name_of(call, values, shape, "any inputs"), Mark):
                    return False
        return True

    async def record_unknown(self, call: CallIdentity, spec: ToolSpec) -> None:
        """Note that a call may have had its effect, though it gave no usable result."""
        unknown = UnknownCall(request=self.lineage.request)
        for values in call.required_values(spec.parameters):
            shape = await _record_shape(self._shapes, call, spec, values)
            await self._unknown.claim(_name_of(call, values, shape, "required"), unknown)
            if call.reads_context:
                await self._unknown.claim(_name_of(call, values, shape, "any inputs"), unknown)
        for values in call.given_values():
            name = _name_of(call, values, await _record_shape(self._shapes, call, spec, values), "given")
            for path, default in call.default_values().items():
                await self._unknown.claim(ids.digest(name, path, default), Mark())
            await self._unknown.claim(name, unknown)

    async def find_unknown(self, call: CallIdentity, tools: Mapping[str, ToolSpec]) -> Repeat | None:
        """Return the closest match of a call with an earlier call whose outcome is unknown, if there is one.

        Two calls are alike if they have the same required arguments. For a tool that reads its ToolContext they also
        need the same scope and, within one request, the same inputs. An earlier call to a tool that is no longer in
        `tools` is compared too, as the tool may have been renamed.
        """
        alike = False
        for shape_name in await self._shapes.names():
            shape = await self._shapes.need(shape_name, CallShape)
            if shape.tool != call.tool and shape.tool in tools:
                continue
            if shape.tool == call.tool and _has_lost_parameters(tools[call.tool], shape):
                alike = True  # the calls cannot be compared, so they may be the same
                continue
            for values in call.all_values():
                name = _name_of(call, values, shape, "given")
                earlier = await self._unknown.get(name, UnknownCall)
                if earlier and await self._adds_only_defaults(call, shape, name):
                    return Repeat(exact=True, same_request=earlier.request == self.lineage.request)
                alike = alike or await self._is_alike(call, values, shape)
        return Repeat(exact=False, same_request=False) if alike else None

    async def _adds_only_defaults(self, call: CallIdentity, shape: CallShape, name: str) -> bool:
        """Return whether each value that a call gives beyond the earlier call `name` was a default of that call."""
        for values in call.given_values():
            added = [ids.digest(name, path, values[path]) for path in values.keys() - set(shape.paths)]
            if all([await self._unknown.get(default, Mark) for default in added]):
                return True
        return False

    async def _is_alike(self, call: CallIdentity, values: Values, shape: CallShape) -> bool:
        if await self._unknown.get(_name_of(call, values, shape, "required"), UnknownCall):
            return True
        earlier = await self._unknown.get(_name_of(call, values, shape, "any inputs"), UnknownCall)
        return earlier is not None and earlier.request != self.lineage.request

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

    async def prune(family: str) -> None:
        if stored.isdisjoint(await journal.store.names(f"{folder}/{family}/members")):
            await journal.store.delete_under(f"{folder}/{family}")

    await gather_in_batches(prune, set(families) - stored)


async def _record_shape(folder: RunJournal, call: CallIdentity, spec: ToolSpec, values: Values) -> CallShape:
    """Record which of a call's arguments a later call must be compared on."""
    parameters = sorted(call.sent.keys() & spec.parameters.get("properties", {}).keys())
    shape = CallShape(tool=call.tool, parameters=parameters, paths=sorted(values), reads_context=call.reads_context)
    await folder.claim(ids.digest(shape.tool, shape.parameters, shape.paths, shape.reads_context), shape)
    return shape


def _has_lost_parameters(spec: ToolSpec, shape: CallShape) -> bool:
    """Return whether a deploy has removed a parameter that an earlier call used."""
    return bool(set(shape.parameters) - spec.parameters.get("properties", {}).keys())


def _name_of(
    call: CallIdentity, values: Values, shape: CallShape, match: Literal["given", "required", "any inputs"]
) -> str:
    """Return the name under which the record holds a call's values, for one kind of match."""
    context = call.scope if match == "any inputs" else call.context
    return ids.digest(match, shape.tool, digest_of(values, shape.paths), context if shape.reads_context else "")
