"""The messages of a conversation, in a form that belongs to no provider and no library.

A part's `id`, `signature` and `details` are the provider's own. hardwon does not read them. It stores them, and sends
them back unchanged to the model that wrote them.
"""

from __future__ import annotations

import json
from collections.abc import Iterable, Mapping, Sequence
from typing import Annotated, Any, Literal, TypeVar

from pydantic import BaseModel, ConfigDict, Field, JsonValue

from hardwon.errors import UsageError

VERSION = 1
"""The version of a stored message."""

Role = Literal["system", "user", "assistant", "tool"]
ChatMessage = dict[str, Any]
"""A message as Chat Completions writes it. It is used to store a step's opening and to show messages."""

BYTES_PER_TOKEN = 3
_MESSAGE_OVERHEAD = 24
"""Bytes that stand for a message's role and separators."""
_CALL_OVERHEAD = 29
_PAGE_BYTES = 5000
"""The text that takes about as many tokens as an image or a page."""


class _Frozen(BaseModel):
    model_config = ConfigDict(frozen=True, defer_build=True)


class TextPart(_Frozen):
    kind: Literal["text"] = "text"
    text: str
    id: str | None = None
    details: dict[str, JsonValue] | None = None


class FilePart(_Frozen):
    """An image or a document. Its bytes are stored apart, under the name `blob`."""

    kind: Literal["file"] = "file"
    name: str
    media_type: str
    size: int
    blob: str
    pages: int = 1

    def described(self) -> dict[str, Any]:
        """Return the file as templates, events and `--json` show it."""
        return self.model_dump(exclude={"kind", "pages"})


class ReasoningPart(_Frozen):
    """A model's reasoning, in the clear or encrypted as its signature."""

    kind: Literal["reasoning"] = "reasoning"
    text: str = ""
    id: str | None = None
    signature: str | None = None
    details: dict[str, JsonValue] | None = None
    masked: tuple[str, ...] = ()
    """Tells a worker which of its secrets to put back, as a signature holds only for the exact text."""


class ToolCallPart(_Frozen):
    kind: Literal["tool-call"] = "tool-call"
    call_id: str
    name: str
    arguments: str = ""
    """As JSON."""
    id: str | None = None
    details: dict[str, JsonValue] | None = None


class ToolResultPart(_Frozen):
    kind: Literal["tool-result"] = "tool-result"
    call_id: str
    name: str
    text: str


Part = Annotated[TextPart | FilePart | ReasoningPart | ToolCallPart | ToolResultPart, Field(discriminator="kind")]
P = TypeVar("P", bound=_Frozen)


class Message(_Frozen):
    """A message with the role `tool` holds one result, and then any files that the tool returned."""

    role: Role
    parts: tuple[Part, ...]
    author: str | None = None
    """The provider and model whose ids, signatures and details the message holds, as `provider:model`."""
    details: dict[str, JsonValue] | None = None

    @staticmethod
    def of(role: Role, text: str, files: Iterable[FilePart] = ()) -> Message:
        return Message(role=role, parts=(TextPart(text=text), *files))

    def parts_of(self, kind: type[P]) -> list[P]:
        return [part for part in self.parts if isinstance(part, kind)]

    @property
    def text(self) -> str:
        return "".join(part.text for part in self.parts if isinstance(part, TextPart | ToolResultPart))

    def followed_by(self, text: str) -> Message:
        """Return a user's or a tool's message with a paragraph added to its text."""
        first, *files = self.parts
        assert isinstance(first, TextPart | ToolResultPart)
        return Message(role=self.role, parts=(first.model_copy(update={"text": f"{first.text}\n\n{text}"}), *files))

    def preceded_by(self, text: str) -> Message:
        """Return a user's message with a paragraph put before its text."""
        return Message.of(self.role, f"{text}\n\n{self.text}", self.parts_of(FilePart))

    def with_files(self, files: Sequence[FilePart]) -> Message:
        """Return a user's message with files attached. Its text names them, as no API sends an image's name."""
        if not files:
            return self
        names = json.dumps([file.name for file in files], ensure_ascii=False)
        return Message(role=self.role, parts=(*self.followed_by(f"Attached files, in order: {names}").parts, *files))

    def stored(self) -> dict[str, Any]:
        parts = [{"kind": part.kind, **part.model_dump(exclude_defaults=True)} for part in self.parts]
        return {"version": VERSION, **self.model_dump(exclude={"parts"}, exclude_none=True), "parts": parts}

    @staticmethod
    def from_stored(stored: Mapping[str, Any]) -> Message:
        if stored["version"] > VERSION:
            raise UsageError("A newer hardwon stored this run's messages. Upgrade hardwon.")
        return Message.model_validate(stored)


def with_provider_data(plain: Message, original: Message) -> Message:
    """Return an assistant's message with the reasoning, ids and order of the reply that it was made from.

    `plain` decides what the text and the calls are, since hardwon may have cut or corrected them.
    """
    calls = iter(plain.parts_of(ToolCallPart))
    is_same_text = original.text.strip() == plain.text
    last_text = next(reversed(original.parts_of(TextPart)), None)
    parts: list[Part] = []
    for part in original.parts:
        if isinstance(part, ToolCallPart):
            if call := next(calls, None):
                parts.append(call.model_copy(update={"id": part.id, "details": part.details}))
        elif not isinstance(part, TextPart) or is_same_text:
            parts.append(part)
        elif part is last_text and plain.text:
            parts.append(part.model_copy(update={"text": plain.text}))
    if last_text is None and plain.text:
        parts.append(TextPart(text=plain.text))
    return original.model_copy(update={"parts": (*parts, *calls)})


def from_chat(messages: Iterable[ChatMessage]) -> list[Message]:
    """Read chat messages that hold text, tool calls and results."""
    names: dict[str, str] = {}
    read = []
    for message in messages:
        parts: list[Part] = []
        if message["role"] == "tool":
            call_id = message["tool_call_id"]
            parts.append(ToolResultPart(call_id=call_id, name=names.get(call_id, ""), text=message["content"]))
        elif message.get("content") is not None:
            parts.append(TextPart(text=message["content"]))
        for call in message.get("tool_calls", ()):
            names[call["id"]] = call["function"]["name"]
            parts.append(ToolCallPart(call_id=call["id"], **call["function"]))
        read.append(Message(role=message["role"], parts=tuple(parts)))
    return read


def to_chat(message: Message) -> ChatMessage:
    """Write a message for people. Reasoning and files, which that form has no place for, get keys of their own."""
    chat: ChatMessage = {"role": message.role}
    for result in message.parts_of(ToolResultPart):
        chat["tool_call_id"] = result.call_id
    calls = message.parts_of(ToolCallPart)
    chat["content"] = message.text or (None if calls else "")
    if calls:
        chat["tool_calls"] = [
            {"id": call.call_id, "type": "function", "function": {"name": call.name, "arguments": call.arguments}}
            for call in calls
        ]
    if reasoning := message.parts_of(ReasoningPart):
        chat["reasoning"] = "\n\n".join(part.text for part in reasoning if part.text) or "(encrypted)"
    return chat | described_files(message.parts_of(FilePart))


def described_files(files: Sequence[FilePart]) -> dict[str, Any]:
    """Return the key `files` for a JSON object that people read, or no key if there are no files."""
    return {"files": [file.described() for file in files]} if files else {}


def size(messages: Sequence[Message]) -> int:
    """Return about how many bytes of text the messages stand for in a prompt."""
    return sum(_MESSAGE_OVERHEAD + sum(map(_part_size, message.parts)) for message in messages)


def estimate_tokens(text_bytes: int) -> int:
    """Return about how many tokens some bytes of text take. The estimate is on the high side for prose."""
    return text_bytes // BYTES_PER_TOKEN


def _part_size(part: Part) -> int:
    if part.kind == "tool-call":
        return _CALL_OVERHEAD + len(part.name) + len(part.arguments.encode())
    if part.kind == "reasoning":
        return max(len(part.text.encode()), len(part.signature or "") // 2)
    return _PAGE_BYTES * part.pages if part.kind == "file" else len(part.text.encode())
