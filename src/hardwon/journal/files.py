"""Finds the files that a run's steps were given and that their tools returned."""

from __future__ import annotations

from collections.abc import Iterable

from hardwon.core.files import File
from hardwon.core.messages import FilePart
from hardwon.core.position import Kind, Position, in_order
from hardwon.core.records import StepBegin, ToolCall
from hardwon.journal.journal import RunJournal
from hardwon.journal.run_tree import read_many

_REFERENCE_BYTES = 1000
"""Roughly the memory that one FilePart takes in the cache."""


async def load(run: RunJournal, files: Iterable[FilePart]) -> list[File]:
    """Return a run's files with their bytes."""
    return [File(data=await run.file_data(file), name=file.name) for file in files]


async def files_for_tools(run: RunJournal, frame: Position) -> list[FilePart]:
    """Return the files that a step's tools can read: those that its `files` names, or else all of its chain's."""
    begin = await run.need(frame.begin, StepBegin)
    if begin.step.files is not None:
        return begin.files
    for above in frame.ancestors:
        outer = await run.need(above.begin, StepBegin)
        if outer.step.shape == "chain":
            return outer.files
    return (await run.start()).files


async def returned_files(run: RunJournal, frame: Position) -> list[FilePart]:
    """Return the files that tools returned in a step that has ended, or in the steps inside it, in order."""

    async def read() -> tuple[list[FilePart], int]:
        calls = in_order(at for at in await run.positions() if at.kind is Kind.TOOL_CALL and frame in at.ancestors)
        entries = (await read_many(run, calls)).values()
        files = [file for entry in entries if isinstance(entry, ToolCall) for file in entry.files]
        return files, len(files) * _REFERENCE_BYTES

    return await run.cached(f"files.{frame}", read)
