"""The memo of a run's workflow: the few values that Temporal can show while no worker is running.

The client writes the memo when it starts a run, and the workflow adds to it. Both write `MemoFields`, and every reader
gets a `Memo`. The keys are stored in Temporal, so they never change.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, TypedDict

_LONGEST_TOKEN = 100
"""The characters that are kept of a digest or a trace context. Any Temporal client can write these."""


class MemoFields(TypedDict, total=False):
    """The keys to write to a memo. `Memo` says what each one means."""

    execution: str
    project: str
    scope: str | None
    store: str
    digest: str
    retry: str
    step: str
    traceparent: str
    version: str
    waiting: list[str]


@dataclass(frozen=True)
class Memo:
    """A memo as it was read. A key that is missing, or whose value has the wrong type, reads as its default."""

    execution: str = ""
    project: str | None = None
    scope: str | None = None
    scope_pending: bool = False
    """Whether the scope was written as null: the run is a follow-up, and its worker has yet to look the scope up."""
    store: str | None = None
    """The identity of the journal's store. It is set once a worker has begun the run."""
    digest: str | None = None
    """The digest of the request, which tells whether a second start with the same workflow id is the same request."""
    retry: str | None = None
    """The execution that this run retries."""
    step: str | None = None
    """The graph id of the step that detached this run."""
    traceparent: str | None = None
    """The caller's W3C trace context."""
    version: str | None = None
    """The digest of the caller's project files."""
    waiting: tuple[str, ...] = ()
    """The reasons for which the run is waiting, in words for people."""
    sealed: bool = False
    """Whether the memo was encoded by a codec that the reader lacks, so that nothing in it could be read."""

    @staticmethod
    def read(stored: object) -> Memo:
        """Parse the value that Temporal holds under the key `payloads.MEMO`."""
        fields = stored if isinstance(stored, dict) else {}

        def text(key: str, longest: int | None = None) -> str | None:
            value = fields.get(key)
            return value[:longest] if isinstance(value, str) else None

        waiting = fields.get("waiting")
        return Memo(
            execution=text("execution") or "",
            project=text("project"),
            scope=text("scope"),
            scope_pending="scope" in fields and fields["scope"] is None,
            store=text("store"),
            digest=text("digest", _LONGEST_TOKEN),
            retry=text("retry"),
            step=text("step"),
            traceparent=text("traceparent", _LONGEST_TOKEN),
            version=text("version", _LONGEST_TOKEN),
            waiting=tuple(map(str, waiting)) if isinstance(waiting, list) else (),
        )


def wait_reason(request: str, wants: str) -> str:
    """Return the entry in `waiting` for a request. Recorded histories hold it, so it never changes."""
    return {"question": f"an answer to {request}", "event": f"an event at {request}"}.get(
        wants, f"approval of {request}"
    )


def updated(stored: object, changes: MemoFields) -> dict[str, Any] | None:
    """Return a stored memo with some changes made, or None if they change nothing. Unknown keys are kept.

    An empty value counts as equal to a missing one. Each upsert is a workflow command, so this rule must not change.
    """
    fields = stored if isinstance(stored, dict) else {}
    if all((fields.get(key) or None) == (value or None) for key, value in changes.items()):
        return None
    return {**fields, **changes}
