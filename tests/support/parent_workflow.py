"""A user's workflow that calls chains. Temporal's sandbox imports this module again, so it holds nothing else."""

from temporalio import workflow
from temporalio.exceptions import ApplicationError, ChildWorkflowError

import hardwon
from hardwon import execute_chain

with workflow.unsafe.imports_passed_through():
    from support.child_chain import Sum, double


@workflow.defn
class Parent:
    @workflow.run
    async def run(self, queue: str) -> list[str]:
        result = await execute_chain("Hello", task_queue=queue, budget=hardwon.Budget(tokens=1000))
        typed = await execute_chain("Add", task_queue=queue, chain="sum", inputs={"a": 2}, output=Sum)
        seen = [f"{isinstance(result, hardwon.Result)} {result.answer} {result.usage.total_tokens}", repr(typed)]
        seen.append(repr(await execute_chain("21", task_queue=queue, chain=double)))
        try:
            await execute_chain("Hello", task_queue=queue, output=Sum)
        except ApplicationError as error:
            seen.append(error.type)
        try:
            await execute_chain("Hello", task_queue=queue, chain="absent")
        except ChildWorkflowError as error:
            seen.append(error.cause.type)
        return seen
