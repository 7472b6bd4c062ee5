"""The `up`, `down`, `status` and `env` commands, which manage the local stack."""

from __future__ import annotations

import shlex
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Option

from hardwon.cli.options import Json
from hardwon.cli.output import note, say, say_json
from hardwon.errors import HardwonError, UsageError

if TYPE_CHECKING:
    from hardwon.worker.services import Services


def up(
    model: Annotated[str | None, Option(metavar="local", help="Serve the local model too.")] = None,
    as_json: Json = False,
) -> None:
    """Start local Temporal and Neo4j, installing them if needed."""
    from hardwon.cli.session import open_services, wait_for
    from hardwon.settings import models

    services = open_services(model)
    local_model = models.is_local(services.settings, services.settings.model)
    if model and not local_model:
        raise UsageError("Only the local model can be started here. Use --model local.")
    wait_for(services.start(model=local_model or services.stack.model() is not None, strict=True))
    _print(wait_for(_status(services)), as_json)


def down(as_json: Json = False) -> None:
    """Stop the local stack. Its data stays."""
    from hardwon.cli.session import open_services

    stopped = open_services().stack.down()
    note(f"Stopped {', '.join(stopped)}. The data stays." if stopped else "Nothing was running.")
    if as_json:
        say_json({"stopped": stopped})


def status(as_json: Json = False) -> None:
    """Say what is running."""
    from hardwon.cli.session import open_services, wait_for

    services = open_services()
    _print(wait_for(_status(services)) | {"workers": wait_for(_workers(services))}, as_json)


def env(as_json: Json = False) -> None:
    """Print export lines for the Temporal CLI and Neo4j clients."""
    from hardwon.cli.session import open_services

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
    if as_json:
        say_json(values)
        return
    for name, value in values.items():
        say(f"export {name}={shlex.quote(value)}")
    if temporal:
        say(f'export PATH={shlex.quote(str(Path(temporal.cli).parent))}:"$PATH"')


async def _status(services: Services) -> dict[str, dict[str, Any]]:
    import asyncio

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
    from hardwon.util.http import without_login

    blank = {"running": False, "uri": None, "pid": None}
    if services.graph_is_local or (graph := services.open_graph()) is None:
        return blank | _described(services.stack.neo4j())
    named = blank | {"uri": without_login(services.graph_address().uri)}
    try:
        await graph.connection.prepare()
    except HardwonError as error:
        return named | {"error": str(error)}
    return named | {"running": True}


async def _workers(services: Services) -> dict[str, Any]:
    from hardwon.journal import workers

    try:
        found = await workers.live(services.open_journal())
    except HardwonError as error:
        return {"running": None, "serving": [], "error": str(error)}
    project = services.settings.project
    names = ", ".join(f"{worker.host} pid {worker.pid}" for worker in found)
    summary = (
        f"serving {project}: {names}" if found else f"No worker serves {project}. Start one with `hardwon worker`."
    )
    return {
        "running": bool(found),
        "serving": [worker.model_dump(include={"host", "pid", "queue"}) for worker in found],
        "summary": summary,
    }


def _described(info: Any) -> dict[str, Any]:
    """Return what is known of a local server, without its password. A stopped server has no pid."""
    fields = {key: value for key, value in (asdict(info) if info else {}).items() if key != "password"}
    return fields if fields.get("running") else fields | {"pid": None}


def _print(services: dict[str, dict[str, Any]], as_json: bool) -> None:
    if as_json:
        return say_json(services)
    for name, fields in services.items():
        details = [fields.get(key) for key in ("address", "uri", "base_url", "summary", "error")]
        if fields["running"] and fields.get("ui"):
            details.append(f"UI {fields['ui']}")
        state = "unknown" if fields["running"] is None else "running" if fields["running"] else "stopped"
        say(f"{name:9} {state:8} {'  '.join(filter(None, details))}".rstrip())
        if warning := fields.get("warning"):
            say(f"{'':9} {warning}")
    return None
