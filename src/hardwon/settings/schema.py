"""The keys of hardwon.toml."""

from __future__ import annotations

import re
from datetime import UTC, datetime
from typing import Annotated, Any
from urllib.parse import urlsplit

from cronsim import CronSim, CronSimError
from pydantic import AfterValidator, BeforeValidator, Field, field_validator

from hardwon.core.chain import Name, Protocol, Strict, Temperature, Tokens

_UNITS = {"s": 1, "m": 60, "h": 3600, "d": 86400, "w": 604800}
_DURATION = re.compile(
    r"(\d{1,9}(?:\.\d+)?) ?(s(?:ec(?:ond)?s?)?|m(?:in(?:ute)?s?)?|h(?:ours?)?|d(?:ays?)?|w(?:eeks?)?)"
)


def seconds(value: Any) -> float:
    """Read a duration such as `30d`. Months have no unit, and a capital M could be meant as one."""
    found = _DURATION.fullmatch(value.strip()) if isinstance(value, str) else None
    if found is None:
        raise ValueError(f'{value!r} is not a duration. Write a number and s, m, h, d or w, as in "30d"')
    return float(found[1]) * _UNITS[found[2][0]]


def web_address(url: str) -> str:
    try:
        parts = urlsplit(url)
        valid = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0 and url.isprintable()
    except ValueError:
        valid = False
    if not valid:
        raise ValueError("it is not a URL. Write one such as http://127.0.0.1:8000/v1")
    return url


Duration = Annotated[float, BeforeValidator(seconds)]
Seconds = Annotated[float, BeforeValidator(lambda v: seconds(v) if isinstance(v, str) else v), Field(gt=0, le=86400)]


class ModelEntry(Strict):
    name: Name | None = None
    base_url: Annotated[str, AfterValidator(web_address)] | None = None
    api_key_env: str | None = None
    protocol: Protocol = "native"
    fallback: Name | None = None
    temperature: Temperature = 0.1
    max_tokens: Tokens | None = None
    context_window: Annotated[int, Field(ge=512)] | None = None
    timeout: Seconds = 600
    retry_for: Seconds = 900
    requests_per_second: Annotated[float, Field(ge=0.01, le=10_000)] | None = None

    @field_validator("api_key_env")
    @classmethod
    def _a_name(cls, name: str) -> str:
        if not re.fullmatch(r"[A-Z_][A-Z\d_]*|[a-z_]+\d?", name):
            raise ValueError("it takes the name of an environment variable, not the key itself")
        return name


class RetentionSettings(Strict):
    executions: Duration = 30 * 86400
    failures: Duration = 90 * 86400
    schedule: str = "0 3 * * *"

    @field_validator("schedule")
    @classmethod
    def _cron(cls, schedule: str) -> str:
        line = re.sub(r"^(CRON_)?TZ=\S+ +", "", schedule.strip())
        try:
            if not re.fullmatch(r"@(hourly|daily|weekly|monthly|every (\d+[smhd])+)", line):
                # With a sixth field, this parser would read the first as seconds and Temporal the last as a year.
                CronSim(line if len(line.split()) == 5 else "", datetime.now(UTC))
        except CronSimError:
            raise ValueError('it is not a cron line. Write five fields, as in "0 3 * * *"') from None
        return schedule.strip()


class WorkerSettings(Strict):
    concurrency: Annotated[int, Field(ge=1, le=100_000)] = 2000
    drain: Seconds = 30
    history_events: Annotated[int, Field(ge=1, le=10_000)] = 1500


class LearningSettings(Strict):
    embeddings: Name = "local"
    threshold: Annotated[float, Field(gt=0, le=1)] = 0.45
    writer: Name | None = None


class ProjectFile(Strict):
    project: str = "hardwon"
    model: Name = "gpt-4o"
    tools: list[str] = Field(default=[])
    chains: str = "chains"
    search: str | None = None
    search_contact: str | None = None
    graph: bool = True
    local_model: str = "HuggingFaceTB/SmolLM2-1.7B-Instruct"
    models: dict[str, ModelEntry] = Field(default={})
    learning: LearningSettings = LearningSettings()
    retention: RetentionSettings = RetentionSettings()
    worker: WorkerSettings = WorkerSettings()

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
