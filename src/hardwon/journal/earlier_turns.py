"""Decides what an agent step sees of its thread's earlier messages.

An agent continues the step that had the same names, chain and scope, and sees that step's turns in full. It also sees
the request and the answer of each message that another chain handled. It does not see a message that its own chain
kept from it, such as one that a `when` sent elsewhere. Items, reviews and chains called as tools see nothing.
"""

from __future__ import annotations

from hardwon.core.position import Kind, Position, in_order
from hardwon.core.records import Earlier, ModelCall, Prior, RunStart, StepBegin, StepEnd
from hardwon.journal.conversations import imported_turns, usable_turns
from hardwon.journal.journal import RunJournal
from hardwon.journal.run_tree import read_many
from hardwon.journal.threads import messages_from, read_start

_AgentKey = tuple[str, ...]
"""An agent's scope, followed by the names of the steps from the run's chain down to the agent."""


async def find_earlier_turns(run: RunJournal, start: RunStart, frame: Position, name: str, scope: str) -> Prior:
    """Return the turns that an agent step, which has not begun yet, takes over from earlier messages."""
    if not (start.previous or start.history) or not _is_plain_step(frame):
        return Prior(turns=0)
    key, journal = await _key(run, frame, name, scope), run.journal
    oldest, others = start, list[str]()
    async for message in messages_from(journal, start.previous):
        earlier, oldest = journal.run(message.execution), message
        is_same_chain = message.chain.name == start.chain.name
        if is_same_chain and (found := (await _agents(earlier)).get(key)):
            return await _after_step(earlier, found, others[::-1])
        if scope == start.scope and not (is_same_chain and _has_step(message, start, frame)):
            others.append(message.execution)
    imported = len(await imported_turns(journal.run(oldest.execution))) if scope == start.scope else 0
    link = Earlier(imported=oldest.execution if imported else None, messages=others[::-1])
    return _prior(imported + len(others), link)


async def previous_beginnings(run: RunJournal, link: Earlier | None) -> list[StepBegin]:
    """Return the steps whose lessons an agent may keep: the one that it continues, or the last message's agents."""
    if link and link.execution and not link.messages:
        execution, frames = link.execution, [Position(link.frame)]
    elif link and link.messages:
        execution = link.messages[-1]
        frames = list((await _agents(run.journal.run(execution))).values())
    else:
        return []
    if await read_start(run.journal, execution) is None:
        return []
    return [await run.journal.run(execution).need(frame.begin, StepBegin) for frame in frames]


async def _after_step(run: RunJournal, frame: Position, others: list[str]) -> Prior:
    """Return the turns of an earlier step, followed by one turn for each of the `others` messages."""
    begin, (stored, seen) = await run.need(frame.begin, StepBegin), await usable_turns(run, frame)
    view, model = (begin.earlier.view, begin.earlier.model) if begin.earlier else (None, "")
    if stored > begin.first_stored_turn:
        last = await run.need(frame.model_call(stored - 1), ModelCall)
        view, model = last.view, last.model
    link = Earlier(execution=run.execution, frame=frame, messages=others, view=view, model=model)
    return _prior(seen + len(others), link)


def _prior(turns: int, link: Earlier) -> Prior:
    return Prior(turns=turns, asked_at=turns, earlier=link if turns else None)


def _is_plain_step(frame: Position) -> bool:
    """Return whether a frame is a step or a function's call, and lies within no item, review or called chain."""
    return set(frame.kinds) <= {Kind.STEP, Kind.FUNCTION_CALL}


def _has_step(message: RunStart, start: RunStart, frame: Position) -> bool:
    """Return whether an earlier message's chain had the step that a frame lies under."""
    return start.chain.steps[frame.top_step.number].name in (step.name for step in message.chain.steps)


async def _agents(run: RunJournal) -> dict[_AgentKey, Position]:
    """Return the agent steps that ran in an ended run. Of several with the same key, the last is returned."""

    async def read() -> tuple[dict[_AgentKey, Position], int]:
        begun = [at for at in await run.positions() if at.kind is Kind.BEGIN and _is_plain_step(at.frame)]
        agents = {}
        for position, begin in (await read_many(run, in_order(begun))).items():
            if isinstance(begin, StepBegin) and begin.opening and await run.get(position.frame.end, StepEnd):
                agents[await _key(run, position.frame, begin.step.name, begin.scope)] = position.frame
        return agents, 300 * len(agents)

    return await run.cached("agents", read)


async def _key(run: RunJournal, frame: Position, name: str, scope: str) -> _AgentKey:
    above = [(await run.need(outer.begin, StepBegin)).step.name for outer in reversed(frame.ancestors)]
    return (scope, *above, name)
