"""A user's own Temporal activities as tools."""

import asyncio
from contextlib import asynccontextmanager
from dataclasses import dataclass
from datetime import timedelta

import pytest
from temporalio import activity
from temporalio.client import Client
from temporalio.exceptions import ApplicationError
from temporalio.worker import Worker

import hardwon
from hardwon import UsageError, activity_tool
from hardwon.client import erasing
from hardwon.temporal import lookup
from hardwon.testing import call, calls
from support.chains import chain
from support.served import finish, served, soon

CHARGE = chain(("pay", {"tool": "charge", "args": {"payment": {"account": "slow", "cents": 5}}}))


@dataclass
class Payment:
    account: str
    cents: int


class Billing:
    def __init__(self):
        self.attempts, self.workflows, self.cancelled, self.may_end = [], [], False, asyncio.Event()

    @activity.defn(name="ChargeCard")
    async def charge(self, payment: Payment, currency: str = "EUR") -> dict:
        """Charge a card."""
        self.attempts.append(payment.account)
        self.workflows.append(activity.info().workflow_id)
        if payment.account == "declined":
            raise ApplicationError("The card was declined.", non_retryable=True)
        if payment.account == "broken" or self.attempts == ["flaky"]:
            raise RuntimeError("The bank hung up.")
        try:
            while payment.account == "slow" and not self.may_end.is_set():
                activity.heartbeat()
                await asyncio.sleep(0.05)
        except asyncio.CancelledError:
            self.cancelled = True
            raise
        return {"charged": f"{payment.cents} {currency}"}


@activity.defn
def absent() -> None: ...


@asynccontextmanager
async def billing_worker(project):
    billing, client = Billing(), await Client.connect(project.stack.temporal().address)
    throttle = {"default_heartbeat_throttle_interval": timedelta(seconds=0.2)}
    async with Worker(client, task_queue=f"billing-{project.name}", activities=[billing.charge], **throttle):
        yield billing


def charge_tool(project, **options):
    return activity_tool(Billing.charge, task_queue=f"billing-{project.name}", timeout=240, **options)


def payment(account):
    return {"payment": {"account": account, "cents": 5}}


async def test_an_agent_calls_an_activity_at_most_once_and_forget_erases_its_history(project, model):
    first = [("charge", payment(account)) for account in ("good", "declined", "broken")]
    model.script([calls(*first, ("absent", {})), call("charge", **payment("broken")), "done"])
    unregistered = activity_tool(absent, task_queue=f"billing-{project.name}")
    async with billing_worker(project) as billing, served(project, charge_tool(project), unregistered) as client:
        result = await finish(client)
        good, declined, broken, missing, repeated = model.requests[-1].results
        assert good == '{"charged": "5 EUR"}' and "Error (ToolError): The card was declined." in declined
        assert "The bank hung up." in broken and "RepeatRefused" in repeated and "no activity 'absent'" in missing
        assert sorted(billing.attempts) == ["broken", "declined", "good"]

        async def are_erased():
            return not any([await lookup.describe(client.temporal, id) for id in billing.workflows])

        assert not await are_erased()
        await erasing.forget_scope(client, "default")
        await soon(are_erased)
    assert result.status == "completed"


async def test_an_idempotent_activity_is_tried_again(project):
    steps = chain(("pay", {"tool": "charge", "args": payment("flaky")}))
    async with billing_worker(project) as billing, served(project, charge_tool(project, idempotent=True)) as client:
        assert (await finish(client, chain=steps)).output == {"charged": "5 EUR"}
    assert billing.attempts == ["flaky"] * 2


async def test_the_next_worker_collects_the_result_and_a_cancellation_reaches_the_activity(project):
    async with billing_worker(project) as billing, await hardwon.connect(project.folder) as client:
        async with served(project, charge_tool(project)):
            handle = await client.start("go", chain=CHARGE)
            await soon(lambda: billing.attempts)
        async with served(project, charge_tool(project)):
            billing.may_end.set()
            assert (await handle.result()).output == {"charged": "5 EUR"}
            assert billing.attempts == ["slow"]

            billing.may_end.clear()
            handle = await client.start("go", chain=CHARGE)
            await soon(lambda: len(billing.attempts) == 2)
            await handle.cancel()
            await soon(lambda: billing.cancelled)
            assert (await handle.outcome()).status == "cancelled"


def test_an_activity_is_described_by_its_signature_and_anything_else_is_refused():
    spec = activity_tool(Billing.charge, task_queue="billing").spec
    assert (spec.name, spec.description) == ("charge", "Charge a card.")
    assert list(spec.parameters["properties"]) == ["payment", "currency"]
    assert activity_tool(Billing().charge, task_queue="billing").spec == spec
    with pytest.raises(UsageError, match=r"has @activity\.defn"):
        activity_tool(payment, task_queue="billing")
    with pytest.raises(UsageError, match="needs a task_queue"):
        activity_tool(absent, task_queue="")
