"""A function's coroutine and its values, without a worker."""

from dataclasses import dataclass

import pytest
from pydantic import BaseModel, Field, SecretStr

import hardwon
from hardwon.core.records import Handover
from hardwon.functions import values
from hardwon.functions.execution import Execution, FunctionInput


class Ticket(BaseModel):
    tags: set[str] = Field(alias="Tags")
    key: SecretStr | None = None


@dataclass
class Batch:
    tickets: list[Ticket]


def test_a_set_in_the_arguments_has_the_same_order_in_every_process():
    tags = list("abcdefghijkl")
    given = {"plain": {1: frozenset(tags)}, "batch": Batch([Ticket(Tags=tags)]), "list": [2, 1]}
    assert values.as_arguments(given, "tag") == {
        "plain": {"1": tags},
        "batch": {"tickets": [{"Tags": tags, "key": None}]},
        "list": [2, 1],
    }


def test_a_secret_is_not_passed_on_as_its_mask():
    with pytest.raises(hardwon.UsageError, match="A secret cannot be an argument"):
        values.as_arguments({"ticket": Ticket(Tags=[], key="hunter2")}, "tag")


def test_a_function_that_catches_everything_does_not_spin_when_its_worker_drops_it():
    caught = []

    @hardwon.chain
    async def stubborn(run, request):
        for _ in range(3):
            try:
                return await run.wait("paid")
            except BaseException as error:
                caught.append(type(error).__name__)
        return None

    execution = Execution(stubborn, FunctionInput("Go", {}, "default", []))
    execution.receive(Handover(now=0), {})
    execution.close()
    assert caught == ["CancelledError", "GeneratorExit"]
    execution.close()  # the last round, so that the garbage collector finds the coroutine ended
