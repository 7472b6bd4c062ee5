"""Checks that a process may take over a paused run from the process that served it."""

from __future__ import annotations

from collections.abc import Iterator, Mapping

from hardwon.core.records import RunStart
from hardwon.errors import UsageError
from hardwon.schemas import json_schema
from hardwon.settings import models
from hardwon.settings.loading import Settings
from hardwon.tools.changes import takes_same_parameters
from hardwon.tools.definition import AnyTool
from hardwon.tools.loading import python_chains


def check_same(start: RunStart, settings: Settings, tools: Mapping[str, AnyTool]) -> None:
    """Raise UsageError if a run's model endpoints or tools differ from those that it began with."""
    json_schema.require_validators(step.output_schema for step in start.all_steps)
    if found := list(_differences(start, settings, tools)):
        lines = "".join(f"  - {line}\n" for line in found)
        raise UsageError(
            f"Run {start.execution} began under other settings:\n{lines}"
            f"Restore them and resume again, or end the run with `hardwon cancel {start.execution}`."
        )


def _differences(start: RunStart, settings: Settings, tools: Mapping[str, AnyTool]) -> Iterator[str]:
    for model in models.with_fallbacks(start.models.values()):
        try:
            endpoint = models.resolve(settings, model.alias, with_fallback=False).endpoint
        except UsageError as error:
            endpoint = f"nowhere ({str(error).split('.')[0]})"
        if endpoint != model.endpoint:
            yield f"model {model.alias} was at {model.endpoint}, and here it is at {endpoint}"
    for step in start.all_steps:
        if step.function and step.function.name not in python_chains(tools):
            yield f"the Python chain {step.function.name} is not defined here"
    for name, spec in start.tools.items():
        if spec.chain:
            continue
        if name not in tools:
            yield f"tool {name} is not defined here"
        elif not takes_same_parameters(tools[name], spec.parameters):
            yield f"tool {name} takes other parameters here"
        elif (now := tools[name].spec).idempotent != spec.idempotent:
            yield f"tool {name} is {'' if now.idempotent else 'not '}idempotent here"
