"""Makes a thread's message the answer to the question that the thread's running message waits on."""

from __future__ import annotations

from temporalio.client import Client

from hardwon.core import ids
from hardwon.core.inputs import RunInput
from hardwon.core.position import RUN_END
from hardwon.core.records import RunEnd
from hardwon.errors import UsageError
from hardwon.journal import waits
from hardwon.journal.journal import RunJournal
from hardwon.journal.threads import ThreadRecord
from hardwon.temporal import lookup
from hardwon.temporal.answers import offer_answer


async def answer_question(
    temporal: Client, run: RunJournal, thread: ThreadRecord, given: RunInput, id: str, sent: float | None = None
) -> bool:
    """Give a message to a run as the answer to its question, and return whether the run took it.

    `id` is the message's workflow id, so that a repeat answers no second question. A message that was `sent` before the
    question was asked is not its answer. Raises UsageError if the question is open and the message cannot answer it.
    """
    if await run.get(RUN_END, RunEnd):
        return False
    start = await run.start()
    if not lookup.is_open(await lookup.newest_run(temporal, start.workflow_id, run.execution)):
        return False
    asked = [wait for wait in await waits.waiting(run, at=sent) if wait.kind == "question"]
    is_text = not (given.files or given.history)
    if is_text and await offer_answer(temporal, run, given.request, key=ids.digest(id), sent=sent):
        await thread.note_answer(id, run.execution, given.digest())
        return True
    if asked and asked[0] in await waits.waiting(run):
        need = "that fits its schema" if is_text else "without files or history"
        raise UsageError(
            f"The thread waits for {asked[0].describe(200)}\n"
            f"Send an answer {need}, or stop that run with `hardwon cancel {run.execution}`."
        )
    return False
