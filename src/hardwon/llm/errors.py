"""What a provider's error means. Every error is classified here, once."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import Any

from hardwon.core.failures import FailureKind
from hardwon.util.headers import retry_after
from hardwon.util.text import shorten

_OVERFLOW = re.compile(
    r"context[ _](length|window|size)|(prompt|input) is too long|too many (input )?tokens|input token count.*exceeds"
    r"|string_above_max_length|request too large|maximum (prompt|model) length|length of the messages"
    r"|max_new_tokens. must be <=",
    re.IGNORECASE,
)
_WINDOW = re.compile(
    r"(?:maximum (?:context|prompt|model) length (?:is|of)|context (?:length|window|size) (?:of|is)(?: only)?"
    r"|context size \(|tokens >|limit of|tokens allowed \(|must be <=)\s*(\d[\d,]{2,9})",
    re.IGNORECASE,
)
_BAD_KEY = re.compile(r"api[ _]key (is )?(not valid|invalid|expired)|(invalid|incorrect)[ _]api[ _]key", re.IGNORECASE)
_ONE_TOOL = re.compile(r"schema|tools[.\[]\d", re.IGNORECASE)
_FORMAT = re.compile(r"response.format|json.?schema|structured.output|grammar|\bformat\b", re.IGNORECASE)
_QUOTA = re.compile(
    r"insufficient_quota|billing_(hard_limit|not_active)|credit balance|insufficient (credit|balance)", re.I
)
_NO_MODEL = re.compile(r"model_not_found|invalid model|unknown model|model\b.{0,120}(not exist|not found)", re.I)
_REFUSES = re.compile(
    r"unsupported|not supported|n[o']t support|unrecogni[sz]ed|unknown (param|field|arg)|not (permitted|allowed)"
    r"|only the default|requires --|deprecated|no endpoints found that support",
    re.IGNORECASE,
)
_TOOLS_NEED_MORE = re.compile(r"tools with reasoning_effort|thought_signature|reasoning_content.{0,80}passed back")
"""These models take tool calls only without reasoning, or with fields of their own. In text they need neither."""
_PARAMETERS = {
    "max_tokens": r"\bmax_tokens\b",
    "max_completion_tokens": r"\bmax_completion_tokens\b",
    "temperature": r"\btemperature\b",
    "stop": r"\bstop(_sequences)?\b",
    "stream_options": r"\bstream_options\b|include_usage",
    "stream": r"\b[Ss]tream(ing)?\b",
    "tools": r"\btools?\b|tool[_-]choice|function calling",
}


class ModelError(Exception):
    """A model call failed for good."""

    def __init__(self, type: str, message: str, *, teaches: bool = False) -> None:
        super().__init__(message)
        self.type = type
        self.teaches = teaches


class Transient(ModelError):
    """The same call may work later."""

    def __init__(self, type: str, message: str, retry_after: float | None = None) -> None:
        super().__init__(type, message)
        self.retry_after = retry_after


class Overflow(ModelError):
    """The conversation does not fit the model's window, whose size in tokens the provider may have said."""

    def __init__(self, message: str, window: int | None) -> None:
        super().__init__(FailureKind.CONTEXT_OVERFLOW, message, teaches=True)
        self.window = window


class Refused(ModelError):
    """The model does not take one of the parameters that it was sent."""

    def __init__(self, parameter: str, message: str) -> None:
        super().__init__(FailureKind.MODEL_REJECTED, message)
        self.parameter = parameter


class Garbled(ModelError):
    """The provider could not read the tool call that its model wrote."""

    def __init__(self, message: str) -> None:
        super().__init__(FailureKind.MALFORMED_REPLY, message, teaches=True)


def classify(
    status: int, body: Any, headers: Mapping[str, str], *, sent: Mapping[str, Any], where: str, key_name: str
) -> ModelError:
    """Classify an error reply. `sent` is the request, `where` names the endpoint."""
    body = body[0] if isinstance(body, list) and body else body
    error = body.get("error", body) if isinstance(body, dict) else body
    fields = error if isinstance(error, dict) else {}
    detail = shorten(str(fields.get("message") or error or "no details"), 1000)
    clues = f"{fields.get('code')} {fields.get('type')} {detail}"
    said = f"{where} answered {status}: {detail}"

    if status == 402 or (status < 500 and _QUOTA.search(clues)):
        return ModelError(FailureKind.QUOTA_EXHAUSTED, f"{said} (Add credit, then resume the run.)")
    unknown_model = status in (400, 403, 404) and _NO_MODEL.search(clues)
    if not unknown_model and (status in (401, 403) or (status == 400 and _BAD_KEY.search(clues))):
        return ModelError(FailureKind.BAD_KEY, f"{said} (Check {key_name}, then resume the run.)")
    if fields.get("code") == "content_filter":
        return ModelError(FailureKind.MODEL_REFUSED, said, teaches=True)
    if fields.get("code") == "tool_use_failed":
        return Garbled(said)
    # A rate limit speaks of too many tokens too, but only a request that is too large by itself can never pass it.
    too_large = "request too large" in clues.lower() if status == 429 else _OVERFLOW.search(clues)
    if status == 413 or (status in (200, 400, 422, 429, 500) and too_large):
        window = _WINDOW.search(detail)
        return Overflow(said, int(window[1].replace(",", "")) if window else None)
    if status in (400, 422, 500) and "response_format" in sent and _FORMAT.search(f"{fields.get('param')} {clues}"):
        return Refused("response_format", said)
    if status == 400 and "tools" in sent and _TOOLS_NEED_MORE.search(detail):
        return Refused("tools", said)
    if status in (400, 404, 422, 500) and (parameter := _refused(fields.get("param"), clues, sent)):
        return Refused(parameter, said)
    advice = headers.get("x-should-retry")
    if advice == "true" or (advice != "false" and (status in (200, 408, 409, 429) or status >= 500)):
        return Transient(
            FailureKind.RATE_LIMITED if status == 429 else FailureKind.PROVIDER_ERROR, said, retry_after(headers)
        )
    if status == 404 or unknown_model:
        advice = f"Check the model's name, {sent['model']!r}, and the base URL. `hardwon resume` takes another --model."
        return ModelError(FailureKind.UNKNOWN_MODEL, f"{said} ({advice})")
    return ModelError(
        FailureKind.MODEL_REJECTED, f"{said} (Check the model's settings, then resume the run.)", teaches=status < 500
    )


def _refused(named: object, clues: str, sent: Mapping[str, Any]) -> str | None:
    if not _REFUSES.search(clues) or _ONE_TOOL.search(clues):
        return None
    subject = named if isinstance(named, str) and named else clues
    if subject is named and named not in _PARAMETERS:
        return None
    return next((name for name, words in _PARAMETERS.items() if name in sent and re.search(words, subject)), None)
