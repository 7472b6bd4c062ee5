"""What a thread's next message takes over from the message before it: its options and its files."""

from __future__ import annotations

from collections.abc import Sequence

from hardwon import limits
from hardwon.core.failures import FailureKind
from hardwon.core.inputs import RunInput
from hardwon.core.messages import FilePart
from hardwon.core.position import RUN_END
from hardwon.core.records import RunEnd, RunStart
from hardwon.errors import UsageError
from hardwon.journal.journal import Journal


async def with_defaults(journal: Journal, given: RunInput, previous: RunStart) -> RunInput:
    """Return a message's input with the previous message's options wherever it has none of its own.

    The result has no chain only if the previous chain was not chosen by name, so that its snapshot must be used again.
    """
    if given.history:
        raise UsageError("The thread already has messages, and only its first can bring a history. Leave it out.")
    choice, old_defaults = previous.choice, previous.chain.inputs
    inputs = await journal.run(previous.execution).value(previous.inputs)
    changes: dict[str, object] = {
        # An input that has its chain's default is left out, so that the chain's default of today applies.
        "inputs": {key: value for key, value in inputs.items() if value is None or value != old_defaults.get(key)}
        | given.inputs,
        "model": given.model or previous.model,
        "protocol": given.protocol or previous.protocol,
        "lessons": given.lessons and previous.lessons,
        "learn": given.learn and previous.learn,
    }
    if choice:
        chain, max_turns = given.chain or choice.name, given.max_turns or choice.max_turns
        changes |= {"chain": chain, "max_turns": max_turns, "budget": given.budget.over(choice.budget)}
    elif given.max_turns and not given.chain:
        raise UsageError(f"The message keeps the steps of {previous.execution}. To change max_turns, give the chain.")
    return given.model_copy(update=changes)


async def earlier_files(journal: Journal, previous: RunStart, own: Sequence[FilePart]) -> dict[FilePart, str]:
    """Return the newest files of a thread's earlier messages, oldest first, each with the run that stores it.

    The files of a message that the model could not take are dropped, or every later message would fail too.
    """
    failure = (await journal.run(previous.execution).need(RUN_END, RunEnd)).failure
    if failure and failure.type in (FailureKind.UNSUPPORTED_FILE, FailureKind.CONTEXT_OVERFLOW):
        return {}
    files = [file for file in previous.files if file not in own][-limits.THREAD_FILES :]
    while files and sum(file.size for file in (*files, *own)) > limits.FILE_BYTES:
        del files[0]
    return {file: previous.file_runs.get(file.blob, previous.execution) for file in files}
