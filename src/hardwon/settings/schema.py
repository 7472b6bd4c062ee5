"""The keys of hardwon.toml."""

from __future__ import annotations

import re
import shlex
from datetime import UTC, datetime
from typing import Annotated, Any, Literal, Self
from urllib.parse import urlsplit

from cronsim import CronSim, CronSimError
from pydantic import AfterValidator, Field, JsonValue, field_validator, model_validator

from hardwon import limits
from hardwon.core.chain import Budget, Name, Protocol, Strict, Temperature, Thinking, Tokens
from hardwon.core.inputs import RunInput
from hardwon.core.records import TOOL_TIMEOUT, Compaction
from hardwon.errors import suggest
from hardwon.settings.providers import PROVIDERS
from hardwon.stack.local import DEFAULT_MODEL
from hardwon.util.durations import Duration, LongWait, Seconds


def web_address(url: str) -> str:
    try:
        parts = urlsplit(url)
        valid = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0 and url.isprintable()
    except ValueError:
        valid = False
    if not valid:
        raise ValueError("it is not a URL. Write one such as http://127.0.0.1:8000/v1")
    return url


def _variable(name: str) -> str:
    if not re.fullmatch(r"[A-Z_][A-Z\d_]*|[a-z_]+\d?", name):
        raise ValueError("it takes the name of an environment variable, not the key itself")
    return name


def _provider(name: str) -> str:
    if name not in PROVIDERS:
        advice = "For any other server that speaks Chat Completions, give a base_url and no provider"
        raise ValueError(f"it is not a known provider. {suggest(name, PROVIDERS)} {advice}")
    return name


def _headers(headers: dict[str, str]) -> dict[str, str]:
    for name, value in headers.items():
        if not (re.fullmatch(r"[\w.-]+", name, re.ASCII) and value.isascii() and value.isprintable()):
            raise ValueError(f"{name!r} cannot be sent as a header. Use printable ASCII, and no spaces in its name")
    return {name: value.strip() for name, value in headers.items()}


def _cron(schedule: str) -> str:
    line = re.sub(r"^(CRON_)?TZ=\S+ +", "", schedule.strip())
    try:
        if not re.fullmatch(r"@(hourly|daily|weekly|monthly|every (\d+[smhd])+)", line):
            # With a sixth field, this parser would read the first as seconds and Temporal the last as a year.
            CronSim(line if len(line.split()) == 5 else "", datetime.now(UTC))
    except CronSimError:
        raise ValueError('it is not a cron line. Write five fields, as in "0 3 * * *"') from None
    return schedule.strip()


Cron = Annotated[str, AfterValidator(_cron)]
Variable = Annotated[str, AfterValidator(_variable)]
Price = Annotated[float, Field(ge=0, allow_inf_nan=False)]


class ModelEntry(Strict):
    provider: Annotated[str, AfterValidator(_provider)] | None = None
    name: Name | None = None
    base_url: Annotated[str, AfterValidator(web_address)] | None = None
    api_key_env: Variable | None = None
    protocol: Protocol = "native"
    fallback: Name | None = None
    temperature: Temperature | None = None
    thinking: Thinking | None = None
    cache: bool = True
    headers: Annotated[dict[str, str], AfterValidator(_headers)] = Field(default={})
    extra_body: dict[str, JsonValue] = Field(default={})
    max_tokens: Tokens | None = None
    context_window: Annotated[int, Field(ge=512)] | None = None
    compaction: Compaction = "summary"
    timeout: Seconds = 600
    retry_for: Seconds = 900
    requests_per_second: Annotated[float, Field(ge=0.01, le=10_000)] | None = None
    stream: bool = True
    input_price: Price | None = None
    output_price: Price | None = None
    cached_price: Price | None = None
    cache_write_price: Price | None = None

    @model_validator(mode="after")
    def _both_prices(self) -> Self:
        if (self.input_price is None) != (self.output_price is None):
            raise ValueError("give both input_price and output_price, in US dollars for a million tokens")
        if self.input_price is None and (self.cached_price, self.cache_write_price) != (None, None):
            raise ValueError("a price for the cache needs input_price and output_price too. Give them")
        return self


class McpEntry(Strict):
    command: Annotated[list[str], Field(min_length=1)] | None = None
    url: Annotated[str, AfterValidator(web_address)] | None = None
    env: dict[str, str] = Field(default={})
    pass_env: list[Variable] = Field(default=[])
    api_key_env: Variable | None = None
    tools: list[str] | None = None
    idempotent: bool | list[str] = False
    approval: bool | list[str] = False
    timeout: Seconds = TOOL_TIMEOUT

    @field_validator("command", mode="before")
    @classmethod
    def _words(cls, value: Any) -> Any:
        return shlex.split(value) if isinstance(value, str) else value

    @model_validator(mode="after")
    def _one_transport(self) -> Self:
        if (self.command is None) == (self.url is None):
            raise ValueError("give either a command or a url")
        if self.api_key_env if self.command else self.env or self.pass_env:
            raise ValueError("env and pass_env go with a command, and api_key_env with a url. Remove the other")
        return self


class RetentionSettings(Strict):
    executions: Duration = 30 * 86400
    failures: Duration = 90 * 86400
    schedule: Cron = "0 3 * * *"


class ScheduleEntry(Strict):
    cron: Cron
    request: str
    chain: Name | None = None
    inputs: dict[str, JsonValue] = Field(default={})
    scope: Name | None = None
    model: Name | None = None
    overlap: Literal["skip", "allow"] = "skip"

    @model_validator(mode="after")
    def _fits_in_temporal(self) -> Self:
        if not self.request.strip():
            raise ValueError("its request is empty. Say what the chain should do")
        if len(self.model_dump_json().encode()) > limits.SCHEDULE:
            raise ValueError(f"it is over the limit of {limits.SCHEDULE:,} bytes. Move the long text into the chain")
        return self

    def run_input(self, name: str) -> RunInput:
        """Return the input of each run that the schedule with this name starts."""
        return RunInput(metadata={"schedule": name}, **self.model_dump(exclude={"cron", "overlap"}))


class NotifySettings(Strict):
    url: Annotated[str, AfterValidator(web_address)]
    secret_env: Variable
    events: list[Literal["waiting", "failed"]] = Field(default=["waiting", "failed"])
    include_text: bool = False
    dashboard_url: Annotated[str, AfterValidator(web_address)] = "http://localhost:8321"


class WorkerSettings(Strict):
    concurrency: Annotated[int, Field(ge=1, le=100_000)] = 2000
    drain: Seconds = 30
    deploy_wait: Seconds = 600
    search_attributes: bool = True
    history_events: Annotated[int, Field(ge=1, le=10_000)] = 1500


class LearningSettings(Strict):
    embeddings: Name = "local"
    threshold: Annotated[float, Field(gt=0, le=1)] = 0.45
    writer: Name | None = None
    examples: Annotated[int, Field(ge=0, le=32)] = 8
    example_tokens: Annotated[int, Field(ge=0, le=100_000)] = 2000
    example_threshold: Annotated[float, Field(gt=0, le=1)] = 0.5
    holdout: Annotated[float, Field(ge=0, le=1)] = 0


class ProjectFile(Strict):
    project: str = "hardwon"
    scope: Name | None = None
    model: Name | None = None
    tools: list[str] = Field(default=[])
    chains: str = "chains"
    search: str | None = None
    search_contact: str | None = None
    graph: bool = True
    local_model: str = DEFAULT_MODEL
    models: dict[str, ModelEntry] = Field(default={})
    mcp: dict[str, McpEntry] = Field(default={})
    budget: Budget = Budget()
    approval_timeout: LongWait = 7 * 86400
    learning: LearningSettings = LearningSettings()
    retention: RetentionSettings = RetentionSettings()
    worker: WorkerSettings = WorkerSettings()
    schedules: dict[str, ScheduleEntry] = Field(default={})
    notify: NotifySettings | None = None

    @field_validator("schedules")
    @classmethod
    def _plain_names(cls, schedules: dict[str, ScheduleEntry]) -> dict[str, ScheduleEntry]:
        if not all(re.fullmatch(r"[\w-]{1,64}", name, re.ASCII) for name in schedules):
            raise ValueError("name each schedule with up to 64 letters, digits, _ and -")
        return schedules

    @field_validator("project")
    @classmethod
    def _plain(cls, project: str) -> str:
        if not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9_.-]{0,63}", project) or project == "store.json":
            raise ValueError("it names a task queue and a folder, so use up to 64 letters, digits, _ . and -")
        return project

    @field_validator("tools", mode="before")
    @classmethod
    def _one_or_more(cls, value: Any) -> Any:
        return [value] if isinstance(value, str) else value

    @field_validator("search")
    @classmethod
    def _provider(cls, search: str) -> str:
        if search.lower() == "wikipedia":
            return "wikipedia"
        if "://" not in search:
            raise ValueError('it takes "wikipedia" or the URL of a SearXNG server')
        return web_address(search)
