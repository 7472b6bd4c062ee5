"""Keeps a run's search attributes up to date. Each upsert is a billed action, so only changes are sent."""

from __future__ import annotations

from temporalio import workflow
from temporalio.common import SearchAttributeKey

from hardwon.core.payloads import STATUS_ATTRIBUTE, RunState


def show_status(state: RunState, status: str) -> None:
    """Set the run's status, and with the first status its other attributes, if its namespace has them."""
    attributes = state.search_attributes
    if attributes and attributes.get(STATUS_ATTRIBUTE) != status:
        changes = ({} if STATUS_ATTRIBUTE in attributes else attributes) | {STATUS_ATTRIBUTE: status}
        workflow.upsert_search_attributes(
            [SearchAttributeKey.for_keyword(name).value_set(value) for name, value in changes.items()]
        )
        attributes[STATUS_ATTRIBUTE] = status
