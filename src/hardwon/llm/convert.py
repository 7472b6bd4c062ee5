"""Converts between hardwon's messages and pydantic-ai's."""

from __future__ import annotations

import hashlib
import re
from collections.abc import Mapping, Sequence
from typing import Any, cast

from pydantic_ai import messages as ai
from pydantic_ai.models import Model
from pydantic_core import to_jsonable_python

from hardwon.core.messages import FilePart, Message, Part, ReasoningPart, TextPart, ToolCallPart, ToolResultPart
from hardwon.util.secrets import Scrubber

_PLAIN_ID = re.compile(r"[A-Za-z0-9_-]+")
_KEPT_DETAILS = ("input_transformations",)
"""The provider's details that are stored with a reply.

Once Anthropic has dropped reasoning that no longer fits its conversation, later requests must ask for the same.
"""
_UNUSED_DETAILS = ("logprobs", "citations", "annotations")


class Converter:
    """Converts the messages of one model. Secrets in its reasoning are masked for storage and restored for sending."""

    def __init__(self, model: Model, author: str, scrub: Scrubber, *, takes_any_id: bool) -> None:
        self._model = model
        self._author = author
        self._scrub = scrub
        self._takes_any_id = takes_any_id and not model.profile.get("tool_call_id_length")

    def to_library(self, messages: Sequence[Message], files: Mapping[str, bytes]) -> list[ai.ModelMessage]:
        converted: list[ai.ModelMessage] = []
        call_ids = _CallIds(self._model.profile.get("tool_call_id_length"), keep_all=self._takes_any_id)
        for message in messages:
            if message.role == "assistant":
                converted.append(self._response(message, call_ids))
                continue
            part = _request_part(message, files, call_ids)
            if converted and isinstance(last := converted[-1], ai.ModelRequest):
                last.parts = [*last.parts, part]
            else:
                converted.append(ai.ModelRequest([part]))
        return converted

    def from_library(self, response: ai.ModelResponse) -> Message:
        parts: list[Part] = []
        for part in response.parts:
            if isinstance(part, ai.TextPart):
                parts.append(TextPart.model_construct(text=part.content, id=part.id, details=_details(part)))
            elif isinstance(part, ai.ThinkingPart):
                fields, masked = self._scrub.mask([part.content, part.signature, _details(part)])
                text, signature, details = fields
                parts.append(ReasoningPart(text=text, id=part.id, signature=signature, details=details, masked=masked))
            elif isinstance(part, ai.ToolCallPart):
                arguments = part.args if isinstance(part.args, str) else part.args_as_json_str()
                parts.append(
                    ToolCallPart.model_construct(
                        call_id=part.tool_call_id,
                        name=part.tool_name,
                        arguments=arguments,
                        id=part.id,
                        details=_details(part),
                    )
                )
        kept = {key: value for key, value in (response.provider_details or {}).items() if key in _KEPT_DETAILS}
        return Message.model_construct(role="assistant", parts=tuple(parts), author=self._author, details=kept or None)

    def _response(self, message: Message, call_ids: _CallIds) -> ai.ModelResponse:
        provider = self._model.system if message.author else None
        parts: list[ai.ModelResponsePart] = []
        for part in message.parts:
            if part.kind == "tool-call":
                call_id = call_ids.of_call(part.call_id)
                own: dict[str, Any] = {"id": part.id, "provider_name": provider, "provider_details": part.details}
                parts.append(_ExactToolCall(part.name, part.arguments, call_id, **own))
            elif part.kind == "text":
                parts.append(ai.TextPart(part.text, id=part.id, provider_name=provider, provider_details=part.details))
            elif part.kind == "reasoning":
                text, signature, details = self._scrub.unmask([part.text, part.signature, part.details], part.masked)
                own = {"id": part.id, "provider_name": provider, "provider_details": details}
                parts.append(ai.ThinkingPart(text, signature=signature, **own))
        return ai.ModelResponse(
            parts,
            provider_name=provider,
            model_name=self._model.model_name if provider else None,
            provider_details=message.details,
        )


class _ExactToolCall(ai.ToolCallPart):
    """A call whose arguments are sent as they are. The library would write their JSON anew, with other spacing."""

    def args_as_json_str(self) -> str:
        return str(self.args)


class _CallIds:
    """Replaces the ids that another provider gave its calls, where this one would refuse them."""

    def __init__(self, length: int | None, *, keep_all: bool) -> None:
        self._length = length
        self._keep_all = keep_all
        self._latest: dict[str, str] = {}
        self._count = 0

    def of_call(self, call_id: str) -> str:
        self._count += 1
        if self._keep_all or (self._fits(call_id) and call_id not in self._latest):
            self._latest[call_id] = call_id
        else:
            digest = hashlib.sha256(f"{self._count} {call_id}".encode()).hexdigest()
            self._latest[call_id] = digest[: self._length or 24]
        return self._latest[call_id]

    def of_result(self, call_id: str) -> str:
        return self._latest.get(call_id, call_id)

    def _fits(self, call_id: str) -> bool:
        if self._length:
            return len(call_id) == self._length and call_id.isalnum()
        return bool(_PLAIN_ID.fullmatch(call_id))


def _request_part(message: Message, files: Mapping[str, bytes], call_ids: _CallIds) -> ai.ModelRequestPart:
    first, *rest = message.parts
    assert isinstance(first, TextPart | ToolResultPart)
    if message.role == "system":
        return ai.SystemPromptPart(first.text)
    attached = [_file(part, files) for part in rest if isinstance(part, FilePart)]
    content: str | list[str | ai.BinaryContent] = [first.text, *attached] if attached else first.text
    if isinstance(first, ToolResultPart):
        return ai.ToolReturnPart(first.name, content, call_ids.of_result(first.call_id))
    return ai.UserPromptPart(content)


def _file(part: FilePart, files: Mapping[str, bytes]) -> ai.BinaryContent:
    return ai.BinaryContent(files[part.blob], media_type=part.media_type, identifier=part.name)


def _details(part: ai.TextPart | ai.ThinkingPart | ai.ToolCallPart) -> dict[str, Any] | None:
    needed = {key: value for key, value in (part.provider_details or {}).items() if key not in _UNUSED_DETAILS}
    return cast(dict[str, Any], to_jsonable_python(needed)) or None
