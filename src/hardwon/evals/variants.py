"""A variant: one chain with one model, through which an eval or a batch runs its cases."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, TypedDict, cast

from hardwon.activities import snapshot
from hardwon.activities.snapshot import Snapshot
from hardwon.chains import files
from hardwon.client.inputs import RunOptions, build_input
from hardwon.core.chain import Budget, Protocol, PythonChain
from hardwon.core.inputs import RunInput
from hardwon.core.validation import validate
from hardwon.errors import UsageError
from hardwon.evals.cases import Case, column_name, is_blank
from hardwon.evals.fingerprints import Fingerprint, fingerprint
from hardwon.settings.loading import Settings
from hardwon.tools.definition import AnyTool
from hardwon.tools.loading import python_chains

_CONCURRENCY = 4


class CaseOptions(TypedDict, total=False):
    """The options that evals and batches share."""

    request_column: str | None
    limit: int | None
    concurrency: int | None
    protocol: Protocol | None
    max_turns: int | None
    scope: str | None
    inputs: Mapping[str, Any] | None
    budget: Budget | Mapping[str, Any] | None
    """The budget of each single run."""
    lessons: bool
    learn: bool


@dataclass(frozen=True)
class Variant:
    name: str
    input: RunInput
    """The input that all of the variant's runs share. Each case adds its own request and inputs."""
    resolved: Snapshot
    fingerprint: Fingerprint
    function: PythonChain | None = None

    @staticmethod
    def of(options: Mapping[str, Any], settings: Settings, tools: Mapping[str, AnyTool]) -> Variant:
        """Resolve the options of a run, which name a chain and a model. Raises UsageError."""
        known, chain = snapshot.known(settings, tools), options["chain"]
        # The input holds the whole chain, so that editing its file does not change the cases that are still to run.
        if isinstance(chain, str) and chain in known.chains and chain not in known.functions:
            chain = files.available(settings.chains)[chain]
        given = build_input("-", cast(RunOptions, {**options, "chain": chain}), known)
        resolved = snapshot.of_input(given, settings, tools)
        function = python_chains(tools)[named.name] if (named := resolved.chain.steps[0].function) else None
        return Variant(resolved.chain.name, given, resolved, fingerprint(resolved, tools), function)

    def check(self, case: Case) -> None:
        """Raise UsageError, with the case's line, if a run would refuse the case."""
        inputs = self._inputs_for(case)
        try:
            validate(RunInput, {"request": case.request, "inputs": inputs}, lambda _: "input")
            inputs = snapshot.with_defaults(self.resolved.chain, inputs)
            if self.function:
                self.function.check_inputs(inputs)
        except UsageError as error:
            raise UsageError(f"{case.where}: {str(error).removeprefix('input: ')}") from None

    def input_for(self, case: Case, metadata: Mapping[str, Any]) -> RunInput:
        """Return the input of a case's run."""
        given = {"request": case.request, "inputs": self._inputs_for(case), "metadata": metadata}
        return self.input.model_copy(update=given | {"scope": case.scope or self.input.scope})

    def _inputs_for(self, case: Case) -> dict[str, Any]:
        """Return the chain inputs for a case. A column that has the name of a chain input supplies that input."""
        names = self.function.input_schema["properties"] if self.function else self.resolved.chain.inputs
        named = {name: case.fields.get(column_name(name)) for name in names}
        return {**self.input.inputs, **{k: v for k, v in named.items() if not is_blank(v)}, **case.inputs}


def default_concurrency(uses_local_model: bool) -> int:
    """Return how many runs go on at once, unless the user says.

    The local model answers one call at a time. Concurrent runs would only queue up and distort the timings.
    """
    return 1 if uses_local_model else _CONCURRENCY
