"""The chat completions format. The OpenAI client does not validate replies, so this does."""

from __future__ import annotations

import json
from typing import Annotated, Any

from pydantic import BaseModel, ConfigDict, Field

from hardwon.core.records import ToolSpec, Usage
from hardwon.core.replies import RawCall, Reply

_Count = Annotated[int, Field(ge=0, lt=2**40)]


class _Loose(BaseModel):
    model_config = ConfigDict(coerce_numbers_to_str=True, defer_build=True)


class _Function(_Loose):
    name: str | None = None
    arguments: Any = None


class _Call(_Loose):
    id: str | None = None
    function: _Function = _Function.model_construct()


class _Part(_Loose):
    type: str = "text"
    text: str = ""


class _Message(_Loose):
    content: str | list[_Part] | None = None
    refusal: str | None = None
    tool_calls: list[_Call] | None = None


class _Choice(_Loose):
    message: _Message
    finish_reason: str | None = None


class _Usage(_Loose):
    prompt_tokens: _Count | None = None
    completion_tokens: _Count | None = None


class _Completion(_Loose):
    choices: Annotated[list[_Choice], Field(min_length=1)]
    usage: _Usage | None = None
    model: str | None = None


def read_reply(body: Any) -> Reply:
    """Raise ValueError if the body is not a whole completion."""
    completion = _Completion.model_validate(body)
    choice, usage = completion.choices[0], completion.usage or _Usage()
    if choice.finish_reason in ("error", "abort"):
        raise ValueError(f"generation ended with {choice.finish_reason!r}")
    content = choice.message.content or ""
    return Reply(
        content=content if isinstance(content, str) else "".join(p.text for p in content if p.type == "text"),
        calls=[_raw(call) for call in choice.message.tool_calls or ()],
        model=completion.model,
        refusal=choice.message.refusal,
        finish_reason="length" if choice.finish_reason in ("max_tokens", "model_length") else choice.finish_reason,
        usage=Usage(input_tokens=usage.prompt_tokens or 0, output_tokens=usage.completion_tokens or 0),
    )


def tool_schema(tool: ToolSpec) -> dict[str, Any]:
    examples = "".join(f"\nExample input: {json.dumps(example, ensure_ascii=False)}" for example in tool.examples)
    function = {"name": tool.name, "description": tool.description + examples, "parameters": tool.parameters}
    return {"type": "function", "function": function}


def _raw(call: _Call) -> RawCall:
    arguments = call.function.arguments
    return RawCall(
        call.id or "",
        call.function.name or "",
        arguments if isinstance(arguments, str) else json.dumps(arguments),
    )
