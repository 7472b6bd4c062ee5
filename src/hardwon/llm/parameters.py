"""The request for one model call, in a form that suits every provider."""

from __future__ import annotations

import json
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from hardwon.core.chain import Thinking
from hardwon.core.messages import Message
from hardwon.core.records import ToolSpec
from hardwon.llm.draft import Draft
from hardwon.schemas import json_schema

MAX_OPENAI_TOOLS = 128
"""The most tools that OpenAI's Chat Completions takes in a request."""


@dataclass(frozen=True)
class Request:
    """The messages and the settings of one model call."""

    messages: Sequence[Message]
    tools: Sequence[ToolSpec] = ()
    temperature: float | None = None
    max_tokens: int | None = None
    stop: list[str] | None = None
    timeout: float = 600
    output_schema: json_schema.Schema | None = None
    thinking: Thinking | None = None
    cache: bool = False
    stream: Draft | None = None
    """The draft that collects the reply's text, or None if the reply is not to be streamed."""
    files: Mapping[str, bytes] = field(default_factory=dict)
    """The bytes of the messages' files, by the name of their blob."""

    def parameters(self) -> set[str]:
        """Return the names of the parameters that this request uses, any of which a model may refuse.

        `reasoning` sends back the reasoning of earlier turns. `include` asks the Responses API for this turn's.
        """
        given = {
            "include": True,
            "tools": self.tools or None,
            "temperature": self.temperature,
            "max_tokens": self.max_tokens,
            "max_completion_tokens": self.max_tokens,
            "stop": self.stop,
            "response_format": self.output_schema,
            "thinking": self.thinking,
            "cache": self.cache or None,
            "stream": self.stream,
            "stream_options": self.stream,
            "reasoning": any(message.author for message in self.messages) or None,
        }
        return {name for name, value in given.items() if value is not None}


def enforceable(schema: json_schema.Schema) -> json_schema.Schema | None:
    """Return a schema in the form that providers enforce, or None if it does not describe an object.

    A $ref at the top, as in the schema of a recursive model, is followed.
    """
    if "$ref" in schema:
        from referencing import Registry
        from referencing.jsonschema import DRAFT202012

        resolver = Registry[Any]().resolver_with_root(DRAFT202012.create_resource(schema))
        target = resolver.lookup(schema["$ref"]).contents
        if isinstance(target, dict):
            schema = target | {key: value for key, value in schema.items() if key != "$ref"}
    schema = {key: value for key, value in schema.items() if key != "$comment"}
    return schema if schema.get("type") == "object" else None


def tool_description(tool: ToolSpec) -> str:
    examples = "".join(f"\nExample input: {json.dumps(example, ensure_ascii=False)}" for example in tool.examples)
    return tool.description + examples


def tools_size(tools: Iterable[ToolSpec]) -> int:
    """Return about how many bytes the tools' definitions take in a prompt."""
    functions = [
        {"name": tool.name, "description": tool_description(tool), "parameters": tool.parameters} for tool in tools
    ]
    return sum(len(json.dumps({"type": "function", "function": function})) for function in functions)
