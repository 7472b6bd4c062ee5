"""Classifies providers' errors as transient, permanent, or a request to change and send again."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence, Set
from dataclasses import dataclass
from typing import Any, Literal

from hardwon.core.failures import FailureKind
from hardwon.core.messages import FilePart
from hardwon.util.http import retry_after
from hardwon.util.text import shorten

Kind = Literal["overflow", "quota", "schema"]
"""pydantic-ai's own classification of an error, from the codes that it knows for each provider."""

_OVERFLOW = re.compile(
    r"context[ _](length|window|size)|(prompt|input) is too long|too many (input )?tokens|input token count.*exceeds"
    r"|string_above_max_length|request too large|maximum (prompt|model) length|length of the messages"
    r"|max_new_tokens. must be <=|prompt exceeds max length",
    re.IGNORECASE,
)
_WINDOW = re.compile(
    r"(?:maximum (?:context|prompt|model) length (?:is|of)|context (?:length|window|size) (?:of|is)(?: only)?"
    r"|context size \(|tokens >|limit of|tokens allowed \(|must be <=)\s*(\d[\d,]{2,9})",
    re.IGNORECASE,
)
_BAD_KEY = re.compile(r"api[ _]key (is )?(not valid|invalid|expired)|(invalid|incorrect)[ _]api[ _]key", re.IGNORECASE)
_ONE_TOOL = re.compile(r"schema|tools[.\[]\d", re.IGNORECASE)
"""Matches an error about one tool's definition, which does not mean that the model refuses all tools."""
_FORMAT = re.compile(r"response.format|json.?schema|structured.output|response.?schema|grammar", re.IGNORECASE)
_ANY_FORMAT = re.compile(r"\bformat\b", re.IGNORECASE)
_QUOTA = re.compile(
    r"insufficient_quota|billing_(hard_limit|not_active)|credit balance|insufficient (credit|balance)", re.I
)
_NO_MODEL = re.compile(r"model_not_found|invalid model|unknown model|model\b.{0,120}(not exist|not found)", re.I)
_REFUSES = re.compile(
    r"unsupported|not supported|n[o']t support|unrecogni[sz]ed|unknown (param|field|arg)|not (permitted|allowed)"
    r"|only the default|requires --|deprecated|no endpoints found that support",
    re.IGNORECASE,
)
_TOOLS_OR_REASONING = re.compile(r"tools with reasoning_effort")
"""Over Chat Completions, OpenAI's newer models refuse tools together with reasoning. The text protocol avoids that."""
_REASONING = re.compile(
    r"reasoning_(content|details)|thought.?signature|encrypted.content|`(redacted_)?thinking`|thinking.{0,20}block"
    r"|type 'reasoning'|'reasoning' item|'rs_\w+'|\d\]?\.reasoning\b|property 'reasoning'",
    re.IGNORECASE,
)
_MISSING = re.compile(r"passed back|missing|expected `thinking`|must start with", re.IGNORECASE)
_FILE = re.compile(
    r"image|\bfile|\bpdf\b|document(?!ation)|(?<![a-z])vision|multi-?modal|content must be a string", re.IGNORECASE
)
_TOO_MANY_FILES = re.compile(
    r"too (much media|many images)|many-image request|maximum (number of images|of \d+ pdf pages)|total image size"
    r"|at most [1-9]\d* image|\d+ images, exceeding",
    re.IGNORECASE,
)
_ECHOED_FILE = re.compile(r"(?<=;base64,)[A-Za-z0-9+/=]+")
"""A file's bytes in an error that quotes the request. They are kept out of the graph and of Temporal's history."""
_BAD_INPUT = re.compile(r"invalid_prompt|data_residency_mismatch|\w+_policy(_violation)?|(\w+_)?image(_\w+)?")
"""The error codes by which the Responses API rejects a request's content, though the status is 200."""
_PARAMETERS = {
    "max_tokens": r"\bmax_(output_)?tokens\b",
    "max_completion_tokens": r"\bmax_completion_tokens\b",
    "temperature": r"\btemperature\b",
    "stop": r"\bstop(_sequences)?\b",
    "cache": r"\b(prompt_cache_\w+|cache_control)(\.\w+)?",
    "thinking": r"\b(reasoning[._]effort|effort|[Tt]hinking(\.\w+)?)\b",
    "stream_options": r"\bstream_options\b|include_usage",
    "stream": r"\b[Ss]tream(ing)?\b",
    "tools": r"\btools?\b|tool[_-]choice|function calling",
}
"""For each parameter that a model may refuse, the words by which providers' errors name it."""


@dataclass(frozen=True)
class Call:
    """The model call that an error is the reply to."""

    where: str
    model: str
    key_name: str
    sent: Set[str]
    """The names of the parameters that were sent."""
    files: Sequence[FilePart] = ()


class ModelError(Exception):
    """A model call failed. Unless a subclass says otherwise, trying again would not help."""

    def __init__(self, type: str, message: str, *, teaches: bool = False) -> None:
        super().__init__(message)
        self.type = type
        self.teaches = teaches


class Transient(ModelError):
    """A model call failed, and the same call may work later."""

    def __init__(self, type: str, message: str, retry_after: float | None = None) -> None:
        super().__init__(type, message)
        self.retry_after = retry_after


class Overflow(ModelError):
    """The conversation does not fit the model's window, whose size in tokens the provider may have said."""

    def __init__(self, message: str, window: int | None) -> None:
        super().__init__(FailureKind.CONTEXT_OVERFLOW, message, teaches=True)
        self.window = window


class Refused(ModelError):
    """The model does not take one of the parameters that it was sent.

    `lasting` is false if the cause lies in this conversation, so that other conversations may still send the parameter.
    """

    def __init__(self, parameter: str, message: str, *, lasting: bool = True) -> None:
        super().__init__(FailureKind.MODEL_REJECTED, message)
        self.parameter = parameter
        self.lasting = lasting


class Garbled(ModelError):
    """The provider could not read the tool call that its model wrote."""

    def __init__(self, message: str) -> None:
        super().__init__(FailureKind.MALFORMED_REPLY, message, teaches=True)


def name_files(files: Sequence[FilePart]) -> str:
    """Return the names and types of some files, for an error's message."""
    return shorten(", ".join(dict.fromkeys(f"{file.name} ({file.media_type})" for file in files)), 300)


def unreadable(model: str, files: Sequence[FilePart], said: str = "") -> ModelError:
    """Return the error for a model that cannot read some files. `said` is the provider's message, if any."""
    advice = "Use a model that reads such files, or give it the content as text."
    cause = f"The model {model} cannot read {name_files(files)}. {said}".rstrip()
    return ModelError(FailureKind.UNSUPPORTED_FILE, f"{cause} ({advice})")


def classify(status: int, body: Any, headers: Mapping[str, str], call: Call, kind: Kind | None = None) -> ModelError:
    """Return the ModelError that says what a provider's error reply means, and whether trying again can help."""
    fields, detail = _fields_and_message(body)
    if status == 200:
        status = next((code for key in ("code", "status_code") if isinstance(code := fields.get(key), int)), status)
    if status == 200 and _BAD_INPUT.fullmatch(str(fields.get("code"))):
        status = 400
    clues = f"{fields.get('code')} {fields.get('type')} {detail}"
    said = f"{call.where} answered {status}: {detail}"

    if kind == "quota" or status == 402 or (status < 500 and _QUOTA.search(clues)):
        return ModelError(FailureKind.QUOTA_EXHAUSTED, f"{said} (Add credit, then resume the run.)")
    unknown_model = status in (400, 403, 404) and _NO_MODEL.search(clues)
    if not unknown_model and (status in (401, 403) or (status == 400 and _BAD_KEY.search(clues))):
        return ModelError(FailureKind.BAD_KEY, f"{said} (Check {call.key_name}, then resume the run.)")
    if fields.get("code") == "content_filter":
        return ModelError(FailureKind.MODEL_REFUSED, said, teaches=True)
    if fields.get("code") == "tool_use_failed":
        return Garbled(said)
    # Rate limits also speak of too many tokens. Such an error is an overflow only if one request exceeds the limit.
    too_large = "request too large" in clues.lower() if status == 429 else _OVERFLOW.search(clues)
    if kind == "overflow" or status == 413 or (status in (200, 400, 422, 429, 500) and too_large):
        window = _WINDOW.search(detail)
        return Overflow(said, int(window[1].replace(",", "")) if window else None)
    if status in (400, 422) and call.files and _TOO_MANY_FILES.search(clues):
        return Overflow(said, None)  # dropping old turns drops their files too
    if status in (400, 404, 422, 500) and (refusal := _refusal(status, fields.get("param"), clues, said, call, kind)):
        return refusal
    should_retry = headers.get("x-should-retry")
    if should_retry == "true" or (should_retry != "false" and (status in (200, 408, 409, 429) or status >= 500)):
        return Transient(
            FailureKind.RATE_LIMITED if status == 429 else FailureKind.PROVIDER_ERROR, said, retry_after(headers)
        )
    if status == 404 or unknown_model:
        advice = f"Check the model's name, {call.model!r}, and the base URL. `hardwon resume` takes another --model."
        return ModelError(FailureKind.UNKNOWN_MODEL, f"{said} ({advice})")
    return ModelError(
        FailureKind.MODEL_REJECTED, f"{said} (Check the model's settings, then resume the run.)", teaches=status < 500
    )


def _fields_and_message(body: Any) -> tuple[Mapping[str, Any], str]:
    """Return an error's fields and its message."""
    body = body[0] if isinstance(body, list) and body else body
    error = body.get("error", body.get("Error", body)) if isinstance(body, dict) else body
    fields = error if isinstance(error, dict) else {}
    message = fields.get("message") or fields.get("Message") or error or "no details"
    # OpenRouter's own message says only that the provider behind it failed.
    upstream = fields["metadata"].get("raw") if isinstance(fields.get("metadata"), dict) else None
    return fields, shorten(_ECHOED_FILE.sub("…", f"{message}: {upstream}" if upstream else str(message)), 1000)


def _refusal(status: int, named: object, clues: str, said: str, call: Call, kind: Kind | None) -> ModelError | None:
    """Return the error for a part of the request that the model does not take, if the reply names one.

    `named` is the error's `param` field, `clues` is the text to search, and `said` is the message to report.
    """
    about = f"{named} {clues}"
    is_about_file = call.files and _FILE.search(clues) and not _NO_MODEL.search(clues)
    is_about_schema = kind == "schema" or _FORMAT.search(about) or (_ANY_FORMAT.search(about) and not is_about_file)
    if status != 404 and "response_format" in call.sent and is_about_schema:
        return Refused("response_format", said)
    if status == 400 and "tools" in call.sent and _TOOLS_OR_REASONING.search(clues):
        return Refused("tools", f'{said} (With provider = "openai" it takes both.)', lasting=False)
    if "tools" in call.sent and named == "tools" and "array_above_max_length" in clues:
        return Refused("tools", said, lasting=False)
    if "include" in call.sent and named == "include":
        return Refused("include", said)
    if status != 500 and _REASONING.search(about):
        if _MISSING.search(clues) and "tools" in call.sent:
            return Refused("tools", said, lasting=False)
        if "reasoning" in call.sent:
            return Refused("reasoning", said, lasting=bool(_REFUSES.search(clues)))
    if parameter := _refused_parameter(named, clues, call.sent):
        # Another step may ask for a level of thinking that the model has.
        return Refused(parameter, said, lasting=parameter != "thinking")
    if is_about_file and (status != 500 or _REFUSES.search(clues)):
        return unreadable(call.model, call.files, said)
    return None


def _refused_parameter(named: object, clues: str, sent: Set[str]) -> str | None:
    if not _REFUSES.search(clues) or _ONE_TOOL.search(f"{named} {clues}"):
        return None
    candidates = {name: words for name, words in _PARAMETERS.items() if name in sent}
    if isinstance(named, str) and named:
        return next((name for name, words in candidates.items() if re.search(f"(?:{words})$", named)), None)
    return next((name for name, words in candidates.items() if re.search(words, clues)), None)
