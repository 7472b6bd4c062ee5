"""Replay real providers' recorded replies from a loopback server, and check what hardwon makes of them.

A Chat Completions reply must be read as the `openai` package reads it, or classified as its status and code call for.
In a Responses or Messages conversation, hardwon's next request must carry what the recorded next request did.
Each reply goes through the code of a real turn: the endpoint, the stored form of the reply, and the conversation.
"""

import argparse
import asyncio
import json
import sys
import threading
from collections import Counter
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from itertools import pairwise
from pathlib import Path

from hardwon import limits
from hardwon.agent.conversation import Exchange
from hardwon.agent.response import parse_response
from hardwon.core.messages import Message
from hardwon.core.records import ContextWindow, ModelCall, Text, ToolCall
from hardwon.llm.draft import Draft
from hardwon.llm.endpoint import Endpoint
from hardwon.llm.errors import ModelError
from hardwon.llm.parameters import Request
from hardwon.settings.models import Address
from hardwon.settings.providers import COMPATIBLE, PROVIDERS

HELLO = Message.of("user", "Hello")
STOP = {"status": 418, "headers": {"content-type": "application/json"}, "body": '{"error": {"message": "no more"}}'}
"""The reply to a request that is sent only to be looked at."""
ERRORS = {401: "BadKey", 402: "QuotaExhausted", 403: "BadKey", 404: "UnknownModel", 429: "RateLimited"}
CODES = {"model_not_found": "UnknownModel", "insufficient_quota": "QuotaExhausted", "content_filter": "ModelRefused"}
OWN_ITEMS = {"message", "reasoning", "function_call", "text", "thinking", "redacted_thinking", "tool_use"}


class Replayer(ThreadingHTTPServer):
    """Answers every request with one recorded reply, and keeps the last request."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.recorded, self.request, self._endpoints = STOP, None, {}
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def endpoint(self, provider, model):
        if (provider, model) not in self._endpoints:
            address = Address(f"http://127.0.0.1:{self.server_port}/v1", "dummy", "KEY", provider=provider)
            self._endpoints[provider, model] = Endpoint(address, model)
        return self._endpoints[provider, model]

    async def ask(self, endpoint, messages, recorded, *, stream=False):
        """Return hardwon's reply, or its error."""
        self.recorded = recorded
        is_stream = stream or "event-stream" in recorded["headers"].get("content-type", "")
        try:
            return await endpoint.complete(Request(messages, max_tokens=4096, stream=Draft() if is_stream else None))
        except ModelError as error:
            return error
        finally:
            endpoint.refused.clear()


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        self.server.request = json.loads(self.rfile.read(int(self.headers["content-length"])))
        recorded = self.server.recorded
        self.send_response(recorded["status"])
        self.send_header("content-type", recorded["headers"].get("content-type", "application/json"))
        self.end_headers()
        self.wfile.write(recorded["body"].encode())

    def do_GET(self):
        self.send_error(404)

    def log_message(self, *arguments):
        pass


def next_messages(endpoint, reply, results):
    """Return the messages that a reply becomes at the next turn, by way of its form in the journal."""
    meaning = parse_response(reply, "native", {}, 0, 0)
    view = ContextWindow(protocol="native", clip=limits.HEAD, whole_from=0, reasoning_of=endpoint.author)
    answer = meaning.answer and text(meaning.answer)
    entry = ModelCall(time=0, ended=0, model="", view=view, said=meaning.said, calls=meaning.calls, answer=answer)
    outputs = [
        ToolCall(time=0, ended=0, call_id=c.id, name=c.name, arguments=Text(), output=text(results.get(c.id, "none")))
        for c in meaning.calls
    ]
    original = reply.message and Message.from_stored(json.loads(json.dumps(reply.message.stored())))
    return list(Exchange(0, entry, outputs, review="Go on.", original=original).messages(view))


def text(value):
    return Text(head=value, size=len(value))


def error_fault(recorded, outcome):
    """Return what is wrong with how an error was classified."""
    body = recorded["body"]
    if "tool_use_failed" in body:
        is_garbled = not isinstance(outcome, ModelError) and outcome.finish_reason == "tool_calls" and not outcome.calls
        return None if is_garbled else f"a garbled call gave {outcome!r}"
    if not isinstance(outcome, ModelError):
        return "an error was read as a reply"
    by_code = next((kind for code, kind in CODES.items() if f'"{code}"' in body), None)
    if recorded["status"] == 200:
        return None
    wanted = by_code or ERRORS.get(recorded["status"], "ProviderError" if recorded["status"] >= 500 else None)
    sensible = [wanted] if wanted else ["ModelRejected", "ContextOverflow"]
    return None if outcome.type in sensible else f"{outcome.type} in place of {sensible[0]}"


def reading_fault(expected, reply):
    calls = [(call.name, json.loads(call.arguments or "{}") or {}) for call in reply.calls]
    # The `openai` package joins a name that a server repeats in each chunk.
    wanted = [(undoubled(call["name"]), call["arguments"] or {}) for call in expected["tool_calls"]]
    said, usage = expected["text"], expected["usage"] or {}
    if isinstance(said, list):
        said = "".join(part.get("text", "") for part in said if part["type"] == "text")
    total = max(usage.get("total_tokens", 0), usage.get("prompt_tokens", 0) + usage.get("completion_tokens", 0))
    facts = {
        "text": (reply.content, said),
        "calls": (calls, wanted),
        "finish reason": (reply.finish_reason, expected["finish_reason"] or None),
        "input tokens": (reply.usage.input_tokens, usage.get("prompt_tokens", 0)),
        "total tokens": (reply.usage.total_tokens, total),
        "cached tokens": (
            reply.usage.cached_tokens,
            (usage.get("prompt_tokens_details") or {}).get("cached_tokens") or 0,
        ),
    }
    return next(
        (f"{name}: {ours!r:.80} for {theirs!r:.80}" for name, (ours, theirs) in facts.items() if ours != theirs), None
    )


def undoubled(name):
    half = name[: len(name) // 2]
    return half if half * 2 == name else name


async def check_completion(server, row, provider):
    """Return what is wrong with hardwon's handling of a Chat Completions reply, if anything."""
    endpoint, expected = server.endpoint(provider, row["model"] or "model"), row["expected"]
    reply = await server.ask(endpoint, [HELLO], row, stream=True)
    if "error" in expected:
        return error_fault(row, reply)
    if "sdk_failed" in expected:
        is_completion = '"choices"' in row["body"]
        return None if is_completion != isinstance(reply, ModelError) else f"it gave {reply!r:.120}"
    if isinstance(reply, ModelError):
        return f"{reply.type}: {reply}"
    if (fault := reading_fault(expected, reply)) or not row["next_request"]:
        return fault
    await server.ask(endpoint, [HELLO, *next_messages(endpoint, reply, {})], STOP)
    sent = next(message for message in server.request["messages"] if message["role"] == "assistant")
    ids = [call["id"] for call in sent.get("tool_calls", ())]
    given = [call["id"] for call in expected["tool_calls"]]
    if (
        ids != given
        and all(0 < len(id) <= 40 for id in given)
        and given == [c["id"] for c in row["next_request"]["tool_calls"]]
    ):
        return f"the next request has the ids {ids} for {given}"
    missing = [
        field for field in row["next_request"]["extra_fields"] if field not in sent and f'"{field}"' in row["body"]
    ]
    return f"the next request lacks {missing}" if missing else None


def items(request):
    """Return the items or blocks of a Responses or Messages request."""
    if "messages" in request:
        return [block for m in request["messages"] if isinstance(m["content"], list) for block in m["content"]]
    return request["input"] if isinstance(request.get("input"), list) else []


def plain(content):
    if isinstance(content, list):
        return "".join(part.get("text", "") for part in content)
    return content or ""


def carried(request):
    """Return the calls, results, reasoning and signatures in a request, in order."""
    facts = []
    for item in items(request):
        match item.get("type"):
            case "function_call":
                facts.append(("call", item["call_id"], item["name"], json.loads(item["arguments"] or "{}")))
            case "tool_use":
                facts.append(("call", item["id"], item["name"], item["input"]))
            case "function_call_output":
                facts.append(("result", item["call_id"], plain(item["output"])))
            case "tool_result":
                facts.append(("result", item["tool_use_id"], plain(item.get("content"))))
            case "reasoning" if item.get("encrypted_content") or item.get("summary") or item.get("content"):
                texts = [part["text"] for key in ("summary", "content") for part in item.get(key) or ()]
                facts.append(("reasoning", item.get("id"), item.get("encrypted_content"), texts))
            case "thinking":
                facts.append(("reasoning", item["signature"], item["thinking"]))
            case "redacted_thinking":
                facts.append(("reasoning", item["data"]))
    return facts


def pieces(call):
    """Return the events of a recorded stream, or the one body of a reply that is not streamed."""
    if "event-stream" not in call["headers"].get("content-type", ""):
        return [json.loads(call["body"])]
    return [json.loads(line[5:]) for line in call["body"].splitlines() if line.startswith("data: {")]


def reply_items(call):
    """Return the items or blocks that a recorded reply holds."""
    found = []
    for piece in pieces(call):
        found += piece.get("output") or piece.get("content") or []
        found += [piece[key] for key in ("item", "content_block") if key in piece]
        if piece.get("type") == "content_block_delta" and "signature" in piece["delta"]:
            found.append(piece["delta"] | {"type": "thinking"})
    return found


def recorded_tokens(call):
    """Return a reply's input and output tokens. Messages counts the cache's apart from the rest of the input."""
    usage = {}
    for piece in pieces(call):
        usage |= (piece.get("response") or piece.get("message") or piece).get("usage") or {}
    cached = (usage.get("cache_read_input_tokens") or 0) + (usage.get("cache_creation_input_tokens") or 0)
    return usage.get("input_tokens", 0) + cached, usage.get("output_tokens", 0)


def reason_to_leave_out(calls):
    for call in calls:
        request = call["request"] or {}
        if not call["path"].endswith(("/responses", "/messages")) or "model" not in request:
            return "it uses another endpoint"
        if request.get("background"):
            return "it runs in the background"
        if any(tool.get("type", "function") not in ("function", "custom") for tool in request.get("tools") or ()):
            return "it offers a provider's own tools"
        if call["status"] == 200 and any(item["type"] not in OWN_ITEMS for item in reply_items(call)):
            return "a reply holds a provider's own tool call or compaction"
    return None


async def check_conversation(server, calls, provider, counts):
    """Return what is wrong with hardwon's handling of a Responses or Messages conversation, if anything."""
    for call, following in pairwise([*calls, None]):
        endpoint = server.endpoint(provider, call["request"]["model"])
        reply = await server.ask(endpoint, [HELLO], call)
        counts["replies"] += 1
        if call["status"] != 200:
            if fault := error_fault(call, reply):
                return fault
            continue
        if isinstance(reply, ModelError):
            return f"{reply.type}: {reply}"
        if (read := (reply.usage.input_tokens, reply.usage.output_tokens)) != recorded_tokens(call):
            return f"tokens: {read} for {recorded_tokens(call)}"
        if following is None or following["status"] != 200:
            continue
        # What the recording sent back of this reply. Its test may have added other history, or edited this.
        before, after = carried(call["request"]), carried(following["request"])
        own_ids = {item.get(key) for item in reply_items(call) for key in identifying_keys(item)} - {None, ""}
        added = [fact for fact in after if fact not in before]
        returned = [fact for fact in added if fact[1] in own_ids]
        counts["items not compared, as the recording's own program made up their ids"] += len(added) - len(returned)
        results = {fact[1]: fact[2] for fact in returned if fact[0] == "result"}
        await server.ask(endpoint, [HELLO, *next_messages(endpoint, reply, results)], STOP)
        # A recording may leave out a signature that its reply had. Sending it too is no fault.
        ours = [unsigned(fact) if unsigned(fact) in returned else fact for fact in carried(server.request)]
        if [fact for fact in ours if fact in returned] != returned:
            lacking = [fact for fact in returned if fact not in ours] or "the same order"
            return f"the next request lacks {lacking!r:.300}"
        counts["next requests"] += bool(returned)
        counts.update(f"{fact[0]} items" for fact in returned)
    return None


def unsigned(fact):
    return (*fact[:2], None, fact[3]) if fact[0] == "reasoning" and len(fact) == 4 else fact


def identifying_keys(item):
    return ["call_id"] if item["type"] == "function_call" else ["id", "signature", "data"]


def rows(path):
    return [json.loads(line) for line in path.read_text().splitlines()]


async def main(folder):
    server, faults = Replayer(), []
    by_host = {p.base_url.split("/")[2]: name for name, p in PROVIDERS.items() if p.api == "chat" and p.base_url}
    counts = Counter()
    for row in rows(folder / "chat_completions.jsonl"):
        for provider in dict.fromkeys([COMPATIBLE, by_host.get(row["provider"], COMPATIBLE)]):
            fault = await check_completion(server, row, provider)
            how = "by base_url" if provider == COMPATIBLE else "again by provider"
            counts.update({f"replies {how}": 1, f"right {how}": fault is None})
            faults += [f"{row['cassette']} #{row['index']} as {provider}: {fault}"] if fault else []
    report("Chat Completions", counts)
    for title, file, provider in (
        ("Responses", "responses", "openai"),
        ("Messages", "anthropic_messages", "anthropic"),
    ):
        counts = Counter()
        for row in rows(folder / f"{file}.jsonl"):
            if reason := reason_to_leave_out(row["calls"]):
                counts[f"left out, as {reason}"] += 1
                continue
            fault = await check_conversation(server, row["calls"], provider, counts)
            counts.update({"conversations": 1, "conversations right": fault is None})
            faults += [f"{row['cassette']}: {fault}"] if fault else []
        report(title, counts)
    print(*faults, f"{len(faults)} wrong", sep="\n")
    return bool(faults)


def report(title, counts):
    print(title, *(f"{number:6}  {what}" for what, number in sorted(counts.items())), "", sep="\n")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True, help="the folder of data sets, or its traffic folder")
    data = parser.parse_args().data
    sys.exit(asyncio.run(main(data / "traffic" if (data / "traffic").is_dir() else data)))
