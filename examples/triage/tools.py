"""A help desk in two files: tickets.json holds the tickets, and desk.log what was done about them."""

import json
from pathlib import Path

from hardwon import ToolContext, tool

HERE = Path(__file__).parent
LOG = HERE / "desk.log"


def write(ctx: ToolContext, action: str, **facts: object) -> None:
    # The ticket and the customer come from the run, so no model can choose whom to pay.
    with LOG.open("a") as log:
        print(json.dumps({"ticket": ctx.inputs["ticket"], "customer": ctx.scope, "action": action, **facts}), file=log)


@tool(idempotent=True)
def open_tickets() -> list[dict[str, str]]:
    """List the tickets that have had no reply."""
    done = [json.loads(line) for line in LOG.read_text().splitlines()] if LOG.exists() else []
    closed = {entry["ticket"] for entry in done if entry["action"] == "reply"}
    return [ticket for ticket in json.loads((HERE / "tickets.json").read_text()) if ticket["id"] not in closed]


@tool(approval=True)
def refund(cents: int, ctx: ToolContext) -> str:
    """Pay an amount back to the customer of this ticket."""
    write(ctx, "refund", cents=cents)
    return f"Refunded {cents / 100:.2f}."


@tool
def send_reply(text: str, ctx: ToolContext) -> None:
    """Answer the customer, and close the ticket."""
    write(ctx, "reply", text=text)
