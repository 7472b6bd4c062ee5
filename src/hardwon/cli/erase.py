"""The `cleanup` and `forget` commands."""

from __future__ import annotations

from collections.abc import Awaitable, Callable
from dataclasses import asdict
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from hardwon.cli.options import Json
from hardwon.cli.output import say, say_json
from hardwon.errors import UsageError
from hardwon.util.text import well_formed

if TYPE_CHECKING:
    from hardwon.client.client import Client
    from hardwon.core.payloads import Pruned

_LABELS = {"successes": "approaches"}
"""The counts that people know by another word than their JSON key."""


def cleanup(
    dry_run: Annotated[bool, Option("--dry-run", help="Count, and delete nothing.")] = False,
    as_json: Json = False,
) -> None:
    """Delete what retention no longer keeps."""
    from hardwon.client import erasing

    _erase(
        lambda client: erasing.cleanup(client, dry_run=dry_run),
        "Would delete" if dry_run else "Deleted",
        as_json,
    )


def forget(
    id: Annotated[str | None, Argument(metavar="[ID]", help="A run, a lesson or an example.")] = None,
    scope: Annotated[str | None, Option(metavar="NAME", help="Erase every run, lesson and example of a scope.")] = None,
    thread: Annotated[str | None, Option(metavar="ID", help="Erase every message of a thread.")] = None,
    as_json: Json = False,
) -> None:
    """Erase a run, a lesson, an example, a thread or a scope."""
    from hardwon.client import erasing
    from hardwon.core import evals
    from hardwon.evals import cancellation

    if sum(map(bool, (id, scope, thread))) != 1:
        raise UsageError("Give either an id, --thread or --scope.")
    if id:
        erase = cancellation.forget if evals.is_id(id) else erasing.forget
        _erase(lambda client: erase(client, well_formed(id)), "Erased", as_json)
    elif scope:
        _erase(lambda client: erasing.forget_scope(client, well_formed(scope)), "Erased", as_json)
    elif thread:
        _erase(lambda client: erasing.forget_thread(client, well_formed(thread)), "Erased", as_json)


def _erase(work: Callable[[Client], Awaitable[Pruned]], verb: str, as_json: bool) -> None:
    from hardwon.cli.session import open_services, with_client

    counts = asdict(with_client(open_services(), work))
    if as_json:
        say_json(counts)
        return
    redacted = counts.pop("redacted", [])
    say(f"{verb} " + ", ".join(f"{_LABELS.get(name, name)}: {number:,}" for name, number in counts.items()))
    if redacted:
        say(f"Took quotations out of: {', '.join(redacted)}")
        say("Those runs keep what their own models wrote after reading them. `hardwon forget ID` erases a run whole.")
