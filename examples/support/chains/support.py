"""A support agent that asks the customer what it needs to know, and waits for the answer.

hardwon chat --chain support --scope ada
"""

from pathlib import Path

import hardwon

ORDERS = {"ada": {"A-1042": {"item": "kettle", "cents": 3450}, "A-1043": {"item": "kettle", "cents": 5900}}}


@hardwon.tool(idempotent=True)
def orders(ctx: hardwon.ToolContext) -> dict[str, dict]:
    """List the customer's orders."""
    return ORDERS.get(ctx.scope, {})


@hardwon.tool
def refund(order: str, ctx: hardwon.ToolContext) -> str:
    """Refund one of the customer's orders in full."""
    if not (found := ORDERS.get(ctx.scope, {}).get(order)):
        raise hardwon.ToolError("The customer has no such order.")
    with Path("refunds.log").open("a") as log:
        print(order, found["cents"], file=log)
    return f"Refunded {found['cents']} cents."


@hardwon.chain
async def support(run: hardwon.Run, request: str) -> str:
    """Help a customer with an order."""
    return await run.agent(
        "help",
        request,
        system="You help a shop's customer. If you cannot tell which order is meant, ask.",
        tools=[orders, refund, "ask_user"],
        approval_timeout="7d",
    )
