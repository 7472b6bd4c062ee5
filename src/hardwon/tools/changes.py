"""Tells whether a tool's parameters have changed since a run recorded them. Descriptions do not count."""

from __future__ import annotations

import json
from collections.abc import Mapping
from typing import Any

from hardwon.core import ids
from hardwon.core.records import ToolSpec
from hardwon.tools.definition import AnyTool


def parameters_digest(spec: ToolSpec) -> str:
    """Return a digest that is equal for two versions of a tool that take the same parameters."""
    return ids.digest(json.dumps(_without_descriptions(spec.parameters), sort_keys=True))[:16]


def takes_same_parameters(tool: AnyTool, recorded: Mapping[str, Any]) -> bool:
    """Return whether a tool's parameters match the schema that a run recorded, ignoring descriptions."""
    now, then = tool.spec.parameters, dict(recorded)
    if fixed := tool.fixed_parameters:  # release 0.1 recorded a partial's fixed parameters too
        then["properties"] = {name: part for name, part in then.get("properties", {}).items() if name not in fixed}
        if definitions := {name: part for name, part in then.pop("$defs", {}).items() if name in now.get("$defs", ())}:
            then["$defs"] = definitions
    return bool(_without_descriptions(now) == _without_descriptions(then))


def _without_descriptions(schema: Any) -> Any:
    if isinstance(schema, list):
        return [_without_descriptions(part) for part in schema]
    if not isinstance(schema, dict):
        return schema
    kept = {}
    for keyword, part in schema.items():
        if keyword in ("properties", "$defs") and isinstance(part, dict):
            kept[keyword] = {name: _without_descriptions(inner) for name, inner in part.items()}
        elif keyword != "description":
            kept[keyword] = part if keyword in ("default", "const", "enum") else _without_descriptions(part)
    return kept
