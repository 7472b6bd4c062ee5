import asyncio

import pytest

from hardwon.util.concurrency import map_in_batches


async def test_an_error_comes_in_its_place_after_its_batch_has_ended_and_before_the_next_begins():
    ended, results = [], []

    async def work(number):
        if number == 1:
            raise ValueError(number)
        await asyncio.sleep(0.01 * number)
        ended.append(number)
        return number

    with pytest.raises(ValueError, match="1"):
        async for result in map_in_batches(work, range(6), 3):
            results.append(result)
    assert (results, ended) == ([0], [0, 2])
