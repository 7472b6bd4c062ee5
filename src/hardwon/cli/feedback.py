"""The `feedback` and `withdraw` commands."""

from __future__ import annotations

from dataclasses import asdict
from datetime import UTC, date, datetime, timedelta
from typing import Annotated

from typer import Option

from hardwon.cli.lessons import Share, with_memory
from hardwon.cli.options import AnyScope, Id, Json
from hardwon.cli.output import say, say_json
from hardwon.errors import UsageError
from hardwon.util.text import shorten


def feedback(
    id: Id,
    good: Annotated[bool, Option("--good", help="The answer was right. The run becomes an example.")] = False,
    bad: Annotated[bool, Option("--bad", help="The answer was wrong.")] = False,
    score: Annotated[float | None, Option(metavar="N", help="From 0, which is --bad, to 1, which is --good.")] = None,
    comment: Annotated[str, Option(metavar="TEXT", help="What later runs should know. It becomes a lesson.")] = "",
    correction: Annotated[str | None, Option(metavar="ANSWER", help="The right answer. It becomes an example.")] = None,
    share: Share = False,
    by: Annotated[str | None, Option(metavar="NAME", help="Whose feedback it is.")] = None,
    as_json: Json = False,
) -> None:
    """Say whether a run's answer was right, and correct it."""
    from hardwon.cli.session import open_services, with_client

    verdicts = sum([good, bad, score is not None])
    if verdicts > 1 or not (verdicts or correction):
        raise UsageError("Give one of --good, --bad and --score. A --correction alone counts as --bad.")
    chosen = 1.0 if good else score or 0.0
    result = with_client(
        open_services(),
        lambda client: client.feedback(id, chosen, comment=comment, correction=correction, share=share, by=by),
    )
    return say_json(asdict(result)) if as_json else say(f"{result.id} scored {result.score:g}\n{result.seen_by}")


def withdraw(
    source: Annotated[str | None, Option(metavar="NAME", help="A data set's file name, such as cases.csv.")] = None,
    day: Annotated[str | None, Option(metavar="DATE", help="A day in UTC: 2026-03-01, today or yesterday.")] = None,
    scope: AnyScope = None,
    dry_run: Annotated[bool, Option("--dry-run", help="Count, and withdraw nothing.")] = False,
    as_json: Json = False,
) -> None:
    """Stop giving what one data set or one day taught."""
    chosen = None if day is None else _day(day)
    counts = asdict(
        with_memory(lambda memory: memory.withdraw(source=source, day=chosen, scope=scope, dry_run=dry_run))
    )
    listed = ", ".join(f"{name}: {number:,}" for name, number in counts.items())
    return say_json(counts) if as_json else say(f"{'Would withdraw' if dry_run else 'Withdrew'} {listed}")


def _day(text: str) -> date:
    if (days_ago := {"today": 0, "yesterday": 1}.get(text.lower())) is not None:
        return datetime.now(UTC).date() - timedelta(days=days_ago)
    try:
        return date.fromisoformat(text)
    except ValueError:
        raise UsageError(
            f"--day takes today, yesterday or a date such as 2026-03-01, not {shorten(text, 40)!r}."
        ) from None
