"""While the journal's store is down, a worker holds its result and keeps trying to write it."""

import asyncio

import pytest

from hardwon import tool
from hardwon.journal.stores.base import StoreUnavailable
from hardwon.journal.stores.folder import FolderStore
from hardwon.testing import call
from support.chains import chain
from support.served import soon
from support.serverless import ServerlessWorker


class FailingStore(FolderStore):
    """A folder that cannot be read or written while `down` is set."""

    down, refusals = False, 0

    async def _run(self, work):
        if self.down:
            self.refusals += 1
            raise StoreUnavailable("The disk is gone.")
        return await super()._run(work)


@pytest.mark.parametrize("during", ["model call", "tool call"])
async def test_nothing_is_paid_for_or_done_twice(offline, model, monkeypatch, during):
    paid = []

    @tool
    def pay():
        paid.append(1)
        store.down = during == "tool call"
        return "paid"

    def reply(request):
        if request.results:
            return f"It is {request.results[0]}."
        store.down = during == "model call"
        return call("pay")

    model.script(reply)
    worker = ServerlessWorker(offline, monkeypatch, pay, store=FailingStore)
    store = worker.journal.store
    running = asyncio.create_task(worker.run(chain=chain(("agent", {"tools": ["pay"]}))))
    await soon(lambda: store.refusals >= 2 or running.done())
    assert not running.done()
    store.down = False
    assert (await running)["answer"] == "It is paid."
    assert (len(paid), len(model.requests)) == (1, 2)
