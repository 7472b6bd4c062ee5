"""A Python chain that a user's workflow calls."""

from dataclasses import dataclass

import hardwon


@dataclass
class Sum:
    total: int


@hardwon.chain
async def double(run: hardwon.Run, request: str) -> Sum:
    return Sum(2 * int(request))
