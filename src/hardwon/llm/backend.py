"""One request to a model, through pydantic-ai's direct API."""

from __future__ import annotations

import asyncio
import json
import traceback
from collections.abc import Set
from typing import Any, cast

import httpx2
from pydantic_ai import direct, exceptions, messages as ai
from pydantic_ai.models import ModelRequestParameters
from pydantic_ai.output import OutputObjectDefinition
from pydantic_ai.settings import ModelSettings
from pydantic_ai.tools import ToolDefinition

from hardwon.agent.arguments import RawCall
from hardwon.agent.response import Reply
from hardwon.core.failures import FailureKind
from hardwon.core.messages import FilePart, Message, ReasoningPart, TextPart, ToolCallPart
from hardwon.core.records import Usage
from hardwon.llm import errors
from hardwon.llm.chat_reply import ErrorReply
from hardwon.llm.convert import Converter
from hardwon.llm.draft import Draft
from hardwon.llm.errors import ModelError, Refused, Transient
from hardwon.llm.http import HttpClient, Transfer
from hardwon.llm.parameters import Request, tool_description
from hardwon.llm.providers import build_model
from hardwon.schemas import json_schema
from hardwon.settings.models import Address
from hardwon.settings.providers import COMPATIBLE, PROVIDERS
from hardwon.util.http import without_login
from hardwon.util.secrets import Scrubber
from hardwon.util.text import well_formed

_FINISH_REASONS = {
    "stop": ("complete",),
    "length": (
        "max_tokens",
        "model_length",
        "max_output_tokens",
        "model_context_window_exceeded",
        "token_limit",
        "repetition",
    ),
    "content_filter": (
        "sensitive",
        "guardrail_intervened",
        "content_filtered",
        "refusal",
        "safety",
        "recitation",
        "blocklist",
        "prohibited_content",
        "spii",
        "image_safety",
        "model_armor",
        "error_toxic",
    ),
    "error": (
        "abort",
        "aborted",
        "cancelled",
        "canceled",
        "failed",
        "incomplete",
        "timeout",
        "network_error",
        "error_limit",
        "insufficient_system_resource",
        "pause_turn",
    ),
    "tool_calls": ("tool_call", "function_call", "malformed_function_call", "malformed_tool_use"),
}
"""hardwon's finish reasons, each with the other words that providers use for it."""
_FINISH_REASON = {word: reason for reason, words in _FINISH_REASONS.items() for word in (reason, *words)}
_UNSTREAMED_MAX_TOKENS = 16_000
"""Anthropic's `max_tokens` for an unstreamed call that sets none. Without this limit, the library streams anyway."""
_DROPPED_REASONING = "The provider dropped earlier reasoning, because the conversation before it has changed."
_KNOWN_ERRORS: dict[type[Exception], errors.Kind] = {
    exceptions.ModelContextWindowExceededError: "overflow",
    exceptions.ModelQuotaExceededError: "quota",
    exceptions.ModelSchemaTooComplexError: "schema",
}


class Backend:
    """Sends requests to one model, and turns the outcome into a `Reply` or a `ModelError`. It never retries."""

    def __init__(self, address: Address, name: str, scrub: Scrubber) -> None:
        self.http = HttpClient(address)
        self.api = PROVIDERS[address.provider].api
        self.is_ollama = False
        self._address = address
        self._where = without_login(address.base_url)
        self._model = build_model(address, name, self.http)
        self._profile = cast(dict[str, Any], self._model.profile)
        self._converter = Converter(self._model, f"{address.provider}:{name}", scrub, takes_any_id=self.api == "chat")

    def unsupported(self, request: Request) -> set[str]:
        """Return the parameters to leave out of a request, going by the model's API and the library's profile of it."""
        known = self._profile.get
        thinks = known("thinking_always_enabled") or (
            known("thinking_enabled_by_default") if request.thinking is None else request.thinking
        )
        fixed_while_thinking = known("openai_supports_reasoning") or known("anthropic_restricts_sampling_with_thinking")
        # Anthropic forbids additional properties in every object of a schema, so a mapping could only be empty.
        keeps_schema = self.api not in ("messages", "converse") or json_schema.is_strict(request.output_schema or {})
        takes = {
            "temperature": not (known("anthropic_disallows_sampling_settings") or (fixed_while_thinking and thinks)),
            "include": self.api == "responses",
            "stop": self.api != "responses",
            "thinking": known("supports_thinking") if request.thinking else not known("thinking_always_enabled"),
            "response_format": known("supports_json_schema_output") and keeps_schema,
            "stream_options": self.api == "chat",
            "max_completion_tokens": self.api == "chat",
            "cache": known("supports_cache"),
        }
        return {parameter for parameter, is_taken in takes.items() if not is_taken}

    async def send(self, request: Request, sent: Set[str]) -> Reply:
        """Make one call with those of the request's parameters that are in `sent`. Raises ModelError."""
        self._check_files(request)
        with self.http.transfer(request.stream or Draft()) as transfer:
            try:
                async with asyncio.timeout(request.timeout):
                    response = await self._call(request, sent, transfer.draft)
            except TimeoutError:
                raise Transient(
                    FailureKind.MODEL_TIMEOUT, f"{self._where} did not answer within {request.timeout:g} s."
                ) from None
            except Exception as error:
                raise self._classify(transfer.error or error, request, sent, transfer) from None
        return self._reply(response, transfer)

    async def _call(self, request: Request, sent: Set[str], draft: Draft) -> ai.ModelResponse:
        messages = self._converter.to_library(request.messages, request.files)
        options: dict[str, Any] = {
            "model_settings": self._settings(request, sent),
            "model_request_parameters": _tools_and_output(request, sent),
            "instrument": False,
        }
        # The HTTP client gathers a Chat Completions stream, so the library sees one whole reply.
        if self.api == "chat" or "stream" not in sent:
            return await direct.model_request(self._model, messages, **options)
        async with direct.model_request_stream(self._model, messages, **options) as stream:
            async for event in stream:
                if isinstance(event, ai.PartStartEvent) and isinstance(event.part, ai.TextPart):
                    draft.add(event.part.content)
                elif isinstance(event, ai.PartDeltaEvent) and isinstance(event.delta, ai.TextPartDelta):
                    draft.add(event.delta.content_delta)
                    if draft.abandon_if_enough():
                        break
            return stream.get()

    def _settings(self, request: Request, sent: Set[str]) -> ModelSettings:
        values = {
            "temperature": request.temperature,
            "max_tokens": request.max_tokens,
            "thinking": request.thinking,
            "cache": True,
        }
        settings: dict[str, Any] = {name: value for name, value in values.items() if name in sent}
        if self.api == "messages" and "stream" not in sent:
            settings.setdefault("max_tokens", _UNSTREAMED_MAX_TOKENS)
        if "stop" in sent:
            settings["stop_sequences"] = request.stop
        extra_body = json.loads(self._address.extra_body)
        if self.api == "converse":
            own = {"bedrock_additional_model_requests_fields": extra_body, "extra_headers": self._address.all_headers()}
            return cast(ModelSettings, settings | own)
        if self.api == "gemini":
            return cast(ModelSettings, settings)  # its client has the extra body
        if self.api == "responses":
            settings["openai_store"] = False
        if self.api != "messages":
            extra_body = self._openai_fields(request, sent) | extra_body
        return cast(ModelSettings, settings | ({"extra_body": extra_body} if extra_body else {}))

    def _openai_fields(self, request: Request, sent: Set[str]) -> dict[str, Any]:
        """Return the fields for which the library has no setting."""
        from openai import omit

        if self.api == "responses":
            return {} if "include" in sent else {"include": omit}
        fields: dict[str, Any] = {"stream": "stream" in sent or omit}
        if self._address.provider == COMPATIBLE:
            fields["tool_choice"] = omit  # "auto" is the default, and some servers refuse the field
        if "stream_options" in sent:
            fields["stream_options"] = {"include_usage": True}
        if "max_completion_tokens" in sent:
            fields["max_completion_tokens"] = request.max_tokens
        return fields

    def _check_files(self, request: Request) -> None:
        """Raise ModelError if the request has a file of a type that the model cannot read."""
        for file in _files(request):
            kind = "image" if file.media_type.startswith("image/") else "document"
            listed = self._profile.get(f"supported_{kind}_media_types")
            is_known = ai.BinaryContent(b"", media_type=file.media_type).is_document or kind == "image"
            if not (is_known and self._profile.get(f"supports_{kind}_input", True)) or (
                listed is not None and file.media_type not in listed
            ):
                raise errors.unreadable(self._model.model_name, [file])

    def _reply(self, response: ai.ModelResponse, transfer: Transfer) -> Reply:
        details = response.provider_details or {}
        if transfer.completion:
            self.is_ollama |= transfer.completion.system_fingerprint == "fp_ollama"
            given = transfer.completion.finish_reason
            finish_reason = _known_finish_reason(given) or given  # servers have many words for a normal end
        else:
            given = details.get("finish_reason")
            usual = _FINISH_REASON.get(response.finish_reason or "", response.finish_reason)
            if transfer.draft.abandoned:
                finish_reason = "stop"
            elif given or usual:
                # These APIs list their normal ends, so any other reason means that the reply is not whole.
                finish_reason = _known_finish_reason(given) or usual or "error"
            else:
                raise self._broken_off()
        if finish_reason == "error":
            raise Transient(FailureKind.BROKEN_REPLY, f"{self._where} gave up on its reply ({given or 'error'}).")
        message, used = self._converter.from_library(response), response.usage
        calls = message.parts_of(ToolCallPart)
        return Reply(
            content=well_formed(_content(message, has_calls=bool(calls))),
            calls=[RawCall(*map(well_formed, (call.call_id, call.name, call.arguments))) for call in calls],
            refusal=details.get("refusal"),
            finish_reason=finish_reason,
            usage=Usage(
                input_tokens=used.input_tokens,
                output_tokens=used.output_tokens,
                cached_tokens=used.cache_read_tokens,
                cache_write_tokens=used.cache_write_tokens,
                reasoning_tokens=used.output_reasoning_tokens or used.details.get("reasoning_tokens", 0),
            ),
            model=response.model_name or None,
            message=_message_to_store(message),
            notes=[_DROPPED_REASONING] if "thinking_dropped" in str(details.get("input_transformations")) else [],
        )

    def _classify(self, error: Exception, request: Request, sent: Set[str], transfer: Transfer) -> ModelError:
        def classify(status: int, body: Any, headers: dict[str, str] | None = None) -> ModelError:
            call = errors.Call(self._where, self._model.model_name, self._address.key_name, sent, _files(request))
            kind = next((kind for known, kind in _KNOWN_ERRORS.items() if isinstance(error, known)), None)
            return errors.classify(status, body, headers or {}, call, kind)

        match error:
            case ErrorReply():
                return classify(200, error.body)
            case exceptions.ModelHTTPError():
                return classify(error.status_code, error.body, error.headers)
            case exceptions.ModelConnectionError() | httpx2.HTTPError():
                cause = traceback.format_exception_only(_transport_cause(error))[-1].strip()
                advice = "Check that the server runs, and OPENAI_BASE_URL or the model's base_url."
                return Transient(
                    FailureKind.CONNECTION_FAILED, f"The connection to {self._where} failed: {cause} ({advice})"
                )
            case exceptions.ModelEmptyResponseError() if "stream" in sent and "json" in transfer.content_type:
                return Refused("stream", f"{self._where} does not stream its replies.")
            case EOFError() | exceptions.ModelEmptyResponseError():
                return self._broken_off()
            case exceptions.ContentFilterError():
                return ModelError(FailureKind.MODEL_REFUSED, f"{self._where} refused: {error.message}", teaches=True)
            case exceptions.ModelInvalidResponseError():
                pass
            case exceptions.ModelAPIError():
                is_final = isinstance(error, exceptions.ModelRequestRejectedError)
                fields = {"code": error.provider_error_code, "message": error.message}
                return classify(400 if is_final else 200, error.body or fields)
        if transfer.content_type or transfer.error:
            return Transient(FailureKind.BROKEN_REPLY, f"{self._where} sent something that is not a model's reply.")
        # Nothing came back, so the library or the SDK would not make the request.
        if "response_format" in sent:
            return Refused("response_format", str(error), lasting=False)
        return ModelError(
            FailureKind.MODEL_REJECTED,
            f"The request cannot be made: {error} (Check the model's settings, then resume the run.)",
        )

    def _broken_off(self) -> Transient:
        return Transient(FailureKind.BROKEN_REPLY, f"The reply from {self._where} broke off before its end.")


def _known_finish_reason(given: str | None) -> str | None:
    """Return hardwon's word for a provider's finish reason, which may have a detail after a colon."""
    return _FINISH_REASON.get((given or "").partition(":")[0].strip().lower())


def _tools_and_output(request: Request, sent: Set[str]) -> ModelRequestParameters:
    # A strict tool would have its schema narrowed by the provider. hardwon checks the arguments itself.
    tools = [
        ToolDefinition(
            name=tool.name, description=tool_description(tool), parameters_json_schema=tool.parameters, strict=False
        )
        for tool in request.tools
    ]
    if "response_format" not in sent or (schema := request.output_schema) is None:
        return ModelRequestParameters(function_tools=tools)
    output = OutputObjectDefinition(dict(schema), name="answer", strict=json_schema.is_strict(schema))
    return ModelRequestParameters(
        function_tools=tools, output_mode="native", output_object=output, prompted_output_template=False
    )


def _files(request: Request) -> list[FilePart]:
    return [file for message in request.messages for file in message.parts_of(FilePart)] if request.files else []


def _content(message: Message, *, has_calls: bool) -> str:
    """Return a reply's text. If it has a final answer and no calls, the Responses API's remarks are left out."""
    texts = message.parts_of(TextPart)
    final = [part for part in texts if (part.details or {}).get("phase") == "final_answer"]
    by_message: dict[str | None, list[str]] = {}
    for part in texts if has_calls or not final else final:
        by_message.setdefault(part.id, []).append(part.text)
    return "\n\n".join("".join(pieces) for pieces in by_message.values())


def _message_to_store(message: Message) -> Message | None:
    """Return what must be stored of a reply beyond its text and calls, if anything."""
    own = [part for part in message.parts if isinstance(part, TextPart | ToolCallPart)]
    if not (message.details or message.parts_of(ReasoningPart) or any(part.details for part in own)):
        return None
    parts = [part.model_copy(update={"arguments": ""}) if part.kind == "tool-call" else part for part in message.parts]
    return message.model_copy(update={"parts": tuple(parts)})


def _transport_cause(error: BaseException) -> BaseException:
    while error.__cause__ and not isinstance(error, httpx2.HTTPError):
        error = error.__cause__
    return error
