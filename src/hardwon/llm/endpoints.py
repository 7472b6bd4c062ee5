"""The endpoints that one worker calls."""

from __future__ import annotations

from hardwon.core.records import ModelSpec
from hardwon.errors import UsageError
from hardwon.llm.endpoint import Endpoint
from hardwon.settings import models
from hardwon.settings.loading import Settings


class Endpoints:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._endpoints: dict[tuple[models.Address, str], Endpoint] = {}

    def get(self, model: ModelSpec) -> Endpoint:
        """A run names its model, and this worker's settings give the address and the key."""
        if model.declared and model.alias not in self._settings.file.models:
            raise UsageError(f"This worker's hardwon.toml has no [models.{model.alias}]. Add it.")
        key = (models.address(self._settings, model.alias), model.name)
        if key not in self._endpoints:
            self._endpoints[key] = Endpoint(*key)
        return self._endpoints[key]

    def all(self) -> list[Endpoint]:
        return list(self._endpoints.values())

    async def close(self) -> None:
        for endpoint in self._endpoints.values():
            await endpoint.close()
