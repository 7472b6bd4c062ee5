"""The chat completions format. The OpenAI client does not validate replies, so this does."""

from __future__ import annotations

import json
from collections.abc import Callable
from typing import Annotated, Any

from pydantic import BaseModel, ConfigDict, Field

from hardwon.agent.arguments import RawCall
from hardwon.agent.response import Reply
from hardwon.core.records import ToolSpec, Usage
from hardwon.schemas import json_schema

_Count = Annotated[int, Field(ge=0, lt=2**40)]
_CHECK_EVERY = 200
"""Characters of a stream. The gap grows with a long reply, which keeps the checks' total cost linear."""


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


class _Details(_Loose):
    cached_tokens: _Count | None = None


class _Usage(_Loose):
    prompt_tokens: _Count | None = None
    completion_tokens: _Count | None = None
    total_tokens: _Count | None = None
    prompt_tokens_details: _Details | None = None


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
    content, read = choice.message.content or "", usage.prompt_tokens or 0
    # Some providers bill reasoning as output, and count it only in the total.
    written = max(usage.completion_tokens or 0, (usage.total_tokens or 0) - read if read else 0)
    return Reply(
        content=content if isinstance(content, str) else "".join(p.text for p in content if p.type == "text"),
        calls=[_raw(call) for call in choice.message.tool_calls or ()],
        model=completion.model,
        refusal=choice.message.refusal,
        finish_reason="length" if choice.finish_reason in ("max_tokens", "model_length") else choice.finish_reason,
        usage=Usage(input_tokens=read, output_tokens=written),
        cached_tokens=(usage.prompt_tokens_details and usage.prompt_tokens_details.cached_tokens) or 0,
    )


class Chunks:
    """A streamed reply, put together as the completion that it stands for."""

    def __init__(self, is_enough: Callable[[str], bool] | None = None) -> None:
        """`is_enough` is given the text now and then, and says whether the rest of the reply is of no use."""
        self.abandoned = False
        self._is_enough = is_enough
        self._length = 0
        self._next_check = _CHECK_EVERY
        self._whole: dict[str, Any] = {}
        self._texts: dict[str, list[str]] = {"content": [], "refusal": []}
        self._calls: list[dict[str, Any]] = []
        self._by_index: dict[object, dict[str, Any]] = {}
        self._finish_reason: str | None = None

    def add(self, chunk: Any) -> None:
        """Raise ValueError if it is not a chunk."""
        try:
            self._whole |= {key: chunk[key] for key in ("model", "usage", "system_fingerprint") if chunk.get(key)}
            for choice in (chunk.get("choices") or ())[:1]:
                self._finish_reason = choice.get("finish_reason") or self._finish_reason
                self._add_delta(choice.get("delta") or {})
        except (AttributeError, TypeError, KeyError) as error:
            raise ValueError("this is not a chunk") from error
        if self._is_enough and self._finish_reason is None and self._length >= self._next_check:
            self._next_check = self._length + max(_CHECK_EVERY, self._length // 4)
            if self._is_enough(self.text()):
                self.abandoned, self._finish_reason = True, "stop"

    def text(self) -> str:
        return "".join(self._texts["content"])

    def whole(self) -> dict[str, Any]:
        """A stream can close early and cleanly, so only a finish reason shows that it is whole."""
        if self._finish_reason is None:
            raise EOFError
        functions = [{"name": call["name"], "arguments": "".join(call["arguments"])} for call in self._calls]
        calls = [
            {"id": call["id"], "function": function} for call, function in zip(self._calls, functions, strict=True)
        ]
        message = {"content": self.text(), "refusal": "".join(self._texts["refusal"]) or None, "tool_calls": calls}
        return self._whole | {"choices": [{"message": message, "finish_reason": self._finish_reason}]}

    def _add_delta(self, delta: dict[str, Any]) -> None:
        for key, parts in self._texts.items():
            given = delta.get(key) or ""
            texts = [given] if isinstance(given, str) else [p["text"] for p in given if p.get("type", "text") == "text"]
            parts += texts
            self._length += sum(map(len, texts))
        for part in delta.get("tool_calls") or ():
            function, call = part.get("function") or {}, self._by_index.get(part.get("index"))
            # Some servers give every call the same index, or none, and send each whole.
            renamed = call and call["name"] and function.get("name")
            if call is None or (renamed and (not part.get("id") or part["id"] != call["id"])):
                call = self._by_index[part.get("index")] = {"id": None, "name": None, "arguments": []}
                self._calls.append(call)
            call["id"], call["name"] = call["id"] or part.get("id"), call["name"] or function.get("name")
            if (arguments := function.get("arguments")) is not None:
                call["arguments"].append(arguments if isinstance(arguments, str) else json.dumps(arguments))


def response_format(schema: json_schema.Schema) -> dict[str, Any] | None:
    """Providers take only an object at the top. The schema of a recursive model has a $ref there, which is followed."""
    if "$ref" in schema:
        from referencing import Registry
        from referencing.jsonschema import DRAFT202012

        resolver = Registry[Any]().resolver_with_root(DRAFT202012.create_resource(schema))
        target = resolver.lookup(schema["$ref"]).contents
        if isinstance(target, dict):
            schema = target | {key: value for key, value in schema.items() if key != "$ref"}
    schema = {key: value for key, value in schema.items() if key != "$comment"}
    described = {"name": "answer", "schema": schema, "strict": json_schema.is_strict(schema)}
    return {"type": "json_schema", "json_schema": described} if schema.get("type") == "object" else None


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
