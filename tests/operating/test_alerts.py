"""The webhook for runs that wait or fail."""

import json

import pytest
from temporalio.client import WorkflowFailureError

import hardwon
from hardwon import UsageError, tool
from hardwon.sinks import webhook
from hardwon.testing import call, error
from support.chains import chain, echo
from support.served import finish, history_bytes, served, soon
from support.webhook import SECRET
from support.workers import working

PRIVATE = "Ada Lovelace"
PAYING = chain(("pay", {"tool": "pay", "args": {"to": "{{ request }}"}}), name="payroll")


@tool(approval=True)
def pay(to: str):
    return "paid"


def alert_of(client, execution, position):
    return client.temporal.get_workflow_handle(f"{execution}-alert-{position}")


def test_the_signature_is_that_of_the_standard_webhooks_example():
    key = webhook.signing_key("whsec_MfKQ9r8GKYqrTwjUPD8ILPZIo2LaLaSw", "SECRET")
    headers = webhook.signed_headers(key, "msg_p5jXN8AQM9LWM0D4loKWxJek", 1614265330, b'{"test": 2432232314}')
    assert headers["webhook-signature"] == "v1,g0hM9SsE+OTPJTGt/tmIKtSyZlE3uFJELVlNIOLJ1OE="
    assert webhook.signing_key("plain words", "SECRET") == b"plain words"
    with pytest.raises(UsageError, match="SECRET starts with whsec_"):
        webhook.signing_key("whsec_not base64", "SECRET")


async def test_alerts_outlive_an_outage_hold_up_no_run_and_carry_no_text(project, model, receiver, caplog):
    project.configure(receiver.settings('dashboard_url = "https://agents.example/"'))
    model.script(lambda request: error(400, f"No, {PRIVATE}.") if PRIVATE in request.last else echo(request))
    receiver.status = 503
    receiver.answering.clear()
    async with served(project, pay, keep_house=True) as client:
        failed = await finish(client, PRIVATE, id=f"{project.name} {PRIVATE}", scope=PRIVATE, metadata={"a": PRIVATE})
        await soon(lambda: receiver.attempts)
        refused = await finish(client, PRIVATE, chain=chain(("a", {"prompt": "{{ unclosed"})))
        waiting, answered = [await client.start(PRIVATE, chain=PAYING) for _ in range(2)]
        (asked,) = await soon(waiting.approvals)
        await soon(answered.approvals)
        await answered.approve()
        await answered.result()
        await finish(client, "All is well")
        receiver.answering.set()
        await soon(lambda: "answered 503" in caplog.text)
    assert not receiver.accepted

    receiver.status = 204
    async with served(project, pay, keep_house=True) as client:
        for run, position in [
            (failed, "end"),
            (refused, "start"),
            *((run, f"{asked.call}.ask") for run in (waiting, answered)),
        ]:
            await alert_of(client, run.id, position).result()
        history = history_bytes(await alert_of(client, failed.id, "end").fetch_history())
    (about_failed,), (about_refused,), (about_waiting,) = (receiver.about(run.id) for run in (failed, refused, waiting))
    assert len(receiver.accepted) == 3 and receiver.attempts[0] in receiver.accepted
    assert about_failed["type"] == about_refused["type"] == "run.failed"
    assert about_failed["data"] == {
        "id": failed.id,
        "project": project.name,
        "chain": "agent",
        "url": f"https://agents.example/runs/{failed.id}",
        "error": {"type": "ModelRejected"},
    }
    assert about_refused["data"]["error"] == {"type": "BadInput"}
    assert about_waiting["type"] == "run.waiting"
    wait = {"call": asked.call, "step": "pay", "tool": "pay", "expires": asked.expires}
    assert wait.items() <= about_waiting["data"]["wait"].items()
    assert PRIVATE not in json.dumps(receiver.accepted)
    assert "The webhook at 127.0.0.1 answered 503" in caplog.text and "a-private-path" not in caplog.text
    assert b"a-private-path" not in history and PRIVATE.encode() not in history


async def test_a_step_that_a_function_names_is_left_out(project, model, receiver):
    @hardwon.chain
    async def job(run, request):
        return await run.agent(request, "Pay", tools=[pay])

    project.configure(receiver.settings(""))
    model.script([call("pay", to="Bo")])
    async with served(project, pay, job, keep_house=True) as client:
        run = await client.start("Lovelace", chain="job")
        (message,) = await soon(lambda: receiver.about(run.id))
    assert message["data"]["wait"]["tool"] == "pay" and "Lovelace" not in json.dumps(message)


async def test_text_is_sent_if_asked_for_and_only_the_chosen_events(project, model, receiver):
    project.configure(receiver.settings('events = ["failed"]\ninclude_text = true'))
    async with served(project, pay, keep_house=True) as client:
        run = await client.start(PRIVATE, chain=PAYING, scope="acme", metadata={"note": "x" * 3000})
        await soon(run.approvals)
        await run.reject(reason="Too much")
        (message,) = await soon(lambda: receiver.about(run.id))
        assert (message["data"]["request"], message["data"]["scope"]) == (PRIVATE, "acme")
        assert message["data"]["metadata"] == {"note": "x" * 2000}
        assert "Too much" in message["data"]["error"]["message"]

        terminated = await client.start("Pay Bo", chain=PAYING)
        await soon(terminated.approvals)
        receiver.status = 410
        await client.temporal.get_workflow_handle(terminated.workflow_id).terminate()
        await soon(lambda: len(set(receiver.attempts)) == 2)
        with pytest.raises(WorkflowFailureError):
            await alert_of(client, terminated.id, "end").result()
    assert len(set(receiver.attempts)) == 2


async def test_a_worker_without_the_secret_does_not_start_and_check_hides_the_url(project, receiver, monkeypatch):
    project.configure(receiver.settings())
    shown = project.cli("check", "--json").stdout
    assert "HOOK_SIGNER" in shown and "a-private-path" not in shown and SECRET not in shown
    monkeypatch.delenv("HOOK_SIGNER")
    with pytest.raises(UsageError, match="HOOK_SIGNER is not set"):
        async with working(project):
            pass
