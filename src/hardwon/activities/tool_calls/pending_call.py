"""PendingCall: a tool call that has no result yet, and the ways to record its result."""

from __future__ import annotations

import json
import time
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from hardwon.activities import families
from hardwon.activities.runtime import Runtime
from hardwon.agent import prompts
from hardwon.core.call_identity import CallIdentity
from hardwon.core.files import File
from hardwon.core.position import Position
from hardwon.core.records import CallRequest, Failure, Lesson, Page, RunStart, StepBegin, Text, ToolCall, ToolSpec
from hardwon.journal.family import Family
from hardwon.journal.files import files_for_tools, load
from hardwon.journal.journal import RunJournal
from hardwon.learning.step_lessons import cure_for_failed_call
from hardwon.tools.definition import ToolContext


@dataclass
class PendingCall:
    """A tool call that a model or a tool step asked for, with the run and the step that it belongs to."""

    runtime: Runtime
    run: RunJournal
    family: Family
    start: RunStart
    begin: StepBegin
    position: Position
    request: CallRequest
    is_step: bool
    """Whether the call is a tool step's, so that no model reads its result."""
    asked_by: str | None
    """The run that asked for the call, if the request was copied from another run."""
    began: float = field(default_factory=time.time)
    corrected: Text | None = None
    """The arguments that a person gave the call. `request` then has them too."""
    proposed: CallIdentity | None = None
    """The call as it was before a person corrected it."""

    async def identity(self, validated: dict[str, Any] | None) -> CallIdentity:
        """Return what makes another call the same as this one. `validated` is None if this worker cannot validate."""
        name, tool = self.request.name, self.runtime.tools.get(self.request.name)
        return await families.identify(self.run, self.position, name, self.request.arguments, tool, validated)

    async def tool_context(self, identity: CallIdentity, repeatable: bool) -> ToolContext:
        """Return the ToolContext for a tool that takes one."""
        inputs = json.loads(await self.run.text(await families.trusted_inputs(self.run, self.position)))
        key = families.own_key(self.start, self.asked_by, self.position, identity)
        if repeatable and self.start.derived_from:
            key = await self.family.idempotency_key(self.position.frame, identity, key)
        named = self.start.shares_text(self.begin.scope)
        files = await load(self.run, await files_for_tools(self.run, self.position.frame))
        return ToolContext(
            self.begin.scope, inputs, self.run.execution, key, self.runtime.deps, named, files, self.start.lessons
        )

    async def record(
        self,
        output: str,
        *,
        files: Sequence[File] = (),
        structured: bool = False,
        page: Page | None = None,
        failure: Failure | None = None,
        lesson: Lesson | None = None,
        cure: str = "",
    ) -> ToolCall:
        """Write the call's entry, and return the entry that the journal holds, which may be another worker's."""
        if self.corrected and not self.is_step:
            arguments = await self.run.text(self.corrected)
            output = f"A person changed the arguments of this call to: {arguments}\n\n{output}"
        entry = ToolCall(
            time=self.began,
            ended=time.time(),
            call_id=self.request.id,
            name=self.request.name,
            arguments=await self._stored_arguments(),
            output=await self.run.keep(output),
            files=[await self.run.keep_file(file) for file in files],
            structured=structured,
            page=page,
            failure=failure,
            lesson=lesson,
            cure=cure,
        )
        return await self.run.put(self.position, entry)

    async def record_failure(self, failure: Failure, advice: str) -> ToolCall:
        """Record an error as the call's result. The model reads the error, any known cure, and the advice."""
        failure = self.runtime.scrubbed(failure)
        lesson = await self._known_cure(failure)
        cure = prompts.render("cure", lesson=lesson) if lesson else ""
        between = f"\n\n{cure}\n\n" if cure else "\n"
        output = f"Error ({failure.type}): {failure.message}{between}{advice}".rstrip()
        return await self.record(output, failure=failure, lesson=lesson, cure=cure)

    async def record_unknown(self, identity: CallIdentity, spec: ToolSpec, failure: Failure, advice: str) -> ToolCall:
        """Record a failure after which the call may have had its effect, so that a repeat of it is noticed."""
        await self.note_unknown(identity, spec)
        return await self.record_failure(failure, advice)

    async def note_unknown(self, identity: CallIdentity, spec: ToolSpec) -> None:
        """Note in the run's family that the call may have had its effect, in its own form and as it was proposed."""
        for form in filter(None, (identity, self.proposed)):
            await self.family.record_unknown(form, spec)

    async def _known_cure(self, failure: Failure) -> Lesson | None:
        """Return the lesson that says how an earlier run fixed the same error, if the model should be given it."""
        if self.is_step or not failure.teaches:
            return None
        name, arguments = self.request.name, await self._stored_arguments()
        return await self.runtime.ask_memory(
            self.start, lambda memory: cure_for_failed_call(memory, self.start, self.begin, failure, name, arguments)
        )

    async def _stored_arguments(self) -> Text:
        return await self.run.keep_value(self.request.arguments)
