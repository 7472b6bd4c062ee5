"""Decides how much of a stored failure a run may see. Every lesson that a run gets from the graph is built here."""

from __future__ import annotations

import re

from hardwon.core.records import Failure, Lesson
from hardwon.graph.connection import Row
from hardwon.learning.lesson_text import arguments_of, mask, tool_of
from hardwon.learning.redaction import Incident, Redacted, Redactor, blank_error

_NUMBER = re.compile(r"\d(?:[.,/-]?\d)+")


async def quote(failure: Row, cluster: Row, score: float, named: bool, redactor: Redactor) -> Lesson | None:
    """Build the lesson that a run is given for a stored failure.

    The lesson includes values only if the receiving run named its scope (`named`) and the failure is not marked
    private. The result is None if nothing is left of the lesson without its values.
    """
    common = {
        "id": failure["id"],
        "execution_id": failure["executionId"],
        "score": score,
        "cluster": cluster["id"],
        "tool": failure["tool"],
        "agent": failure["agentName"],
        "cured": failure["solves"] is not None,
        "is_comment": bool(failure["teaching"] and failure["executionId"]),
    }
    request = mask(failure["taskDescription"] or "", 300)
    if named and not failure["private"]:
        return Lesson(
            **common,
            error_message=mask(failure["errorMessage"], 300),
            lesson=cluster["lesson"] or cluster["written"] or failure["lessons"],
            request=request,
            failing_call=failure["failingCall"],
            working_calls=failure["workingCalls"] or [],
        )
    redacted, edited = await _redacted(failure, redactor), cluster["lesson"] or ""
    is_blank = redacted.error == blank_error(failure["errorType"])
    if is_blank and not (edited or failure["tool"] or failure["workingCalls"]):
        return None
    # Values that a person leaves in an edited lesson are shared on purpose. The copy guard still needs to know them.
    quoted = set(_NUMBER.findall(edited))
    return Lesson(
        **common,
        error_message=redacted.error,
        lesson=edited or (cluster["writtenRedacted"] and cluster["written"]) or redacted.lesson,
        has_values=False,
        request=" ".join(number for number in _NUMBER.findall(request) if number in quoted),
        working_calls=[call for call in failure["workingCalls"] or () if call in edited],
    )


async def _redacted(failure: Row, redactor: Redactor) -> Redacted:
    """Return a failure's error and lesson without values, wording them now if they were not stored."""
    if failure["pinned"]:  # a person wrote it for these runs
        return Redacted(mask(failure["errorMessage"], 300), failure["lessons"])
    if failure["redactedLesson"]:
        return Redacted(failure["redactedError"], failure["redactedLesson"])
    # The failure was stored by release 0.1, or by a run that named the scope "default".
    specs, working = redactor.specs, failure["workingCalls"] or []
    schema = specs[failure["tool"]].parameters if failure["tool"] in specs else {}
    candidates = schema.get("required") or list(schema.get("properties", ()))
    only_parameter = candidates[0] if len(candidates) == 1 else ""
    incident = Incident(
        Failure(type=failure["errorType"], message=failure["errorMessage"], stack=failure["errorStack"] or ""),
        failure["taskDescription"] or "",
        failure["tool"],
        arguments_of(failure["failingCall"], only_parameter) if failure["failingCall"] else None,
        arguments_of(working[-1], only_parameter) if working else None,
        cure=[tool_of(call) for call in working],
        tried=list(dict.fromkeys(map(tool_of, failure["triedCalls"] or ()))),
    )
    return await redactor.redact(incident, specs)
