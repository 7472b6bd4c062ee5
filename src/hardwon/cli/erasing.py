"""cleanup and forget."""

from __future__ import annotations

from collections.abc import Awaitable, Callable
from dataclasses import asdict

from hardwon.cli.output import say, say_json
from hardwon.cli.session import open_services, with_client
from hardwon.client import erasing
from hardwon.client.client import Client
from hardwon.core import evals
from hardwon.core.payloads import Pruned
from hardwon.errors import UsageError
from hardwon.evals import cancellation
from hardwon.util.text import well_formed


def cleanup(dry_run: bool, as_json: bool) -> None:
    _erase(
        lambda client: erasing.cleanup(client, dry_run=dry_run),
        "Would delete" if dry_run else "Deleted",
        as_json,
    )


def forget(id: str | None, scope: str | None, as_json: bool) -> None:
    if id and not scope:
        erase = cancellation.forget if evals.is_id(id) else erasing.forget
        _erase(lambda client: erase(client, well_formed(id)), "Erased", as_json)
    elif scope and not id:
        _erase(lambda client: erasing.forget_scope(client, well_formed(scope)), "Erased", as_json)
    else:
        raise UsageError("Give either an id or --scope.")


def _erase(work: Callable[[Client], Awaitable[Pruned]], verb: str, as_json: bool) -> None:
    counts = asdict(with_client(open_services(), work))
    if as_json:
        say_json(counts)
        return
    redacted = counts.pop("redacted", [])
    say(f"{verb} " + ", ".join(f"{name}: {number:,}" for name, number in counts.items()))
    if redacted:
        say(f"Took quotations out of: {', '.join(redacted)}")
        say("Those runs keep what their own models wrote after reading them. `hardwon forget ID` erases a run whole.")
