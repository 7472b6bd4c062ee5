"""Resolving the names in a run's input, once, so that later edits cannot change the run."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass

from hardwon.chains import files
from hardwon.core.chain import ALL_TOOLS, Chain, RunInput, Step
from hardwon.core.errors import UsageError
from hardwon.core.records import ModelSpec, ToolSpec
from hardwon.settings import models
from hardwon.settings.loading import Settings
from hardwon.tools.builtin import PAST_RUNS
from hardwon.tools.definition import AnyTool


@dataclass(frozen=True)
class Snapshot:
    chain: Chain
    models: dict[str, ModelSpec]
    tools: dict[str, ToolSpec]

    def needs_local_model(self) -> bool:
        specs = [spec for model in self.models.values() for spec in (model, model.fallback) if spec]
        return any(spec.endpoint == models.LOCAL for spec in specs)


def of_input(given: RunInput, settings: Settings, tools: Mapping[str, AnyTool]) -> Snapshot:
    def complete(step: Step) -> Step:
        everything = [name for name in tools if name != PAST_RUNS]
        names = [name for listed in step.tools for name in (everything if listed == ALL_TOOLS else [listed])]
        choices = {
            "tools": list(dict.fromkeys(names)),
            "model": step.model or given.model or settings.model,
            "max_turns": given.max_turns or step.max_turns,
        }
        return step.model_copy(update=choices)

    chain = files.find(given.chain, settings.chains).checked(tools)
    return of_chain(chain.model_copy(update={"steps": [complete(step) for step in chain.steps]}), settings, tools)


def of_chain(chain: Chain, settings: Settings, tools: Mapping[str, AnyTool], model: str | None = None) -> Snapshot:
    """Resolve a chain whose steps name their model and tools in full. `model` replaces every step's."""
    steps = [step.model_copy(update={"model": model or step.model}) for step in chain.steps]
    names = [name for step in steps for name in step.tools]
    if missing := sorted(set(names) - set(tools)):
        raise UsageError(f"The run needs tools that are not defined here: {', '.join(missing)}. Add them.")
    return Snapshot(
        chain.model_copy(update={"steps": steps}),
        {alias: models.resolve(settings, alias) for alias in {step.model for step in steps} if alias},
        {name: tools[name].spec for name in names},
    )
