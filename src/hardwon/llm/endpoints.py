"""The endpoints that one worker calls."""

from __future__ import annotations

from contextlib import suppress

from hardwon.core.records import ModelSpec
from hardwon.errors import UsageError
from hardwon.llm.endpoint import Endpoint
from hardwon.llm.errors import ModelError
from hardwon.settings import models
from hardwon.settings.loading import Settings


class Endpoints:
    """Keeps one `Endpoint` for each address and model, so that a worker's runs share what is learnt about it."""

    def __init__(self, settings: Settings) -> None:
        self._scrub = settings.scrubber()
        self._settings = settings
        self._endpoints: dict[tuple[models.Address, str], Endpoint] = {}

    def get(self, model: ModelSpec) -> Endpoint:
        """Return the endpoint of a run's model. The address and the key come from this worker's settings."""
        if model.declared and model.alias not in self._settings.file.models:
            raise UsageError(f"This worker's hardwon.toml has no [models.{model.alias}]. Add it.")
        key = (models.address(self._settings, model.alias), model.name)
        if key not in self._endpoints:
            if key[0].provider == "bedrock":
                self._settings.share("AWS_")
            self._endpoints[key] = Endpoint(*key, self._scrub)
        return self._endpoints[key]

    async def open_default(self) -> None:
        """Import the libraries of the default model, ahead of the first call."""
        with suppress(UsageError, ModelError):  # a run that needs the model says what is wrong
            await self.get(models.resolve(self._settings, self._settings.model, with_fallback=False)).open()

    def all(self) -> list[Endpoint]:
        return list(self._endpoints.values())

    async def close(self) -> None:
        for endpoint in self._endpoints.values():
            await endpoint.close()
