"""The model APIs that a scripted model speaks.

A script deals only in Chat Completions. Each API turns its requests into that form, and the script's completion into
its own reply or stream.
"""

from __future__ import annotations

import base64
import hashlib
import json
import re
from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import count
from typing import Any

Json = dict[str, Any]

_IDS = count()


@dataclass(frozen=True)
class SentFile:
    media_type: str
    data: bytes


class Api(ABC):
    name: str
    altered_reasoning: str
    """What the provider says when a tool call comes back without the reasoning that led to it."""

    @abstractmethod
    def messages(self, body: Json) -> list[Json]:
        """Return a request's chat messages. Those with files have `files`, and signed reasoning a `signature`."""

    @abstractmethod
    def reply(self, completion: Json, request: Json) -> Json:
        """Return the reply that says what a completion says."""

    @abstractmethod
    def events(self, reply: Json) -> Iterator[Json | str]:
        """Cut a reply into a stream."""

    def signature(self, reasoning: str) -> str | None:
        return base64.b64encode(hashlib.sha256(reasoning.encode(errors="replace")).digest()).decode()

    def error(self, body: Json) -> Json:
        return body

    def encode(self, event: Json | str) -> str:
        if isinstance(event, str):
            return f"data: {event}\n\n"
        return (f"event: {event['type']}\n" if "type" in event else "") + f"data: {json.dumps(event)}\n\n"


class ChatCompletions(Api):
    name = "chat"
    altered_reasoning = "The `reasoning_content` in the thinking mode must be passed back to the API."

    def messages(self, body: Json) -> list[Json]:
        return [
            message | _content(message["content"]) if isinstance(message.get("content"), list) else message
            for message in body["messages"]
        ]

    def signature(self, reasoning: str) -> None:
        return None

    def reply(self, completion: Json, request: Json) -> Json:
        return completion

    def events(self, reply: Json) -> Iterator[Json | str]:
        choice = reply["choices"][0]
        message = choice["message"]
        calls = [{"index": n, **call} for n, call in enumerate(message.get("tool_calls") or ())]
        words = [{"content": word} for word in _words(message.get("content") or "")]
        for delta in (*words, {**message, "content": None, "tool_calls": calls}):
            yield {"choices": [{"index": 0, "delta": delta}]}
        yield {"choices": [{"index": 0, "delta": {}, "finish_reason": choice["finish_reason"]}]}
        yield {**reply, "choices": []}
        yield "[DONE]"


class Responses(Api):
    name = "responses"
    altered_reasoning = "Item of type 'function_call' was provided without its required 'reasoning' item."

    def messages(self, body: Json) -> list[Json]:
        messages = [{"role": "system", "content": body["instructions"]}] if body.get("instructions") else []
        for item in body["input"]:
            kind = item.get("type", "message")
            if kind == "function_call_output":
                messages.append({"role": "tool", "tool_call_id": item["call_id"], **_content(item["output"])})
            elif kind == "message" and item["role"] != "assistant":
                messages.append({"role": item["role"].replace("developer", "system"), **_content(item["content"])})
            elif kind == "reasoning":
                text = "".join(part["text"] for part in item["summary"])
                _assistant(messages).update(reasoning_content=text, signature=item.get("encrypted_content"))
            elif kind == "function_call":
                _add_call(_assistant(messages), item["call_id"], item["name"], item["arguments"])
            else:
                _assistant(messages).update(_content(item["content"]))
        return messages

    def reply(self, completion: Json, request: Json) -> Json:
        message, reason, usage = _unpack(completion)
        output: list[Json] = []
        if reasoning := message.get("reasoning_content"):
            item: Json = {"type": "reasoning", "summary": [{"type": "summary_text", "text": reasoning}]}
            output.append(item | {"id": f"rs_{next(_IDS)}", "encrypted_content": self.signature(reasoning)})
        content: list[Json] = []
        if message.get("content"):
            content.append({"type": "output_text", "text": message["content"], "annotations": []})
        if message.get("refusal"):
            content.append({"type": "refusal", "refusal": message["refusal"]})
        if content:
            item = {"type": "message", "role": "assistant", "status": "completed", "content": content}
            output.append(item | {"id": f"msg_{next(_IDS)}"})
        for call in message.get("tool_calls") or ():
            item = {"type": "function_call", "call_id": call["id"], "status": "completed", **call["function"]}
            output.append(item | {"id": f"fc_{next(_IDS)}"})
        cut = {"length": "max_output_tokens", "content_filter": "content_filter"}.get(reason)
        return {
            "id": f"resp_{next(_IDS)}",
            "object": "response",
            "created_at": 0,
            "model": request["model"],
            "status": "incomplete" if cut else "completed",
            "incomplete_details": cut and {"reason": cut},
            "output": output,
            "usage": {
                "input_tokens": usage["input"],
                "input_tokens_details": {"cached_tokens": usage["cached"], "cache_write_tokens": usage["written"]},
                "output_tokens": usage["output"],
                "output_tokens_details": {"reasoning_tokens": usage["reasoning"]},
                "total_tokens": usage["input"] + usage["output"],
            },
        }

    def events(self, reply: Json) -> Iterator[Json]:
        begun: Json = {"status": "in_progress", "incomplete_details": None, "output": [], "usage": None}
        yield {"type": "response.created", "response": reply | begun}
        for index, item in enumerate(reply["output"]):
            empty: Json = {"reasoning": {"summary": [], "encrypted_content": None}, "message": {"content": []}}
            added = item | empty.get(item["type"], {"arguments": ""})
            yield {"type": "response.output_item.added", "output_index": index, "item": added}
            for event in self._deltas(item):
                yield event | {"item_id": item["id"], "output_index": index}
            yield {"type": "response.output_item.done", "output_index": index, "item": item}
        yield {"type": f"response.{reply['status']}", "response": reply}

    def _deltas(self, item: Json) -> Iterator[Json]:
        if item["type"] == "function_call":
            yield {"type": "response.function_call_arguments.delta", "delta": item["arguments"]}
        for part in item.get("summary", ()):
            yield {"type": "response.reasoning_summary_part.added", "summary_index": 0, "part": part | {"text": ""}}
            yield {"type": "response.reasoning_summary_text.delta", "summary_index": 0, "delta": part["text"]}
        for part in item.get("content", ()):
            for word in _words(part.get("text") or part["refusal"]):
                yield {"type": f"response.{part['type']}.delta", "content_index": 0, "delta": word}


class Messages(Api):
    name = "messages"
    altered_reasoning = "`thinking` blocks in the latest assistant message cannot be modified."

    def messages(self, body: Json) -> list[Json]:
        messages = [{"role": "system", **_content(body["system"])}] if body.get("system") else []
        for message in body["messages"]:
            blocks = message["content"]
            blocks = [{"type": "text", "text": blocks}] if isinstance(blocks, str) else blocks
            for block in blocks:
                if block["type"] == "tool_result":
                    result = _content(block["content"])
                    messages.append({"role": "tool", "tool_call_id": block["tool_use_id"], **result})
                elif block["type"] == "thinking":
                    _assistant(messages).update(reasoning_content=block["thinking"], signature=block["signature"])
                elif block["type"] == "tool_use":
                    _add_call(_assistant(messages), block["id"], block["name"], json.dumps(block["input"]))
            if said := [block for block in blocks if block["type"] in ("text", "image", "document")]:
                if message["role"] == "assistant":
                    _assistant(messages).update(_content(said))
                else:
                    messages.append({"role": message["role"], **_content(said)})
        return messages

    def reply(self, completion: Json, request: Json) -> Json:
        message, reason, usage = _unpack(completion)
        content: list[Json] = []
        if reasoning := message.get("reasoning_content"):
            content.append({"type": "thinking", "thinking": reasoning, "signature": self.signature(reasoning)})
        if message.get("content"):
            content.append({"type": "text", "text": message["content"]})
        for call in message.get("tool_calls") or ():
            name, arguments = call["function"]["name"], call["function"]["arguments"]
            content.append({"type": "tool_use", "id": call["id"], "name": name, "input": _json_or_text(arguments)})
        reasons = {"stop": "end_turn", "tool_calls": "tool_use", "length": "max_tokens", "content_filter": "refusal"}
        return {
            "id": f"msg_{next(_IDS)}",
            "type": "message",
            "role": "assistant",
            "model": request["model"],
            "content": content,
            "stop_reason": "refusal" if message.get("refusal") else reasons.get(reason, reason),
            "usage": {
                "input_tokens": usage["input"] - usage["cached"] - usage["written"],
                "cache_read_input_tokens": usage["cached"],
                "cache_creation_input_tokens": usage["written"],
                "output_tokens": usage["output"],
                "output_tokens_details": {"thinking_tokens": usage["reasoning"]},
            },
        }

    def events(self, reply: Json) -> Iterator[Json]:
        yield {"type": "message_start", "message": reply | {"content": [], "stop_reason": None}}
        for index, block in enumerate(reply["content"]):
            empty: Json = {"text": {"text": ""}, "thinking": {"thinking": "", "signature": ""}}
            begun = block | empty.get(block["type"], {"input": {}})
            yield {"type": "content_block_start", "index": index, "content_block": begun}
            for delta in self._deltas(block):
                yield {"type": "content_block_delta", "index": index, "delta": delta}
            yield {"type": "content_block_stop", "index": index}
        yield {"type": "message_delta", "delta": {"stop_reason": reply["stop_reason"]}, "usage": reply["usage"]}
        yield {"type": "message_stop"}

    def error(self, body: Json) -> Json:
        return {"type": "error", "error": {"type": "api_error", **body["error"]}}

    def _deltas(self, block: Json) -> Iterator[Json]:
        if block["type"] == "text":
            yield from ({"type": "text_delta", "text": word} for word in _words(block["text"]))
        elif block["type"] == "thinking":
            yield {"type": "thinking_delta", "thinking": block["thinking"]}
            yield {"type": "signature_delta", "signature": block["signature"]}
        else:
            given = block["input"]
            yield {"type": "input_json_delta", "partial_json": given if isinstance(given, str) else json.dumps(given)}


def api_at(path: str) -> Api:
    endpoint = path.partition("?")[0].rpartition("/")[2]
    return {"responses": Responses, "messages": Messages}.get(endpoint, ChatCompletions)()


def _content(content: str | list[Json]) -> Json:
    """Return the `content` and any `files` of a message, from any API's parts."""
    if isinstance(content, str):
        return {"content": content}
    text = {"content": "\n".join(part["text"] for part in content if "text" in part)}
    files = [_file(part) for part in content if "text" not in part]
    return text | {"files": files} if files else text


def _file(part: Json) -> SentFile:
    if source := part.get("source"):
        data = base64.b64decode(source["data"]) if source["type"] == "base64" else source["data"].encode()
        return SentFile(source["media_type"], data)
    uri = part.get("image_url") or part.get("file", part)["file_data"]
    media_type, _, encoded = (uri["url"] if isinstance(uri, dict) else uri).removeprefix("data:").partition(";base64,")
    return SentFile(media_type, base64.b64decode(encoded))


def _assistant(messages: list[Json]) -> Json:
    """Return the assistant's message that is being put together."""
    if not messages or messages[-1]["role"] != "assistant":
        messages.append({"role": "assistant", "content": None})
    return messages[-1]


def _add_call(message: Json, id: str, name: str, arguments: str) -> None:
    call = {"id": id, "type": "function", "function": {"name": name, "arguments": arguments}}
    message.setdefault("tool_calls", []).append(call)


def _unpack(completion: Json) -> tuple[Json, str, dict[str, int]]:
    """Return a completion's message, finish reason and token counts."""
    choice, usage = completion["choices"][0], completion.get("usage", {})
    cache = usage.get("prompt_tokens_details", {})
    counts = {
        "input": usage.get("prompt_tokens", 0),
        "output": usage.get("completion_tokens", 0),
        "cached": cache.get("cached_tokens", 0),
        "written": cache.get("cache_write_tokens", 0),
        "reasoning": usage.get("completion_tokens_details", {}).get("reasoning_tokens", 0),
    }
    return choice["message"], choice["finish_reason"], counts


def _json_or_text(arguments: str) -> Any:
    try:
        return json.loads(arguments)
    except ValueError:
        return arguments


def _words(text: str) -> list[str]:
    return re.findall(r"\s*\S+|\s+", text) if len(text) < 10_000 else [text]
