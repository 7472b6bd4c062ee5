"""A two-step chain with a tool, in one script. Run it with OPENAI_API_KEY set, or with HARDWON_MODEL=local."""

import hardwon
from hardwon import Chain, Step, ToolError

PRICES = {"chair": 49.90, "table": 210.00}


@hardwon.tool(idempotent=True, examples=["chair"])
def price(item: str) -> float:
    """Look up the price of one item, in euros."""
    if item not in PRICES:
        raise ToolError(f"We sell only these: {', '.join(PRICES)}.")
    return PRICES[item]


quote = Chain(
    name="quote",
    steps=[
        Step(name="cost", system="You work out what an order costs.", tools=["price", "calculator"]),
        Step(name="reply", prompt="Tell the customer what {{ request }} will cost: {{ steps.cost.output }}"),
    ],
)

result = hardwon.run("six chairs", chain=quote, tools=[price])
print(result.answer)
print(f"See how it got there: hardwon show {result.id}")
