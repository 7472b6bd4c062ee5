"""Reads an invoice until its totals match, waits three days for the payment, and posts it.

hardwon worker &
hardwon run "Read this invoice" --chain invoice --file invoice.pdf --id invoice-7 --detach
hardwon send invoice-7 payment
hardwon approve invoice-7 --arguments '{"supplier": "Acme", "cents": 118000}'
"""

from pathlib import Path

from pydantic import BaseModel

import hardwon


class Invoice(BaseModel):
    supplier: str
    line_cents: list[int]
    total_cents: int


@hardwon.tool(approval=lambda cents: cents > 100_000)
def post(supplier: str, cents: int) -> str:
    """Post a payment to the books. A supervisor approves a large one, and may correct it."""
    with Path("books.log").open("a") as books:
        print(supplier, cents, file=books)
    return f"Posted {cents} cents for {supplier}."


@hardwon.chain
async def invoice(run: hardwon.Run, request: str, rounds: int = 3) -> str:
    """Read an invoice, and post it once it is paid."""
    prompt = request
    for _ in range(rounds):
        draft = await run.agent("extract", prompt, files=run.files, output=Invoice)
        if sum(draft.line_cents) == draft.total_cents:
            break
        prompt = f"{request}\nThis reading is wrong, because its lines do not add up to its total: {draft}"
    else:
        draft = await run.ask("The totals do not add up. What are they?", Invoice, timeout="2d")
    try:
        await run.wait("payment", timeout="3d")
    except hardwon.WaitTimedOut:
        return await run.agent("remind", f"Write a reminder that this invoice is unpaid: {draft}")
    return await run.tool(post, draft.supplier, draft.total_cents)
