"""Builds an eval's design (its cases, variants and scorer), and checks it before any model is called."""

from __future__ import annotations

import json
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import astuple, dataclass, field, replace
from itertools import combinations, product
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import Field

from hardwon import limits
from hardwon.client.inputs import AnyChain
from hardwon.core import evals, ids
from hardwon.core.chain import Strict
from hardwon.core.inputs import DEFAULT_CHAIN, RunInput
from hardwon.core.validation import validate
from hardwon.errors import UsageError
from hardwon.evals import datasets, judge, scorers
from hardwon.evals.cases import Case, Columns
from hardwon.evals.practice import Practice
from hardwon.evals.variants import CaseOptions, Variant, default_concurrency
from hardwon.settings import models
from hardwon.settings.loading import Settings
from hardwon.settings.providers import DEFAULT_IN_0_1, default_model
from hardwon.tools.definition import AnyTool
from hardwon.util.text import as_text, shorten

MOST_VARIANTS = 8
MOST_ATTEMPTS = 10
SHOWN = 2000
"""The most characters of a request, an expected value or an answer that a report keeps."""

_RUN_OPTIONS = ("protocol", "max_turns", "scope", "inputs", "budget", "lessons", "learn")


class EvalOptions(CaseOptions, total=False):
    chains: Sequence[AnyChain]
    models: Sequence[str]
    """Each chain runs with each model. The first pair is the baseline."""
    compare: Literal["lessons"] | None
    """Compare one chain without and with what the project has learnt."""
    scorer: str | scorers.Function
    judge_model: str | None
    expected_column: str | None
    attempts: int
    thumbs_only: bool
    share: bool
    repeat: bool
    """Whether cases exported from real runs may use tools with side effects."""


class EvalSettings(Strict):
    """The options that belong to the eval itself and are not passed to its runs."""

    chains: list[Any] = []
    models: list[str] = []
    compare: Literal["lessons"] | None = None
    scorer: Any = "exact"
    judge_model: str | None = None
    attempts: Annotated[int, Field(ge=1, le=MOST_ATTEMPTS)] = 1
    thumbs_only: bool = False
    share: bool = False
    request_column: str | None = None
    expected_column: str | None = None
    limit: Annotated[int, Field(ge=1, lt=2**31)] | None = None
    concurrency: Annotated[int, Field(ge=1, le=limits.CONCURRENCY)] | None = None
    repeat: bool = False


@dataclass(frozen=True)
class Design:
    """Everything that an eval runs. It stays in the calling process, and only its `plan` is stored."""

    data: datasets.DataSet
    variants: list[Variant]
    scorer: scorers.Scorer | judge.Judge
    concurrency: int | None
    former_variants: list[Variant] | None = None
    """The variants with release 0.1's default model, if the eval names no model."""
    practice: Practice = field(default_factory=Practice)

    @property
    def learns(self) -> bool:
        return self.variants[-1].input.learn

    @property
    def uses_local_model(self) -> bool:
        snapshots = [variant.resolved for variant in self.variants]
        if isinstance(self.scorer, judge.Judge):
            snapshots.append(self.scorer.resolved)
        return any(models.any_local(resolved.models.values()) for resolved in snapshots)

    def digest(self, *, as_in_0_1: bool = False) -> str:
        """Return a digest that is equal for two evals that do the same thing."""
        cases = [(c.id, c.request, c.expected, c.inputs, c.scope, c.fields) for c in self.data.cases]
        variants = []
        for variant in self.variants:
            parts = variant.fingerprint
            tools = parts.code if as_in_0_1 else parts.code + parts.newer_specs
            variants.append((variant.input.digest(), parts.snapshot, tools))
        practice = [] if self.practice == Practice() else [astuple(self.practice)]
        return ids.digest(json.dumps(cases, sort_keys=True), variants, self.scorer.name, *practice)

    def matches(self, plan: evals.EvalPlan) -> bool:
        """Return whether a stored plan, of this release or of 0.1, was made from the same design."""
        return plan.digest == self.digest() or plan.digest == self.digest(as_in_0_1=True)

    def matches_with_former_default(self, plan: evals.EvalPlan) -> bool:
        """Return whether a stored plan was made from this design with release 0.1's default model."""
        return self.former_variants is not None and replace(self, variants=self.former_variants).matches(plan)

    def plan(self) -> evals.EvalPlan:
        """Return the record of a new eval with this design."""
        return evals.EvalPlan(
            id=evals.new_id(),
            time=time.time(),
            digest=self.digest(),
            source=self.data.name,
            cases=len(self.data.cases),
            variants=[variant.name for variant in self.variants],
            scorer=self.scorer.name,
            concurrency=self.concurrency or default_concurrency(self.uses_local_model),
        )

    def input(self, plan: evals.EvalPlan, trial: int) -> tuple[Case, RunInput]:
        """Return a trial's case and the input of its run.

        The text that a report shows is stored in the run's metadata, so erasing the run leaves none of the case's text.
        Only the last variant teaches, since a case that an earlier variant had taught would flatter the later ones.
        """
        row, column = plan.place(trial)
        case, variant = self.data.cases[row], self.variants[column]
        metadata: dict[str, Any] = {"eval": plan.id, "case": case.id, "variant": plan.variants[column]}
        if case.expected is not None:
            metadata["expected"] = case.expected if len(text := as_text(case.expected)) < SHOWN else text[:SHOWN]
        teaches = self.learns and column == len(self.variants) - 1
        return case, variant.input_for(case, metadata).model_copy(update={"learn": teaches})


def design(data: datasets.Data, options: EvalOptions, settings: Settings, tools: Mapping[str, AnyTool]) -> Design:
    """Read the cases, resolve the variants and choose the scorer. Raises UsageError for any mistake in them."""
    given: dict[str, Any] = {key: value for key, value in options.items() if value is not None}
    own = validate(
        EvalSettings, {key: value for key, value in given.items() if key not in _RUN_OPTIONS}, lambda _: "eval"
    )
    shared = {"learn": False} | {key: given[key] for key in _RUN_OPTIONS if key in given}
    read = datasets.read(data, Columns(own.request_column, own.expected_column), own.limit)
    practice = Practice(attempts=own.attempts, thumbs_only=own.thumbs_only, share=own.share)
    if practice != Practice() and not shared["learn"]:
        raise UsageError("--attempts, --thumbs-only and --share say how an eval learns. Add --learn.")
    scorer = _scorer(own, read, settings)
    variants = _variants(own, shared, settings, tools)
    if not own.repeat and any(ids.is_execution_id(case.id) for case in read.cases):
        _refuse_side_effects(variants, tools)
    for case, variant in product(read.cases, variants):
        variant.check(case)
    former_variants = None
    if not own.models and settings.model == default_model(settings.env, settings.file.models):
        with suppress(UsageError):  # these settings may give no way to call that model
            former_variants = _variants(own, shared, replace(settings, model=DEFAULT_IN_0_1), tools)
    return Design(read, variants, scorer, own.concurrency, former_variants, practice)


def _scorer(own: EvalSettings, data: datasets.DataSet, settings: Settings) -> scorers.Scorer | judge.Judge:
    if isinstance(own.scorer, str) and own.scorer.startswith(judge.PREFIX) and not _is_in_judge_module(own.scorer):
        return judge.load(own.scorer, own.judge_model, settings)
    if own.judge_model:
        raise UsageError("--judge-model is the model of a judge. Add --scorer judge:FILE.")
    return scorers.choose(own.scorer, data)


def _is_in_judge_module(scorer: str) -> bool:
    """Return whether `judge:NAME` is a MODULE:NAME, which names a function in the user's own judge.py."""
    name = scorer.removeprefix(judge.PREFIX)
    return name.isidentifier() and not Path(name).exists() and Path("judge.py").is_file()


def _refuse_side_effects(variants: Sequence[Variant], tools: Mapping[str, AnyTool]) -> None:
    """Raise UsageError if the variants use a tool that has side effects and does not always ask for approval."""
    used = {name: tools[name] for variant in variants for name in variant.resolved.reachable(tools)}
    asking = {name for name, tool in used.items() if tool.spec.approval and tool.predicate is None}
    if acting := sorted(name for name, tool in used.items() if not tool.spec.idempotent and name not in asking):
        raise UsageError(
            f"These cases are real runs, and the eval would repeat their side effects through {', '.join(acting)}. "
            "Give those tools a stand-in or approval=True, or pass --yes (repeat=True) to call them for real."
        )


def _variants(
    own: EvalSettings, shared: Mapping[str, Any], settings: Settings, tools: Mapping[str, AnyTool]
) -> list[Variant]:
    """Return a variant for each pair of a chain and a model, or the two variants that `compare` asks for."""
    pairs = list(product(own.chains or [DEFAULT_CHAIN], own.models or [settings.model]))
    if len(pairs) > MOST_VARIANTS:
        raise UsageError(f"That makes {len(pairs)} variants, and the limit is {MOST_VARIANTS}. Compare fewer at once.")
    if own.compare and (len(pairs) > 1 or not shared.get("lessons", True)):
        raise UsageError("--compare lessons takes one chain and one model. Give one of each, and no --no-lessons.")
    variants = list[Variant]()
    for chain, model in pairs:
        variant = Variant.of({**shared, "chain": chain, "model": model}, settings, tools)
        resolved = variant.resolved
        steps = (step for each in (resolved.chain, *resolved.chains.values()) for step in each.steps)
        if step := next((step for step in steps if step.detach), None):
            raise UsageError(
                f"Step {step.name} detaches a chain, which the project's workers would run for real. "
                "Evaluate that chain by itself, or a copy of this one without `detach`."
            )
        name_parts = []
        if len(own.chains) > 1 or len(own.models) < 2:
            name_parts.append(resolved.chain.name)
        if len(own.models) > 1:
            name_parts.append(model)
        name = shorten(" / ".join(name_parts), 60)
        if any(other.name == name for other in variants):
            name = f"{name} #{len(variants) + 1}"
        variants.append(replace(variant, name=name))
    for one, other in combinations(variants, 2):
        if one.input.model != other.input.model and one.fingerprint == other.fingerprint:
            raise UsageError(
                f"No step of {one.resolved.chain.name} takes the run's model, so {one.name} and {other.name} would "
                "be the same. Remove `model` from the steps that you want to compare."
            )
    if own.compare:
        (only,) = variants
        without = replace(only, name="without lessons", input=only.input.model_copy(update={"lessons": False}))
        return [without, replace(only, name="with lessons")]
    return variants
