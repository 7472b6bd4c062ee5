"""Runs a project's own chains, tools and MCP servers with every model scripted, and no graph or search."""

from __future__ import annotations

import os
import re
import uuid
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from typing import Unpack

from hardwon.client.inputs import RunOptions
from hardwon.core.result import ChainFailed, Result
from hardwon.evals.datasets import Data
from hardwon.evals.design import EvalOptions
from hardwon.evals.report import EvalReport
from hardwon.evals.runner import Evaluation
from hardwon.runner.blocking import wait_in_thread
from hardwon.runner.foreground import Foreground
from hardwon.settings import models
from hardwon.settings.loading import Settings, load_settings
from hardwon.settings.providers import COMPATIBLE, PROVIDERS
from hardwon.settings.schema import ModelEntry
from hardwon.testing.model import ScriptedModel
from hardwon.testing.people import Answers, Approve, Events, answering
from hardwon.tools.definition import AnyTool, LibraryTool, Lifespan
from hardwon.worker.services import Services

_OUTSIDE = re.compile(r"(OPENAI|ANTHROPIC|TEMPORAL|NEO4J|OTEL|LANGSMITH|LANGCHAIN|HARDWON(?!_CACHE))_")
_SCRIPTED_AS = {"responses": "openai", "messages": "anthropic"}
"""The provider that stands in for an API. Any other is scripted as Chat Completions."""


class OfflineProject:
    """Runs chains against a scripted model.

    The first run starts a Temporal server in `home`, which the owner of that folder must stop. Each run reads the
    settings anew from `folder`, which is the current folder by default.
    """

    def __init__(self, model: ScriptedModel, home: Path, folder: str | Path | None = None) -> None:
        self.model = model
        self.folder = folder
        self._home = home
        self._name = f"test-{uuid.uuid4().hex[:12]}"

    def run(
        self,
        request: str,
        *,
        id: str | None = None,
        tools: Iterable[AnyTool | LibraryTool] = (),
        lifespan: Lifespan | None = None,
        approve: Approve = False,
        answers: Answers = (),
        events: Events = (),
        **options: Unpack[RunOptions],
    ) -> Result:
        """Run a chain as `hardwon.run` does. `approve`, `answers` and `events` end the run's waits."""
        with answering(approve, answers, events) as attend:
            foreground = Foreground(self._services(), [*tools, *filter(None, [lifespan])], attend=attend)
            result = wait_in_thread(foreground.run(request, id, **options))
        if result.status != "completed":
            raise ChainFailed(result)
        return result

    def evaluate(
        self,
        data: Data,
        *,
        tools: Iterable[AnyTool | LibraryTool] = (),
        lifespan: Lifespan | None = None,
        approve: Approve = False,
        answers: Answers = (),
        events: Events = (),
        **options: Unpack[EvalOptions],
    ) -> EvalReport:
        """Run an eval as `hardwon.evaluate` does."""
        more: list[AnyTool | LibraryTool | Lifespan] = [*tools, *filter(None, [lifespan])]
        with answering(approve, answers, events) as attend:
            evaluation = Evaluation(self._services(), "call it again.", tools=more, attend=attend)
            return wait_in_thread(evaluation.run(data, options))

    def _services(self) -> Services:
        real = load_settings(Path(self.folder) if self.folder else None)
        entries = {alias: _scripted(real, alias, self.model.url) for alias in {*real.file.models, models.LOCAL}}
        file = real.file.model_copy(update={"project": self._name, "graph": False, "search": None, "models": entries})
        env = {name: value for name, value in real.env.items() if not _OUTSIDE.match(name)} | {
            "HARDWON_HOME": str(self._home),
            "OPENAI_BASE_URL": self.model.url,
            "TEMPORAL_CONFIG_FILE": os.devnull,
        }
        return Services(replace(real, file=file, env=env))


def _scripted(settings: Settings, alias: str, url: str) -> ModelEntry:
    """Return a model's entry with the settings that shape its requests, and without its address and key."""
    entry = settings.file.models.get(alias, ModelEntry())
    kept = entry.model_dump(exclude={"base_url", "api_key_env", "headers", "requests_per_second"}, exclude_unset=True)
    if entry.provider:
        kept |= {"provider": _SCRIPTED_AS.get(PROVIDERS[entry.provider].api, COMPATIBLE), "base_url": url}
    if models.is_local(settings, alias):
        local = models.resolve(settings, alias, with_fallback=False)
        kept |= local.model_dump(include=ModelEntry.model_fields.keys() - {"fallback", "requests_per_second"})
    elif (entry.name or alias) == models.LOCAL:
        kept["name"] = "scripted"  # without its base_url, that name would start the local model
    return ModelEntry(**kept)
