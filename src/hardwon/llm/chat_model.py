"""Chat Completions for a server that the library has no class for."""

from __future__ import annotations

from dataclasses import replace
from typing import Any, cast

from openai.types.chat import ChatCompletionMessage, ChatCompletionMessageParam
from pydantic_ai.messages import ModelResponse, ThinkingPart
from pydantic_ai.models.openai import OpenAIChatModel

_FIELD = "reasoning_details"


class ChatModel(OpenAIChatModel):
    """Also sends back `reasoning_details`, in which gateways carry the signed reasoning of Claude and Gemini."""

    def _process_thinking(self, message: ChatCompletionMessage) -> list[ThinkingPart] | None:
        if not (blocks := getattr(message, _FIELD, None)):
            return super()._process_thinking(message)
        text = getattr(message, "reasoning", None) or ""
        return [ThinkingPart(text, id=_FIELD, provider_name=self.system, provider_details={_FIELD: blocks})]

    def _map_model_response(self, message: ModelResponse) -> ChatCompletionMessageParam | None:
        signed = next((part for part in message.parts if isinstance(part, ThinkingPart) and part.id == _FIELD), None)
        if signed is None:
            return super()._map_model_response(message)
        rest = replace(message, parts=[part for part in message.parts if part is not signed])
        mapped = super()._map_model_response(rest)
        return mapped and cast(Any, {**mapped, **(signed.provider_details or {})})
