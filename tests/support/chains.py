"""Short ways to write chains and scripts."""

import asyncio
from collections import Counter

from hardwon import tool

PARK_OFTEN = "[worker]\nhistory_events = 12\n"
"""Settings under which a run continues as new after every activity or two."""


def chain(*steps, **keys):
    return {"steps": [{"name": name, **step} for name, step in steps], **keys}


def echo(request):
    return f"<{request.last}>"


def prompts(model):
    return [request.last for request in model.requests]


class Gate:
    """A tool that notes each call, and returns its input once the test lets it."""

    def __init__(self, *, open=False, **options):
        self.calls, self.inside, self.most = Counter(), 0, 0
        self.opened = asyncio.Event()
        if open:
            self.opened.set()

        async def gate(value: int | str):
            self.calls[value] += 1
            self.inside += 1
            self.most = max(self.most, self.inside)
            try:
                await self.opened.wait()
                await asyncio.sleep(0.05)
            finally:
                self.inside -= 1
            return value

        self.tool = tool(**options)(gate)
