"""What `@chain` accepts. typing_sample.py has what a type checker makes of it."""

import sys

import pytest

import hardwon


def plain(run, request): ...
async def no_request(run): ...
async def typed_request(run, request: int): ...
async def variadic(run, request, *more): ...
async def odd_input(run, request, lock: type(sys)): ...


@pytest.mark.parametrize(
    ("function", "advice"),
    [
        (plain, "goes above an async function"),
        ("name", "Its options are keywords"),
        (no_request, "request: str"),
        (typed_request, "which is text"),
        (variadic, "a name of its own"),
        (odd_input, "types that JSON can hold"),
    ],
)
def test_a_function_that_cannot_be_a_chain_is_refused(function, advice):
    with pytest.raises(hardwon.UsageError, match=advice):
        hardwon.chain(function)
