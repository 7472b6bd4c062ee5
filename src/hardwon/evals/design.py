"""What an eval runs: its cases, its variants and its scorer, checked before anything is paid for."""

from __future__ import annotations

import json
import os
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import combinations, product
from typing import Annotated, Any, TypedDict, cast

from pydantic import Field, TypeAdapter

from hardwon import limits
from hardwon.activities import snapshot
from hardwon.activities.snapshot import Snapshot
from hardwon.chains import files
from hardwon.client.inputs import RunOptions, build_input
from hardwon.core import evals, ids
from hardwon.core.chain import Budget, Chain, Protocol, Strict
from hardwon.core.inputs import DEFAULT_CHAIN, RunInput
from hardwon.core.records import ModelSpec
from hardwon.core.validation import validate
from hardwon.errors import UsageError
from hardwon.evals import datasets, scorers
from hardwon.evals.cases import Case, Columns, as_text, column_name, is_blank
from hardwon.evals.sources import source_of
from hardwon.settings import models
from hardwon.settings.loading import Settings
from hardwon.tools.definition import AnyTool
from hardwon.util.text import shorten

MOST_VARIANTS = 8
SHOWN = 2000
"""The characters of a request, an expected value or an answer that a report keeps."""

_CONCURRENCY = 4
_PACING = ("timeout", "retry_for", "requests_per_second", "stream", "input_price", "output_price")
_SHARED = ("protocol", "max_turns", "scope", "inputs", "budget", "lessons", "learn")

AnyChain = str | os.PathLike[str] | Chain | Mapping[str, Any]


class EvalOptions(TypedDict, total=False):
    chains: Sequence[AnyChain]
    models: Sequence[str]
    """Each chain runs with each model. The first pair is the baseline."""
    scorer: str | scorers.Function
    request_column: str | None
    expected_column: str | None
    limit: int | None
    concurrency: int | None
    protocol: Protocol | None
    max_turns: int | None
    scope: str | None
    inputs: Mapping[str, Any] | None
    budget: Budget | Mapping[str, Any] | None
    """For each run."""
    lessons: bool
    learn: bool
    repeat: bool
    """Whether cases exported from real runs may use tools with side effects."""


class _Own(Strict):
    """The options that are no run's."""

    chains: list[Any] = []
    models: list[str] = []
    scorer: Any = "exact"
    request_column: str | None = None
    expected_column: str | None = None
    limit: Annotated[int, Field(ge=1, lt=2**31)] | None = None
    concurrency: Annotated[int, Field(ge=1, le=limits.CONCURRENCY)] | None = None
    repeat: bool = False


@dataclass(frozen=True)
class Variant:
    name: str
    input: RunInput
    """That of its runs, less what a case gives."""
    resolved: Snapshot
    code: list[str]
    """The source of its tools' functions."""

    @property
    def fingerprint(self) -> str:
        """What shapes its answers. The settings that someone changes to get past a pause are no part of that."""
        described = TypeAdapter(Snapshot).dump_python(self.resolved, mode="json")
        described["models"] = {alias: _shaping(model) for alias, model in self.resolved.models.items()}
        return json.dumps(described, sort_keys=True)

    def inputs_for(self, case: Case) -> dict[str, Any]:
        """A column with the name of one of the chain's inputs is that input."""
        named = {name: case.fields.get(column_name(name)) for name in self.resolved.chain.inputs}
        return {**self.input.inputs, **{k: v for k, v in named.items() if not is_blank(v)}, **case.inputs}


@dataclass(frozen=True)
class Design:
    data: datasets.DataSet
    variants: list[Variant]
    scorer: scorers.Scorer
    concurrency: int | None

    @property
    def uses_local_model(self) -> bool:
        return any(models.any_local(variant.resolved.models.values()) for variant in self.variants)

    def plan(self) -> evals.EvalPlan:
        cases = [(c.id, c.request, c.expected, c.inputs, c.scope, c.fields) for c in self.data.cases]
        variants = [(variant.input.digest(), variant.fingerprint, variant.code) for variant in self.variants]
        return evals.EvalPlan(
            id=evals.new_id(),
            time=time.time(),
            digest=ids.digest(json.dumps(cases, sort_keys=True), variants, self.scorer.name),
            source=self.data.name,
            cases=len(cases),
            variants=[variant.name for variant in self.variants],
            scorer=self.scorer.name,
            # The local model answers one call at a time, so more would only add their waiting to the times.
            concurrency=self.concurrency or (1 if self.uses_local_model else _CONCURRENCY),
        )

    def input(self, plan: evals.EvalPlan, trial: int) -> tuple[Case, RunInput]:
        """What a report shows of a case goes with its runs, so that erasing those leaves none of its text."""
        row, column = plan.place(trial)
        case, variant = self.data.cases[row], self.variants[column]
        metadata: dict[str, Any] = {"eval": plan.id, "case": case.id, "variant": plan.variants[column]}
        if case.expected is not None:
            metadata["expected"] = case.expected if len(text := as_text(case.expected)) < SHOWN else text[:SHOWN]
        given = {"request": case.request, "inputs": variant.inputs_for(case), "metadata": metadata}
        return case, variant.input.model_copy(update=given | {"scope": case.scope or variant.input.scope})


def design(data: datasets.Data, options: EvalOptions, settings: Settings, tools: Mapping[str, AnyTool]) -> Design:
    given: dict[str, Any] = {key: value for key, value in options.items() if value is not None}
    own = validate(_Own, {key: value for key, value in given.items() if key not in _SHARED}, lambda _: "eval")
    shared = {"learn": False} | {key: given[key] for key in _SHARED if key in given}
    read = datasets.read(data, Columns(own.request_column, own.expected_column), own.limit)
    scorer = scorers.choose(own.scorer, read)
    variants = _variants(own, shared, settings, tools)
    if not own.repeat and any(ids.is_execution_id(case.id) for case in read.cases):
        _refuse_side_effects(variants, tools)
    for case, variant in product(read.cases, variants):
        inputs = variant.inputs_for(case)
        try:
            validate(RunInput, {"request": case.request, "inputs": inputs}, lambda _: "input")
            snapshot.with_defaults(variant.resolved.chain, inputs)
        except UsageError as error:
            raise UsageError(f"{case.where}: {str(error).removeprefix('input: ')}") from None
    return Design(read, variants, scorer, own.concurrency)


def _refuse_side_effects(variants: Sequence[Variant], tools: Mapping[str, AnyTool]) -> None:
    used = {name: tools[name] for variant in variants for name in variant.resolved.tools if name in tools}
    asking = {name for name, tool in used.items() if tool.spec.approval and tool.predicate is None}
    if acting := sorted(name for name, tool in used.items() if not tool.spec.idempotent and name not in asking):
        raise UsageError(
            f"These cases are real runs, and the eval would repeat their side effects through {', '.join(acting)}. "
            "Give those tools a stand-in or approval=True, or pass --yes (repeat=True) to call them for real."
        )


def _variants(own: _Own, shared: Mapping[str, Any], settings: Settings, tools: Mapping[str, AnyTool]) -> list[Variant]:
    pairs = list(product(own.chains or [DEFAULT_CHAIN], own.models or [settings.model]))
    if len(pairs) > MOST_VARIANTS:
        raise UsageError(f"That makes {len(pairs)} variants, and the limit is {MOST_VARIANTS}. Compare fewer at once.")
    known, variants = snapshot.known(settings, tools), list[Variant]()
    for chain, model in pairs:
        # A chain travels whole, so that editing its file does not change an eval that is under way.
        if isinstance(chain, str) and chain in known.chains:
            chain = files.available(settings.chains)[chain]
        given = build_input("-", cast(RunOptions, {**shared, "chain": chain, "model": model}), known)
        resolved = snapshot.of_input(given, settings, tools)
        steps = (step for each in (resolved.chain, *resolved.chains.values()) for step in each.steps)
        if step := next((step for step in steps if step.detach), None):
            raise UsageError(
                f"Step {step.name} detaches a chain, which the project's workers would run for real. "
                "Evaluate that chain by itself, or a copy of this one without `detach`."
            )
        parts = [resolved.chain.name] * (len(own.chains) > 1 or len(own.models) < 2) + [model] * (len(own.models) > 1)
        name = shorten(" / ".join(parts), 60)
        code = [source_of(tools[name].function) for name in sorted(resolved.tools) if name in tools]
        taken = any(other.name == name for other in variants)
        variants.append(Variant(f"{name} #{len(variants) + 1}" if taken else name, given, resolved, code))
    for one, other in combinations(variants, 2):
        if one.input.model != other.input.model and one.fingerprint == other.fingerprint:
            raise UsageError(
                f"No step of {one.resolved.chain.name} takes the run's model, so {one.name} and {other.name} would "
                "be the same. Remove `model` from the steps that you want to compare."
            )
    return variants


def _shaping(model: ModelSpec) -> dict[str, Any]:
    """Return the settings of a model that shape its answers, as release 0.1 wrote them if it could have."""
    settings = model.model_dump(
        mode="json", exclude={*_PACING, "provider", "compaction", "cache", "cached_price", "cache_write_price"}
    )
    if model.thinking is None:
        del settings["thinking"]
    temperature = 0.1 if model.temperature is None else model.temperature
    return settings | {"temperature": temperature, "fallback": model.fallback and _shaping(model.fallback)}
