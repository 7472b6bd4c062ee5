import asyncio
import gc
import logging

from hardwon.cli.logs import is_worth_showing


async def test_only_a_sockets_abandoned_error_is_left_out(caplog, monkeypatch):
    monkeypatch.setattr(logging.getLogger("asyncio"), "filters", [])  # an earlier test may have set up the logs

    async def users_task():
        raise ConnectionResetError

    reader = asyncio.StreamReader()
    reader.set_exception(ConnectionResetError())
    await asyncio.wait([asyncio.create_task(reader.read(1)), asyncio.create_task(users_task())])
    del reader
    await asyncio.sleep(0)
    gc.collect()

    def shown(name):
        return {is_worth_showing(record) for record in caplog.records if name in record.getMessage()}

    assert (shown("StreamReader.read"), shown("users_task")) == ({False}, {True})
