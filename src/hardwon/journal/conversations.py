"""Rebuilds the conversation of an agent step from the journal, with its turns in the earlier messages of a thread.

A step's turns are numbered through the whole thread, but each run stores only its own. `StepBegin.earlier` says where
the turns before those are, and `journal/earlier_turns.py` decides that when the step begins.
"""

from __future__ import annotations

from collections.abc import AsyncIterator, Awaitable, Callable
from dataclasses import replace
from functools import partial

from hardwon import limits
from hardwon.agent import prompts
from hardwon.agent.conversation import Conversation, Exchange
from hardwon.core.failures import FailureKind
from hardwon.core.history import as_turns
from hardwon.core.messages import ChatMessage, Message, to_chat
from hardwon.core.position import RUN_END, Position
from hardwon.core.records import (
    CallRequest,
    ContextWindow,
    Earlier,
    Failure,
    ModelCall,
    RunEnd,
    StepBegin,
    StepEnd,
    Text,
    ToolCall,
    Verdict,
)
from hardwon.journal.journal import RunJournal
from hardwon.journal.sharing import without_others_text
from hardwon.journal.threads import read_start
from hardwon.util.concurrency import gather_in_batches, map_in_batches

NO_ANSWER = "[This message got no answer.]"

_NO_QUESTION = "[The conversation begins.]"
_NOT_MADE = "This call was not made, as the work on the message ended first."
_IN_DOUBT = "The work on the message ended during this call, which may have taken effect."

_Reader = Callable[[], Awaitable[list[Exchange]]]


async def read_conversation(run: RunJournal, frame: Position, turn: int) -> Conversation:
    """Return the conversation before a turn with the bytes of its files, ready to be sent to a model."""
    conversation = await _read_kept_turns(run, frame, turn)
    sources = {file.blob: (run, file) for file in conversation.begin.files}
    for exchange in conversation.exchanges:
        for file in exchange.all_files():
            sources.setdefault(file.blob, (run.journal.run(exchange.execution), file))
    data = await gather_in_batches(lambda source: source[0].file_data(source[1]), sources.values())
    return replace(conversation, file_data=dict(zip(sources, data, strict=True)))


async def messages_sent(run: RunJournal, frame: Position, turn: int) -> list[ChatMessage]:
    """Return the messages of a model call. A reused call has those of the run that made it, or none if that is gone."""
    call = await run.need(frame.model_call(turn), ModelCall)
    if call.reused_from and call.reused_from != (await run.need(frame.begin, StepBegin)).reused_from:
        run = run.journal.run(call.reused_from)
        if await read_start(run.journal, run.execution) is None:
            return []
    conversation = await _conversation_in_view(run, frame, turn, call.view)
    if call.changed_tools:
        begin = prompts.with_changed_tools(conversation.begin, (await run.start(frame)).tools, call.changed_tools)
        conversation = replace(conversation, begin=begin)
    return [to_chat(message) for message in conversation.messages(call.view)]


async def messages_of_attempt(run: RunJournal, frame: Position, turn: int, view: ContextWindow) -> list[ChatMessage]:
    """Return the messages of a model call that has no result, from the view with which an attempt began."""
    return [to_chat(message) for message in (await _conversation_in_view(run, frame, turn, view)).messages(view)]


async def read_turns(run: RunJournal, frame: Position, first: int, stop: int) -> list[Exchange]:
    """Return a step's finished turns from `first` up to `stop`. The turns of erased runs are left out."""
    begin = await run.need(frame.begin, StepBegin)
    readers: list[_Reader] = []
    async for holder, later, link in _links(run, begin):
        if first >= later.asked_at:
            break
        assert begin.earlier
        readers += reversed(_readers(holder, later, link, range(first, stop), begin.earlier))
    earlier = [turn async for turns in map_in_batches(lambda read: read(), readers[::-1]) for turn in turns]
    own = range(max(first, begin.first_stored_turn), stop)
    return [*earlier, *[await _stored_turn(run, frame, turn) for turn in own]]


async def usable_turns(run: RunJournal, frame: Position) -> tuple[int, int]:
    """Return up to which turn a later message sees an ended step's stored turns, and how many turns it sees in all.

    If the step gave no answer, one more turn says so. It takes the place of a model call that failed for good.
    """
    begin, end = await run.need(frame.begin, StepBegin), await run.need(frame.end, StepEnd)
    turns = max(end.turns, begin.asked_at)
    if turns > begin.asked_at:
        last = await run.need(frame.model_call(turns - 1), ModelCall)
        if last.answer and not (await _stored_turn(run, frame, turns - 1)).review:
            return turns, turns
        if not (last.answer or last.calls) and last.feedback is None:
            turns -= 1
    return turns, turns + 1


async def imported_turns(run: RunJournal) -> list[tuple[str, str]]:
    """Return the turns that a run's request brought from another system."""
    start = await read_start(run.journal, run.execution)
    return as_turns(await run.value(start.history)) if start and start.history else []


async def _conversation_in_view(run: RunJournal, frame: Position, turn: int, view: ContextWindow) -> Conversation:
    return replace(await _read_kept_turns(run, frame, turn), summary=await _summary(run, frame, view))


async def _read_kept_turns(run: RunJournal, frame: Position, turn: int) -> Conversation:
    """Return what is left, after earlier compactions, of the conversation before a turn."""
    begin = await run.need(frame.begin, StepBegin)
    view = begin.earlier.view if begin.earlier else None
    if turn > begin.first_stored_turn:
        view = (await run.need(frame.model_call(turn - 1), ModelCall)).view
    exchanges = await read_turns(run, frame, view.first_turn if view else 0, turn)
    return Conversation(begin, await run.text(begin.task), exchanges, await _summary(run, frame, view))


async def _summary(run: RunJournal, frame: Position, view: ContextWindow | None) -> str:
    """Return the summary that a view has in the place of its dropped turns."""
    if view is None or (turn := view.summary_turn) is None:
        return ""
    async for _, later, link in _links(run, await run.need(frame.begin, StepBegin)):
        if turn >= later.asked_at or not link.execution:
            break
        run, frame = run.journal.run(link.execution), Position(link.frame)
    call = await run.get(frame.model_call(turn), ModelCall)
    return await run.text(call.summary) if call and call.summary else ""


async def _links(run: RunJournal, begin: StepBegin | None) -> AsyncIterator[tuple[RunJournal, StepBegin, Earlier]]:
    """Yield a step and then the steps that it continues, newest first, each with its run and its link backwards."""
    while begin and (link := begin.earlier):
        yield run, begin, link
        if not link.execution:
            return
        run = run.journal.run(link.execution)
        begin = await run.get(Position(link.frame).begin, StepBegin)


def _readers(run: RunJournal, begin: StepBegin, link: Earlier, wanted: range, newest: Earlier) -> list[_Reader]:
    """Return functions that read the turns which one link adds, oldest first. `newest` is the reading step's link."""
    journal, first_message = run.journal, begin.asked_at - len(link.messages)
    readers: list[_Reader] = []
    if wanted.start < first_message:
        if link.execution:
            readers.append(partial(_step_turns, journal.run(link.execution), Position(link.frame), wanted, newest))
        elif link.imported:
            readers.append(partial(_imported, run, link.imported, wanted, newest))
    for turn, execution in enumerate(link.messages, first_message):
        if turn in wanted:
            readers.append(partial(_message_turn, journal.run(execution), turn, newest))
    return readers


async def _step_turns(run: RunJournal, frame: Position, wanted: range, newest: Earlier) -> list[Exchange]:
    """Return the turns of an agent step in an earlier message, with its task before the first of them."""
    # The start is read afresh, which shows whether the run was erased and empties the cache if it was redacted.
    if await read_start(run.journal, run.execution) is None:
        return []
    begin, (stored, seen) = await run.need(frame.begin, StepBegin), await usable_turns(run, frame)
    turns = [
        await _stored_turn(run, frame, turn, as_earlier=True)
        for turn in range(max(wanted.start, begin.first_stored_turn), min(wanted.stop, stored))
    ]
    if seen > stored and stored in wanted:
        task = begin.task if stored == begin.asked_at else None
        turns.append(await _plain_turn(run, stored, task, _text(NO_ANSWER), newest))
    return turns


async def _message_turn(run: RunJournal, turn: int, newest: Earlier) -> list[Exchange]:
    """Return a message that another chain handled, as one turn with the request and the run's answer."""
    if (start := await read_start(run.journal, run.execution)) is None:
        return []
    answer = (await run.need(RUN_END, RunEnd)).answer
    return [await _plain_turn(run, turn, start.request, answer if answer and answer.size else _text(NO_ANSWER), newest)]


async def _imported(run: RunJournal, importer: str, wanted: range, newest: Earlier) -> list[Exchange]:
    """Return the turns that came from another system. A retry or a fork of the importing run has its own copy."""
    turns = await imported_turns(run) or await imported_turns(run.journal.run(importer))
    return [
        await _plain_turn(run, turn, _text(asked or _NO_QUESTION), _text(answer or NO_ANSWER), newest)
        for turn, (asked, answer) in enumerate(turns)
        if turn in wanted
    ]


async def _plain_turn(run: RunJournal, turn: int, asked: Text | None, answer: Text, newest: Earlier) -> Exchange:
    """Return a turn that this agent did not make. It keeps what the agent's last real call knew of its model."""
    view = newest.view or ContextWindow(protocol="native", clip=limits.HEAD)
    reply = ModelCall(time=0, ended=0, model=newest.model, view=view.model_copy(update={"notice": ""}), answer=answer)
    return Exchange(turn, reply, [], None, asked, await _blobs(run, asked, answer), execution=run.execution)


async def _stored_turn(run: RunJournal, frame: Position, turn: int, *, as_earlier: bool = False) -> Exchange:
    """Return a turn that is over. Every later turn needs it again, so it is cached with its messages.

    `as_earlier` is for a later message, which sees the step's task as part of the step's first turn.
    """
    begin = await run.need(frame.begin, StepBegin)
    has_task = as_earlier and turn == begin.asked_at

    async def read() -> tuple[Exchange, int]:
        reply = await run.need(frame.model_call(turn), ModelCall)
        results = [await _result(run, frame.tool_call(turn, index), call) for index, call in enumerate(reply.calls)]
        verdict = await run.get(frame.verdict(turn), Verdict) if reply.answer else None
        asked = begin.task if has_task else begin.asked_before.get(turn)
        shown = begin
        if as_earlier:
            start = await run.start()
            shown = without_others_text(begin, start, begin.scope)
            results = [without_others_text(result, start, begin.scope) for result in results]
        exchange = Exchange(
            turn,
            reply,
            results,
            verdict.feedback if verdict else None,
            asked,
            await _blobs(run, reply.answer, reply.long_said, asked),
            Message.from_stored(await run.value(reply.message)) if reply.message else None,
            files=begin.files if has_task else begin.files_before.get(turn, []),
            advice=shown.advice if has_task else "",
            lessons=shown.lessons if has_task else [],
            execution=run.execution,
        )
        texts = [*exchange.blobs.values(), *(entry.model_dump_json() for entry in (reply, *results))]
        return exchange, 2 * (sum(map(len, texts)) + (len(asked.head) if asked else 0))

    return await run.cached(f"exchange.{frame}.{turn}.{as_earlier}", read)


async def _result(run: RunJournal, position: Position, request: CallRequest) -> ToolCall:
    """Return a call's result. The last turn of a step that was stopped may have calls without one."""
    if call := await run.get(position, ToolCall):
        return call
    end = await run.get(position.frame.end, StepEnd)
    if end is None or end.status == "completed" or position.turn < end.turns - 1:
        return await run.need(position, ToolCall)
    began = await run.stored(position.attempt(0)) or await run.stored(position.called_chain.begin)
    failure = Failure(type=FailureKind.CANCELLED, message=_IN_DOUBT if began else _NOT_MADE, teaches=False)
    output = _text(failure.message)
    return ToolCall(
        time=0, ended=0, call_id=request.id, name=request.name, arguments=Text(), output=output, failure=failure
    )


async def _blobs(run: RunJournal, *texts: Text | None) -> dict[str, str]:
    return {text.blob: await run.text(text) for text in texts if text and text.blob}


def _text(text: str) -> Text:
    return Text(head=text, size=len(text))
