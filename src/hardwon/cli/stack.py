"""up, down, status and env."""

from __future__ import annotations

import asyncio
import shlex
from dataclasses import asdict
from pathlib import Path
from typing import Any

from hardwon.cli.output import note, say, say_json
from hardwon.cli.session import open_services, wait_for
from hardwon.errors import HardwonError, UsageError
from hardwon.settings import models
from hardwon.util.urls import without_login
from hardwon.worker.services import Services


def up(model: str | None, as_json: bool) -> None:
    services = open_services(model)
    local_model = models.is_local(services.settings, services.settings.model)
    if model and not local_model:
        raise UsageError("Only the local model can be started here. Use --model local.")
    wait_for(services.start(model=local_model or services.stack.model() is not None, strict=True))
    _print(wait_for(_status(services)), as_json)


def down() -> None:
    stopped = open_services().stack.down()
    note(f"Stopped {', '.join(stopped)}. The data stays." if stopped else "Nothing was running.")


def status(as_json: bool) -> None:
    _print(wait_for(_status(open_services())), as_json)


def env() -> None:
    services = open_services()
    temporal = services.stack.temporal() if services.temporal_is_local else None
    neo4j = services.stack.neo4j() if services.graph_is_local else None
    if not temporal and not neo4j:
        raise HardwonError("No local service has been started. Run `hardwon up` first.")
    values: dict[str, str] = {}
    if temporal:
        values |= {"TEMPORAL_ADDRESS": temporal.address, "TEMPORAL_NAMESPACE": temporal.namespace}
    if neo4j:
        values |= {"NEO4J_URI": neo4j.uri, "NEO4J_USERNAME": neo4j.username, "NEO4J_PASSWORD": neo4j.password}
    for name, value in values.items():
        say(f"export {name}={shlex.quote(value)}")
    if temporal:
        say(f'export PATH={shlex.quote(str(Path(temporal.cli).parent))}:"$PATH"')


async def _status(services: Services) -> dict[str, dict[str, Any]]:
    temporal, neo4j = await asyncio.gather(_temporal(services), _neo4j(services))
    model = services.stack.model()
    return {"temporal": temporal, "neo4j": neo4j} | ({"model": _described(model)} if model else {})


async def _temporal(services: Services) -> dict[str, Any]:
    blank = {"running": False, "address": None, "namespace": None, "pid": None, "cli": None}
    if services.temporal_is_local:
        return blank | _described(services.stack.temporal())
    options = services.temporal_options()
    named = blank | {"address": options.get("target_host"), "namespace": options.get("namespace", "default")}
    try:
        await services.connect_temporal()
    except HardwonError as error:
        return named | {"error": str(error)}
    return named | {"running": True}


async def _neo4j(services: Services) -> dict[str, Any]:
    blank = {"running": False, "uri": None, "pid": None}
    if services.graph_is_local or (graph := services.open_graph()) is None:
        return blank | _described(services.stack.neo4j())
    named = blank | {"uri": without_login(services.graph_address().uri)}
    try:
        await graph.connection.prepare()
    except HardwonError as error:
        return named | {"error": str(error)}
    return named | {"running": True}


def _described(info: Any) -> dict[str, Any]:
    facts = {key: value for key, value in (asdict(info) if info else {}).items() if key != "password"}
    return facts if facts.get("running") else facts | {"pid": None}


def _print(services: dict[str, dict[str, Any]], as_json: bool) -> None:
    if as_json:
        return say_json(services)
    for name, facts in services.items():
        places = [facts.get(key) for key in ("address", "uri", "base_url", "error")]
        places.append(facts["running"] and facts.get("ui") and f"UI {facts['ui']}")
        say(f"{name:9} {'running' if facts['running'] else 'stopped':8} {'  '.join(filter(None, places))}".rstrip())
        if warning := facts.get("warning"):
            say(f"{'':9} {warning}")
    return None
