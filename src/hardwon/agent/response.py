"""Parses a model's reply into tool calls, an answer or a failure."""

from __future__ import annotations

import json
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from hardwon import limits
from hardwon.agent.arguments import RawCall, native_calls, text_call
from hardwon.agent.parser import Action, Answer, observed_action, parse_reply, strip_reasoning
from hardwon.agent.typed_answers import readings
from hardwon.core.chain import Protocol
from hardwon.core.failures import FailureKind
from hardwon.core.messages import Message
from hardwon.core.records import CallRequest, Failure, ToolSpec, Usage
from hardwon.schemas import json_schema
from hardwon.util.text import shorten

OBSERVATION_LINE = "\nObservation:"

_MAX_REPAIRS = 3
_CALL_MARKUP = re.compile(r"^(?:<tool_call>|\[TOOL_CALLS\]|<\|python_tag\|>|<function=)", re.MULTILINE)
_CALL_OBJECT = re.compile(r'\{[^{}]{0,200}"(?:parameters|arguments)"\s*:')


@dataclass(frozen=True)
class Reply:
    """A provider's reply, before it is parsed."""

    content: str
    calls: list[RawCall]
    refusal: str | None
    finish_reason: str | None
    usage: Usage
    model: str | None = None
    message: Message | None = None
    """The reply's parts, if it has reasoning or other data that its model needs back."""
    notes: Sequence[str] = ()
    """Sentences for people about the parameters that were left out of the request."""

    @property
    def is_whole(self) -> bool:
        """Whether the reply was neither cut off nor refused."""
        return self.finish_reason not in ("length", "content_filter") and not self.refusal


@dataclass(frozen=True)
class ParsedResponse:
    """The calls, the answer or the failure that a reply holds."""

    said: str = ""
    """The part of the reply's text that goes back into the conversation."""
    calls: list[CallRequest] = field(default_factory=list)
    answer: str | None = None
    failure: Failure | None = None
    feedback: str | None = None
    """What the model is told about its failure. A failure without feedback ends the step."""


@dataclass(frozen=True)
class _Unusable:
    """A kind of unusable reply, and how many in a row end the step."""

    type: str
    message: str
    feedback: str
    limit: int


_CUT_OFF = _Unusable(
    FailureKind.REPLY_CUT_OFF,
    "The reply was cut off by the token limit. Raise max_tokens, or ask for less.",
    "Your reply was cut off by the token limit, so it was not used. Reply again, more briefly.",
    3,
)
_EMPTY = _Unusable(
    FailureKind.EMPTY_REPLY,
    "The model's reply was empty.",
    "Your reply was empty. Use a tool or give your answer.",
    3,
)
_MALFORMED = _Unusable(
    FailureKind.MALFORMED_REPLY,
    "The reply held neither an Action nor a FINAL ANSWER.",
    "Your reply was malformed. To use a tool, write\nAction: the tool's name\nAction Input: its input\n"
    "If you know the answer, write\nFINAL ANSWER: your answer",
    5,
)
_INVENTED_OBSERVATION = _Unusable(
    FailureKind.MALFORMED_REPLY,
    "The answer followed an Observation that the model wrote itself.",
    "No tool was called, so your Observation is not real. If you need a tool, write its Action and Action Input, and "
    "stop. If you need none, reply with only this line:\nFINAL ANSWER: your answer",
    5,
)
_GARBLED = _Unusable(
    FailureKind.MALFORMED_REPLY,
    "The model's tool call could not be read.",
    "Your tool call could not be read, so it was not made. Make it again, with valid JSON arguments.",
    5,
)
_AMBIGUOUS = _Unusable(
    FailureKind.MALFORMED_REPLY,
    "It was not clear where the tool's input ended.",
    "Your call was not made, as it is not clear where its input ends. "
    "Make it again with the input as a JSON object, and write nothing after that.",
    5,
)
_TOO_MANY = _Unusable(
    FailureKind.TOO_MANY_CALLS,
    f"The reply asked for more than {limits.CALLS_PER_REPLY} tool calls.",
    f"None of your calls was made. Ask for at most {limits.CALLS_PER_REPLY} at a time.",
    3,
)


def parse_response(
    reply: Reply, protocol: Protocol, tools: Mapping[str, ToolSpec], turn: int, misses: int
) -> ParsedResponse:
    """Parse a reply. `misses` counts the unusable replies just before it."""
    # Outside the text protocol, a user's prompt may well ask for tags such as <reasoning>.
    text = strip_reasoning(reply.content, keep_prompted=protocol == "native").strip()

    def unusable(kind: _Unusable, said: str = text) -> ParsedResponse:
        failure = Failure(type=kind.type, message=kind.message)
        return ParsedResponse(said, failure=failure, feedback=kind.feedback if misses + 1 < kind.limit else None)

    if reply.refusal or reply.finish_reason == "content_filter":
        reason = reply.refusal or "the provider's content filter stopped the reply."
        return ParsedResponse(
            text, failure=Failure(type=FailureKind.MODEL_REFUSED, message=f"The model refused: {reason}")
        )
    if reply.finish_reason == "length" and not (protocol == "text" and observed_action(reply.content, tools)):
        # A cut-off reply is often a loop. The model is shown only its start, or it would take the loop up again.
        return unusable(_CUT_OFF, shorten(text, 200))
    if len(reply.calls) > limits.CALLS_PER_REPLY:
        return unusable(_TOO_MANY)
    if reply.calls:
        calls = native_calls(reply.calls, turn)
        actions = [f"Action: {call.name}\nAction Input: {call.arguments}" for call in reply.calls]
        return ParsedResponse(text if protocol == "native" else "\n".join([text, *actions]).strip(), calls)
    if reply.finish_reason == "tool_calls":
        return unusable(_GARBLED)
    if not text:
        return unusable(_EMPTY)
    if protocol == "native":
        # A server without a tool parser passes the model's own markup for a call through as content.
        markup = _CALL_MARKUP.search(text)
        start = markup.start() if markup else 0
        if not tools or not (markup or _CALL_OBJECT.match(text)) or "```" in text[:start]:
            return ParsedResponse(text, answer=text)
        written = parse_reply(text[start:], list(tools))
        if isinstance(written, Action) and (markup or written.tool in tools):
            return ParsedResponse("", [text_call(written, tools.get(written.tool), turn)])
        return unusable(_GARBLED) if markup else ParsedResponse(text, answer=text)

    parsed = parse_reply(reply.content, list(tools))
    if tools and isinstance(parsed, Answer) and _follows_observation(parsed, text):
        parsed = parse_reply(text.partition(OBSERVATION_LINE)[0], list(tools))
        if not isinstance(parsed, Action):
            return unusable(_INVENTED_OBSERVATION)
    if parsed is None:
        return unusable(_MALFORMED)
    if isinstance(parsed, Action):
        call = text_call(parsed, tools.get(parsed.tool), turn)
        if _may_be_cut(parsed, call, tools.get(parsed.tool)):
            return unusable(_AMBIGUOUS)
        return ParsedResponse(parsed.text, [call])
    return ParsedResponse(text, answer=parsed.answer)


def _may_be_cut(action: Action, call: CallRequest, tool: ToolSpec | None) -> bool:
    """Tell whether a tool might be given only the start of the text that the model meant for it."""
    if not (action.may_go_on and tool and any(isinstance(value, str) for value in call.arguments.values())):
        return False
    # After a one-line input, one more line is most likely a made-up result. That guess is safe for idempotent tools.
    return "\n" in action.input or "\n" in action.rest.strip() or not tool.idempotent


def _follows_observation(answer: Answer, text: str) -> bool:
    """Tell whether an invented observation comes before an answer. An observation inside the answer is only text."""
    start = text.rfind(answer.answer)
    return start > 0 and OBSERVATION_LINE in text[:start]


def typed(parsed: ParsedResponse, schema: json_schema.Schema, misses: int) -> ParsedResponse:
    """Check an answer against a schema. An answer that fits becomes plain JSON, and any other is sent for repair."""
    if parsed.answer is None:
        return parsed
    faults = ["It is not JSON."]
    for value in readings(parsed.answer, schema):
        if not (faults := json_schema.validation_errors(schema, value)):
            return ParsedResponse(parsed.said, answer=json.dumps(value, ensure_ascii=False))
    failure = Failure(
        type=FailureKind.INVALID_OUTPUT, message=f"The answer does not fit the output schema. {' '.join(faults)}"
    )
    feedback = "\n".join(["Your answer does not fit the schema:", *faults, "Give it again, as JSON and nothing else."])
    return ParsedResponse(parsed.said, failure=failure, feedback=feedback if misses < _MAX_REPAIRS else None)
