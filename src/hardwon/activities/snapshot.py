"""Resolving the names in a run's input, once, so that later edits cannot change the run."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, TypeVar

from hardwon import limits
from hardwon.agent.arguments import bare_parameter
from hardwon.chains import files, lint
from hardwon.chains.lint import Known
from hardwon.core import ids
from hardwon.core.chain import ALL_TOOLS, AgentOrToolSpec, Budget, Chain, Step
from hardwon.core.inputs import DEFAULT_CHAIN, RunInput
from hardwon.core.records import ModelSpec, ToolSpec
from hardwon.errors import UsageError
from hardwon.llm import prices
from hardwon.schemas import json_schema
from hardwon.settings import models
from hardwon.settings.loading import Settings
from hardwon.tools.builtin import ONLY_BY_NAME
from hardwon.tools.definition import TOOL_NAME, AnyTool

W = TypeVar("W", bound=AgentOrToolSpec)


@dataclass(frozen=True)
class Snapshot:
    chain: Chain
    chains: dict[str, Chain]
    models: dict[str, ModelSpec]
    tools: dict[str, ToolSpec]
    budget: Budget


def known(settings: Settings, tools: Mapping[str, AnyTool]) -> Known:
    return Known({name: tool.spec for name, tool in tools.items()}, files.available(settings.chains))


def of_input(given: RunInput, settings: Settings, tools: Mapping[str, AnyTool]) -> Snapshot:
    files.require_bounded(given.chain)
    completion = _Completion(settings, known(settings, tools), given.model or settings.model, given.max_turns)
    chain = completion.chain(given.chain or DEFAULT_CHAIN)
    budget = given.budget.over(chain.budget.over(settings.file.budget))
    return of_chains(chain, completion.chains, budget, settings, tools)


def of_chains(
    chain: Chain, chains: Mapping[str, Chain], budget: Budget, settings: Settings, tools: Mapping[str, AnyTool]
) -> Snapshot:
    """Resolve chains whose steps name their models and tools in full."""
    workers = [worker for each in (chain, *chains.values()) for worker in _workers(each)]
    names = dict.fromkeys(name for worker in workers for name in (*worker.tools, worker.tool) if name)
    if missing := sorted(names.keys() - tools.keys() - chains.keys()):
        raise UsageError(f"The run needs tools that are not defined here: {', '.join(missing)}. Add them.")
    json_schema.require_validators(step.output_schema for each in (chain, *chains.values()) for step in each.steps)
    specs = {alias: models.resolve(settings, alias) for alias in {worker.model for worker in workers} if alias}
    if budget.cost or any(each.budget.cost for each in chains.values()):
        for spec in models.with_fallbacks(specs.values()):
            prices.require(spec)
    described = {name: tools[name].spec if name in tools else _as_tool(name, chains[name]) for name in names}
    return Snapshot(chain, dict(chains), specs, described, budget)


def with_model(worker: W, model: str | None) -> W:
    """Put another model in the place of a step's own and its check's."""
    check = getattr(worker, "check", None)
    changes = {"model": model, **({"check": with_model(check, model)} if check else {})}
    return worker.model_copy(update=changes) if model and worker.model else worker


def with_defaults(chain: Chain, inputs: Mapping[str, Any]) -> dict[str, Any]:
    if missing := [name for name, default in chain.inputs.items() if default is None and name not in inputs]:
        raise UsageError(f"The chain {chain.name} needs the input {missing[0]!r}. Give it with --input or `inputs`.")
    return {**chain.inputs, **inputs}


@dataclass
class _Completion:
    """Fills in what steps leave open, and gathers the chains that they can reach."""

    settings: Settings
    known: Known
    model: str
    max_turns: int | None
    chains: dict[str, Chain] = field(default_factory=dict)
    _as_written: dict[str, Chain] = field(default_factory=dict)
    _steps: int = 0
    _code: int = 0

    def chain(self, given: str | Mapping[str, Any]) -> Chain:
        chain = self._checked(given)
        return chain.model_copy(update={"steps": [self._step(step) for step in chain.steps]})

    def _checked(self, given: str | Mapping[str, Any]) -> Chain:
        key = json.dumps(given)
        if key not in self._as_written:
            self._as_written[key] = chain = files.find(given, self.settings.chains).checked(self.known)
            self._steps += len(chain.steps)
            self._code += lint.code_size(chain)
            if self._steps > limits.CHAIN_STEPS or self._code > limits.CHAIN_CODE:
                raise UsageError(
                    f"The chains that this run can reach are over the limit of {limits.CHAIN_STEPS:,} steps, or of "
                    f"{limits.CHAIN_CODE:,} characters within template tags. Split the run, or use for_each."
                )
        return self._as_written[key]

    def _step(self, step: Step) -> Step:
        if step.chain and step.detach:
            with_defaults(self._checked(step.chain), step.inputs)
            return step
        if step.chain:
            with_defaults(self.chains[name := self._reach(step.chain)], step.inputs)
            return step.model_copy(update={"chain": name})
        step = self._worker(step, self.model)
        if (check := step.check) and check.tool and not check.args:
            parameter = bare_parameter(self.known.tools[check.tool])
            check = check.model_copy(update={"args": {parameter: "{{ output }}"} if parameter else {}})
        return step.model_copy(update={"check": self._worker(check, step.model)}) if check else step

    def _worker(self, worker: W, model: str | None) -> W:
        if worker.tool:
            return worker
        everything = [name for name in self.known.tools if name not in ONLY_BY_NAME]
        listed = dict.fromkeys(worker.tools)
        names = [name for each in listed for name in (everything if each == ALL_TOOLS else [each])]
        for name in names:
            if name not in self.known.tools:
                self._reach(name)
        choices = {
            "tools": list(dict.fromkeys(names)),
            "model": worker.model or model,
            "max_turns": self.max_turns or worker.max_turns,
        }
        return worker.model_copy(update=choices)

    def _reach(self, given: str | Mapping[str, Any]) -> str:
        name = given if isinstance(given, str) else f"inline-{ids.digest(json.dumps(given))[:12]}"
        if name not in self.chains:
            self.chains[name] = self._checked(given)  # first as it is, since it may reach itself
            self.chains[name] = self.chain(given)
        return name


def _workers(chain: Chain) -> Iterator[AgentOrToolSpec]:
    return (worker for step in chain.steps for worker in (step, step.check) if worker)


def _as_tool(name: str, chain: Chain) -> ToolSpec:
    if not re.fullmatch(TOOL_NAME, name):
        raise UsageError(f"The chain {name!r} cannot be a tool. Name its file with letters, digits, _ and -.")
    inputs = {key: {} if default is None else {"default": default} for key, default in chain.inputs.items()}
    parameters = {
        "type": "object",
        "properties": {**inputs, "request": {"type": "string"}},
        "required": list(
            dict.fromkeys(["request", *(key for key, default in chain.inputs.items() if default is None)])
        ),
        "additionalProperties": False,
    }
    description = chain.description or f"Hand a request to the {name} chain, and get its answer."
    return ToolSpec(name=name, description=description, parameters=parameters, idempotent=True, chain=name)
