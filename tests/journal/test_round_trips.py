"""Work on many entries or runs asks the store for them together, as each request to S3 takes tens of milliseconds."""

import asyncio
from contextlib import contextmanager

import pytest

import hardwon
from hardwon import tool
from hardwon.client import erasing
from hardwon.journal.stores.folder import FolderStore
from hardwon.testing import call
from support.files import png, sent
from support.served import finish, served


@pytest.fixture
def overlap(monkeypatch):
    """Give a context that fails unless two requests of one kind, for keys with some part, were made at once."""

    @contextmanager
    def count(method, part):
        original, waiting, counts = getattr(FolderStore, method), [], [0]

        async def slowly(store, key, *arguments):
            if part in key:
                waiting.append(key)
                counts.append(len(waiting))
                # The first request is held until a second comes, so a slow machine cannot keep them apart.
                for _ in range(500):
                    if max(counts) > 1:
                        break
                    await asyncio.sleep(0.01)
                waiting.remove(key)
            return await original(store, key, *arguments)

        with monkeypatch.context() as patch:
            patch.setattr(FolderStore, method, slowly)
            yield
        assert max(counts) > 1, f"each {method} of {part} waited for the one before"

    return count


async def test_a_threads_runs_are_read_listed_and_erased_together(project, model, overlap):
    model.script(lambda request: "Noted")
    async with served(project) as client:
        for number in range(3):
            await finish(client, f"Message {number}", thread="chat", scope="ada")
    async with await hardwon.connect(project.folder) as client:
        with overlap("read", "/end"):
            messages = await client.thread("chat").messages()
        assert [message.content for message in messages[::2]] == ["Message 0", "Message 1", "Message 2"]
        for limit in range(1, 8):
            assert await client.thread("chat").messages(limit=limit) == messages[-limit:]
        with overlap("read", "/retried"):
            assert [run.request for run in await client.list()] == ["Message 2", "Message 1", "Message 0"]
        with overlap("delete_under", "/runs/"):
            assert (await erasing.forget_scope(client, "ada")).journals == 3


async def test_files_and_a_forks_entries_are_written_together(project, model, overlap):
    @tool(idempotent=True)
    def page(number: int) -> str:
        return f"Page {number}"

    turns, names = 18, ["a.png", "b.png", "c.png"]  # more entries than one batch
    model.script([*(call("page", number=number) for number in range(turns)), "first", "second"])
    async with served(project, page) as client:
        with overlap("create", "/blob."):
            first = await finish(client, files=[*map(png, names)], max_turns=turns + 1)
        assert sent(model.requests[0]) == names
        with overlap("create", "/s0.t"):
            forked = await (await client.fork(first.id, "agent", turn=turns + 1)).result()
    assert forked.answer == "second"
    assert model.requests[-1].results == [f"Page {number}" for number in range(turns)]
