"""Resolving the names in a run's input to chains, models and tools. It happens once, so later edits change no run."""

from __future__ import annotations

import json
import re
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, TypeVar

from hardwon import limits
from hardwon.agent.arguments import bare_parameter
from hardwon.chains import files, lint
from hardwon.chains.lint import Known
from hardwon.core import ids
from hardwon.core.chain import ALL_TOOLS, DEFAULT_TURNS, AgentOrToolSpec, Budget, Chain, PythonChain, Step
from hardwon.core.inputs import DEFAULT_CHAIN, RunInput
from hardwon.core.records import CallSnapshot, ModelSpec, RunStart, StepBegin, ToolSpec
from hardwon.errors import NotDefinedHere, UsageError
from hardwon.llm import prices
from hardwon.schemas import json_schema
from hardwon.settings import models
from hardwon.settings.loading import Settings
from hardwon.tools.builtin import ONLY_BY_NAME, ask_user
from hardwon.tools.definition import TOOL_NAME, AnyTool
from hardwon.tools.loading import python_chains

_CALL_TEXTS = {"system", "scope", "id"}

SpecT = TypeVar("SpecT", bound=AgentOrToolSpec)


@dataclass(frozen=True)
class Snapshot:
    """A run's chain, with every chain, model and tool that the run can reach, and its budget."""

    chain: Chain
    chains: dict[str, Chain]
    models: dict[str, ModelSpec]
    tools: dict[str, ToolSpec]
    budget: Budget

    @property
    def functions(self) -> list[str]:
        """The names of the Python chains among the chains."""
        return _functions_in(self.chain, *self.chains.values())

    def reachable(self, tools: Collection[str]) -> list[str]:
        """Return those of a worker's tools that the run may call. A Python chain may call any."""
        return sorted(name for name in tools if name in self.tools or self.functions)


def known(settings: Settings, tools: Mapping[str, AnyTool]) -> Known:
    """Return the tools and chains that a chain may name. Raises UsageError if a file and a function share a name."""
    paths, functions = files.available(settings.chains), python_chains(tools)
    if twice := [name for name in functions if name in paths and paths[name].parent != files.BUILT_IN]:
        raise UsageError(f"{paths[twice[0]].name} and a Python function are both the chain {twice[0]!r}. Rename one.")
    return Known({name: tool.spec for name, tool in tools.items()}, {*paths, *functions}, functions)


def of_input(given: RunInput, settings: Settings, tools: Mapping[str, AnyTool]) -> Snapshot:
    """Resolve the input of a new run. Raises UsageError for a mistake in the input or its chains."""
    files.require_bounded(given.chain)
    resolver = _ChainResolver(settings, tools, given.model or settings.model, given.max_turns)
    chain = resolver.chain(given.chain or DEFAULT_CHAIN)
    budget = given.budget.over(chain.budget.over(settings.file.budget))
    return of_chains(chain, resolver.chains, budget, settings, tools)


def of_call(
    step: Step, inputs: Mapping[str, Any], own: Step, start: RunStart, settings: Settings, tools: Mapping[str, AnyTool]
) -> tuple[Step, CallSnapshot]:
    """Resolve a call of a chain's function, whose own step is `own`. Raises UsageError for a mistake in the call."""
    assert own.function and own.model
    resolver = _ChainResolver(settings, tools, own.model, None if own.max_turns == DEFAULT_TURNS else own.max_turns)
    texts = step.model_dump(include=_CALL_TEXTS, exclude_defaults=True)
    # The texts are values and not templates, so they are left out of what is checked.
    blank = step.model_copy(update=dict.fromkeys(texts, "-") | {"inputs": dict.fromkeys(inputs if step.chain else ())})
    if problems := list(lint.problems(Chain(steps=[blank]), resolver.known)):
        raise UsageError(problems[0].message)
    chain = Chain(steps=[resolver.step(blank).model_copy(update=texts | {"inputs": {}})])
    forced = own.model if own.function.overrides_model else None
    chains = {name: chain_with_model(other, forced) for name, other in resolver.chains.items()}
    chain = chain_with_model(chain, forced)
    budgets = (start.budget, *(other.budget for other in start.chains.values()))
    resolved = of_chains(chain, chains, next((each for each in budgets if each.cost), Budget()), settings, tools)
    return chain.steps[0], CallSnapshot(tools=resolved.tools, models=resolved.models, chains=resolved.chains)


def of_retried_call(begin: StepBegin, model: str | None, settings: Settings, tools: Mapping[str, AnyTool]) -> StepBegin:
    """Return the beginning of an unfinished step as a retry or a fork goes on with it, under today's settings."""
    step, added = with_model(begin.step, model), begin.snapshot
    if added:
        chains = {name: chain_with_model(other, model) for name, other in added.chains.items()}
        resolved = of_chains(Chain(steps=[step]), chains, Budget(), settings, tools)
        added = CallSnapshot(tools=resolved.tools, models=resolved.models, chains=resolved.chains)
    return begin.model_copy(update={"step": step, "snapshot": added})


def check_inputs(chain: Chain, inputs: Mapping[str, Any], tools: Mapping[str, AnyTool]) -> None:
    """Raise UsageError if an input is missing, or does not fit a Python chain's parameter. This may run user code."""
    inputs, named = with_defaults(chain, inputs), chain.steps[0].function
    if named and (function := python_chains(tools).get(named.name)):
        function.check_inputs(inputs)


def of_chains(
    chain: Chain, chains: Mapping[str, Chain], budget: Budget, settings: Settings, tools: Mapping[str, AnyTool]
) -> Snapshot:
    """Resolve chains whose steps name their models and tools in full."""
    specs = [spec for each in (chain, *chains.values()) for spec in _steps_and_checks(each)]
    names = dict.fromkeys(name for spec in specs for name in (*spec.tools, spec.tool) if name)
    if missing := sorted(names.keys() - tools.keys() - chains.keys()):
        raise NotDefinedHere(f"The run needs tools that are not defined here: {', '.join(missing)}. Add them.")
    functions = python_chains(tools)
    if missing := [name for name in _functions_in(chain, *chains.values()) if name not in functions]:
        raise NotDefinedHere(f"The run needs Python chains that are not defined here: {', '.join(missing)}. Add them.")
    json_schema.require_validators(step.output_schema for each in (chain, *chains.values()) for step in each.steps)
    model_specs = {alias: models.resolve(settings, alias) for alias in {spec.model for spec in specs} if alias}
    if budget.cost or any(each.budget.cost for each in chains.values()):
        for spec in models.with_fallbacks(model_specs.values()):
            prices.require(spec)
    described = {name: tools[name].spec if name in tools else _as_tool(name, chains[name], functions) for name in names}
    return Snapshot(chain, dict(chains), model_specs, described, budget)


def schedule_problems(settings: Settings, tools: Mapping[str, AnyTool]) -> Iterator[str]:
    """Yield a message for each schedule whose chain cannot be found, is not valid, or lacks an input."""
    for name, entry in settings.file.schedules.items():
        try:
            resolver = _ChainResolver(settings, tools, entry.model or settings.model, None)
            check_inputs(resolver.chain(entry.chain or DEFAULT_CHAIN), entry.inputs, tools)
        except UsageError as error:
            yield f"hardwon.toml: schedules.{name}: {error}"


def with_model(spec: SpecT, model: str | None) -> SpecT:
    """Return an agent step, and its check, with another model. Other steps are returned as they are."""
    if not (model and spec.model):
        return spec
    changes: dict[str, Any] = {"model": model}
    if isinstance(spec, Step) and spec.function:
        changes["function"] = spec.function.model_copy(update={"overrides_model": True})
    if isinstance(spec, Step) and spec.check:
        changes["check"] = with_model(spec.check, model)
    return spec.model_copy(update=changes)


def chain_with_model(chain: Chain, model: str | None) -> Chain:
    return chain.model_copy(update={"steps": [with_model(step, model) for step in chain.steps]})


def with_defaults(chain: Chain, inputs: Mapping[str, Any]) -> dict[str, Any]:
    """Return the inputs with the chain's defaults added. Raises UsageError if a required input is missing."""
    if missing := [name for name, default in chain.inputs.items() if default is None and name not in inputs]:
        raise UsageError(f"The chain {chain.name} needs the input {missing[0]!r}. Give it with --input or `inputs`.")
    return {**chain.inputs, **inputs}


@dataclass
class _ChainResolver:
    """Fills in the models and tools that steps leave open, and gathers the chains that the steps can reach."""

    settings: Settings
    tools: Mapping[str, AnyTool]
    model: str
    max_turns: int | None
    chains: dict[str, Chain] = field(default_factory=dict)
    _as_written: dict[str, Chain] = field(default_factory=dict)
    _steps: int = 0
    _code: int = 0

    def __post_init__(self) -> None:
        self.known = known(self.settings, self.tools)

    def chain(self, given: str | Mapping[str, Any]) -> Chain:
        chain = self._checked(given)
        return chain.model_copy(update={"steps": [self.step(step) for step in chain.steps]})

    def _checked(self, given: str | Mapping[str, Any]) -> Chain:
        """Load and check a chain once, and count it against the limits on the size of a run's chains."""
        key = json.dumps(given)
        if key not in self._as_written:
            found = files.find(given, self.settings.chains, python_chains(self.tools))
            self._as_written[key] = chain = found.checked(self.known)
            self._steps += len(chain.steps)
            self._code += lint.code_size(chain)
            if self._steps > limits.CHAIN_STEPS or self._code > limits.CHAIN_CODE:
                raise UsageError(
                    f"The chains that this run can reach are over the limit of {limits.CHAIN_STEPS:,} steps, or of "
                    f"{limits.CHAIN_CODE:,} characters within template tags. Split the run, or use for_each."
                )
        return self._as_written[key]

    def step(self, step: Step) -> Step:
        if step.chain and step.detach:
            with_defaults(self._checked(step.chain), step.inputs)
            return step
        if step.chain:
            name = self._add_chain(step.chain)
            with_defaults(self.chains[name], step.inputs)
            return step.model_copy(update={"chain": name})
        step = self._with_tools_and_model(step, self.model)
        check = step.check
        if check and check.tool and not check.args:
            parameter = bare_parameter(self.known.tools[check.tool])
            check = check.model_copy(update={"args": {parameter: "{{ output }}"} if parameter else {}})
        return step.model_copy(update={"check": self._with_tools_and_model(check, step.model)}) if check else step

    def _with_tools_and_model(self, spec: SpecT, model: str | None) -> SpecT:
        if spec.tool or (isinstance(spec, Step) and (spec.wait or spec.ask or spec.sleep)):
            return spec
        everything = [
            name for name, tool in self.known.tools.items() if name not in ONLY_BY_NAME and tool != ask_user.spec
        ]
        listed = dict.fromkeys(spec.tools)
        names = [name for each in listed for name in (everything if each == ALL_TOOLS else [each])]
        for name in names:
            if name not in self.known.tools:
                self._add_chain(name)
        choices = {
            "tools": list(dict.fromkeys(names)),
            "model": spec.model or model,
            "max_turns": self.max_turns or spec.max_turns,
        }
        return spec.model_copy(update=choices)

    def _add_chain(self, given: str | Mapping[str, Any]) -> str:
        """Resolve a chain that a step can reach, and return the name under which the snapshot holds it."""
        name = given if isinstance(given, str) else f"inline-{ids.digest(json.dumps(given))[:12]}"
        if name not in self.chains:
            # The chain is entered as written first, so that a chain which reaches itself does not recurse for ever.
            self.chains[name] = self._checked(given)
            self.chains[name] = self.chain(given)
        return name


def _functions_in(*chains: Chain) -> list[str]:
    return sorted({step.function.name for chain in chains for step in chain.steps if step.function})


def _steps_and_checks(chain: Chain) -> Iterator[AgentOrToolSpec]:
    return (spec for step in chain.steps for spec in (step, step.check) if spec)


def _as_tool(name: str, chain: Chain, functions: Mapping[str, PythonChain]) -> ToolSpec:
    """Describe a chain as a tool, whose arguments are the chain's request and inputs."""
    if not re.fullmatch(TOOL_NAME, name):
        raise UsageError(f"The chain {name!r} cannot be a tool. Name its file with letters, digits, _ and -.")
    inputs = {key: {} if default is None else {"default": default} for key, default in chain.inputs.items()}
    typed = functions[named.name].input_schema if (named := chain.steps[0].function) else {}
    parameters = {
        **typed,
        "type": "object",
        "properties": {**inputs, **typed.get("properties", {}), "request": {"type": "string"}},
        "required": list(
            dict.fromkeys(["request", *(key for key, default in chain.inputs.items() if default is None)])
        ),
        "additionalProperties": False,
    }
    description = chain.description or f"Hand a request to the {name} chain, and get its answer."
    return ToolSpec(name=name, description=description, parameters=parameters, idempotent=True, chain=name)
