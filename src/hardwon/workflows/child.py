"""`execute_chain`, with which a user's own workflow runs a chain as its child."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any, Literal, Protocol, TypedDict, TypeVar, Unpack, overload

from pydantic import TypeAdapter
from temporalio import workflow
from temporalio.exceptions import ApplicationError

from hardwon.core.chain import Budget
from hardwon.core.failures import FailureKind
from hardwon.core.payloads import CHAIN_WORKFLOW, WORKFLOW_TASK_TIMEOUT
from hardwon.core.result import Result
from hardwon.util.text import code_span

T = TypeVar("T")
T_co = TypeVar("T_co", covariant=True)


class TypedChain(Protocol[T_co]):
    """A function that has `@hardwon.chain`."""

    name: str

    def parse(self, result: Result) -> T_co: ...


class ChildOptions(TypedDict, total=False):
    """The options of `Client.start` that can pass through Temporal, and where and under which id the chain runs."""

    id: str
    task_queue: str
    """The project's name if `hardwon worker` serves the chain. By default it is the calling workflow's queue."""
    model: str
    protocol: Literal["native", "text"]
    max_turns: int
    scope: str
    inputs: Mapping[str, Any]
    metadata: Mapping[str, Any]
    lessons: bool
    learn: bool
    budget: Budget | Mapping[str, Any]
    continues: str
    thread: str


@overload
async def execute_chain(request: str, *, chain: str | None = None, **options: Unpack[ChildOptions]) -> Result: ...
@overload
async def execute_chain(request: str, *, chain: TypedChain[T], **options: Unpack[ChildOptions]) -> T: ...
@overload
async def execute_chain(
    request: str, *, chain: str | None = None, output: type[T], **options: Unpack[ChildOptions]
) -> T: ...
async def execute_chain(
    request: str,
    *,
    chain: str | TypedChain[T] | None = None,
    output: type[T] | None = None,
    **options: Unpack[ChildOptions],
) -> Result | T:
    """Run a chain as a child of the calling workflow, and return its Result.

    With `output`, or a Python chain as `chain`, return the answer as that type or as the function's return type.
    Raises ChildWorkflowError if the run fails, and ApplicationError if the answer is not of the type.
    """
    name = chain if chain is None or isinstance(chain, str) else chain.name
    given: dict[str, Any] = {"request": request, "chain": name, **options}
    id, task_queue = given.pop("id", None), given.pop("task_queue", None)
    if isinstance(budget := given.get("budget"), Budget):
        given["budget"] = budget.model_dump(exclude_defaults=True)
    ended = await workflow.execute_child_workflow(
        CHAIN_WORKFLOW,
        given,
        id=id,
        task_queue=task_queue,
        task_timeout=WORKFLOW_TASK_TIMEOUT,
        static_summary=name and f"Chain {code_span(name)}",
    )
    result = Result.from_dict(ended)
    if output is not None:
        return _typed(result, lambda: _parse(result, output))
    if chain is not None and not isinstance(chain, str):
        return _typed(result, lambda: chain.parse(result))
    return result


def _parse(result: Result, output: type[T]) -> T:
    adapter = TypeAdapter(output)
    return adapter.validate_json(result.answer or "") if result.structured else adapter.validate_python(result.answer)


def _typed(result: Result, parse: Callable[[], T]) -> T:
    """Return a run's parsed answer, or raise ApplicationError.

    Any other type of error would make Temporal retry the calling workflow's task for ever.
    """
    problem = "is too large for Temporal. Read it in an activity, with `Client.get`."
    if result.answer is not None:
        try:
            return parse()
        except Exception as error:
            problem = f"is not of the expected type. Check the type of the chain's last step. {str(error)[:1000]}"
    raise ApplicationError(f"The answer of {result.id} {problem}", type=FailureKind.INVALID_OUTPUT, non_retryable=True)
