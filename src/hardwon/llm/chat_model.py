"""Chat Completions with reasoning that goes back in the fields that it came in."""

from __future__ import annotations

from dataclasses import replace
from typing import Any, cast

from openai.types.chat import ChatCompletionMessage, ChatCompletionMessageParam, ChatCompletionUserMessageParam
from pydantic_ai.messages import ModelResponse, ThinkingPart
from pydantic_ai.models.openai import OpenAIChatModel

_TEXTS = ("reasoning", "reasoning_content")
_DETAILS = "reasoning_details"
"""The field in which gateways carry the signed reasoning of Claude and Gemini."""


class ChatModel(OpenAIChatModel):
    """Sends back every field of a reply's reasoning, even an empty one. The library keeps only one that has text."""

    def _process_thinking(self, message: ChatCompletionMessage) -> list[ThinkingPart] | None:
        fields = message.model_dump(include={*_TEXTS, _DETAILS}, exclude_unset=True)
        parts = [
            ThinkingPart(text, id=name, provider_name=self.system)
            for name in _TEXTS
            if isinstance(text := fields.get(name), str)
        ]
        if blocks := fields.get(_DETAILS):
            parts.append(ThinkingPart("", id=_DETAILS, provider_name=self.system, provider_details={_DETAILS: blocks}))
        return parts or None

    def _map_model_response(self, message: ModelResponse) -> ChatCompletionMessageParam | None:
        rest, fields = self._split(message)
        mapped = super()._map_model_response(rest)
        return mapped and cast(Any, {**mapped, **fields})

    def _map_carried_thinking(self, message: ModelResponse) -> ChatCompletionUserMessageParam | None:
        rest, _ = self._split(message)
        return super()._map_carried_thinking(rest)

    def _split(self, message: ModelResponse) -> tuple[ModelResponse, dict[str, Any]]:
        """Return a reply without the reasoning that goes back in fields, and those fields."""
        # The library knows of a few models that take their reasoning back only within the text, or not at all.
        takes_fields = self.profile.get("openai_chat_send_back_thinking_parts", "auto") in ("auto", "field")
        rest = []
        fields: dict[str, Any] = {}
        for part in message.parts:
            if isinstance(part, ThinkingPart) and part.id == _DETAILS:
                fields |= part.provider_details or {}
            elif isinstance(part, ThinkingPart) and part.id in _TEXTS and takes_fields:
                fields[part.id] = part.content
            else:
                rest.append(part)
        return (message if len(rest) == len(message.parts) else replace(message, parts=rest)), fields
