"""Describes a variant as text, from which an eval's digest is made.

A paused eval continues only if its stored digest matches, and otherwise every run is paid for again. So an upgrade of
hardwon must not change the text of an unchanged project. It stays in the form that release 0.1 gave it.
"""

from __future__ import annotations

import json
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from typing import Any

from pydantic import BaseModel, TypeAdapter

from hardwon.activities.snapshot import Snapshot
from hardwon.core.chain import Budget, Chain, Check, PythonChain, Step
from hardwon.core.records import ModelSpec, ToolSpec
from hardwon.tools.definition import AnyTool
from hardwon.tools.loading import python_chains
from hardwon.util.source import source_of

_AGENT_FIELDS = "agent role system prompt tools model temperature max_tokens max_turns tool args"
_FIELDS_IN_0_1: dict[type[BaseModel], str] = {
    Budget: "tokens cost time",
    Chain: "name description inputs budget steps",
    Check: f"{_AGENT_FIELDS} max_rounds",
    Step: f"{_AGENT_FIELDS} name needs when for_each concurrency on_error output_schema check approval "
    "approval_timeout chain inputs scope detach id",
    ModelSpec: "alias name endpoint declared protocol temperature max_tokens context_window fallback",
    ToolSpec: "name description parameters examples idempotent timeout approval chain",
}
"""The fields that always count. Any other field counts only when it differs from its default."""

_PACING = {"timeout", "retry_for", "requests_per_second", "stream"}
_PRICES = {"input_price", "output_price", "cached_price", "cache_write_price", "has_list_price"}
_NEVER_COUNTED = _PACING | _PRICES | {"cache", "provider", "compaction"}
"""The model settings that never count. Users change some to get past a pause, and an upgrade changes the others."""

_TEMPERATURE_IN_0_1 = 0.1


@dataclass(frozen=True)
class Fingerprint:
    """Everything about a variant that shapes its answers."""

    snapshot: str
    """The chains, models and tools as JSON. Each tool is described as release 0.1 described it."""
    code: list[str]
    """The source of each tool's function, and of each Python chain."""
    newer_specs: list[str]
    """The tools that a model now sees differently than in release 0.1, as JSON. A digest of 0.1 lacks these."""


def fingerprint(resolved: Snapshot, tools: Mapping[str, AnyTool]) -> Fingerprint:
    used = {name: tools[name] for name in resolved.reachable(tools)}
    functions = list(python_chains(tools).values()) if resolved.functions else []  # one may call any other
    old_specs = {name: tool.spec_in_0_1() for name, tool in used.items()}
    models = {alias: _with_temperature(model) for alias, model in resolved.models.items()}
    return Fingerprint(
        snapshot=_as_json(replace(resolved, tools=resolved.tools | old_specs, models=models)),
        code=[*map(_source, used.values()), *map(_source, functions)],
        newer_specs=[_as_json(tool.spec) for name, tool in used.items() if tool.spec != old_specs[name]],
    )


def _with_temperature(model: ModelSpec) -> ModelSpec:
    """Give a model that sets no temperature the one that release 0.1 recorded for it."""
    temperature = _TEMPERATURE_IN_0_1 if model.temperature is None else model.temperature
    fallback = model.fallback and _with_temperature(model.fallback)
    return model.model_copy(update={"temperature": temperature, "fallback": fallback})


def _as_json(value: Snapshot | ToolSpec) -> str:
    adapter: TypeAdapter[Any] = TypeAdapter(type(value))
    return json.dumps(adapter.dump_python(value, mode="json", exclude=_ignored(value)), sort_keys=True)


def _ignored(value: object) -> dict[Any, Any]:
    """Return the fields within a value that do not count, in the nested form of Pydantic's `exclude`."""
    parts: Mapping[Any, object]
    if isinstance(value, Snapshot | BaseModel):
        parts = vars(value)
    elif isinstance(value, list):
        parts = dict(enumerate(value))
    elif isinstance(value, dict):
        parts = value
    else:
        return {}
    ignored: dict[Any, Any] = {}
    for key, part in parts.items():
        if isinstance(value, BaseModel) and not _counts(value, key):
            ignored[key] = True
        elif within := _ignored(part):
            ignored[key] = within
    return ignored


def _counts(record: BaseModel, field: str) -> bool:
    if isinstance(record, ModelSpec) and field in _NEVER_COUNTED:
        return False
    if field in _FIELDS_IN_0_1.get(type(record), "").split():
        return True
    return bool(getattr(record, field) != type(record).model_fields[field].get_default(call_default_factory=True))


def _source(tool: AnyTool | PythonChain) -> str:
    """Return the source of a user's tool. For a built-in or MCP tool, return fixed text in place of hardwon's code."""
    name = f"{getattr(tool.function, '__module__', '')}.{getattr(tool.function, '__name__', '')}"
    return _own_sources().get(name, "") if name.startswith("hardwon.tools.") else source_of(tool.function)


@cache
def _own_sources() -> dict[str, str]:
    """Return the source that hardwon's own tool functions had in release 0.1. The file is never edited."""
    return dict(json.loads(Path(__file__).with_name("own_tool_sources.json").read_bytes()))
