"""`retry`, `resume` of a worker's run, and how a retried run is shown."""

import asyncio
from datetime import UTC, datetime, timedelta

import pytest

import hardwon
from hardwon import ToolContext, ToolError, tool
from hardwon.testing import call, error
from hardwon.ui.pages import run as run_page
from support.chains import chain, echo, prompts
from support.dashboard import open_dashboard
from support.served import finish, served, soon
from support.serverless import ServerlessWorker

BAD_KEY = error(401, "Incorrect API key provided.")


def an_hour_ago():
    return datetime.now(UTC) - timedelta(hours=1)


async def test_retry_takes_each_matching_run_once_and_every_view_shows_its_successor(project, model):
    model.script(lambda request: error(400, "No.") if "odd" in request.last else BAD_KEY)
    async with served(project) as client:
        odd = await finish(client, "An odd one")
        acme = await finish(client, "For Acme", scope="acme", id=project.name)
        other = await finish(client, "For another", chain=chain(("a", {}), name="triage"))

    model.script(echo)
    async with await hardwon.connect() as client:

        async def would_retry(**filters):
            return [run.id for run in await client.retry(dry_run=True, **{"since": an_hour_ago()} | filters)]

        assert await would_retry() == [odd.id, acme.id, other.id]
        assert await would_retry(error="BadKey") == [acme.id, other.id]
        assert await would_retry(scope="acme") == [acme.id]
        assert await would_retry(chain="triage") == [other.id]
        assert await would_retry(since=datetime.now(UTC)) == []
        with pytest.raises(hardwon.UsageError, match="--since"):
            await client.retry()
        paid = len(model.requests)
        queued = project.json("retry", "--since", "1h", "--error", "BadKey")
        again = await client.retry(since=an_hour_ago(), error="BadKey")
    successors = {run["id"]: run["retried_by"] for run in queued}
    assert list(successors) == [acme.id, other.id] and {run.id: run.retried_by for run in again} == successors
    assert len(model.requests) == paid

    async with served(project) as client:
        for successor in successors.values():
            await (await client.get(successor)).result()
        assert len(model.requests) == paid + 2
        assert (await client.get(project.name)).id == successors[acme.id]
        assert await client.retry(acme.id) == await client.retry(since=an_hour_ago(), error="BadKey") == []
        assert [run.id for run in await client.list(status="failed")] == [odd.id]
        assert {run.id: run.retried_by for run in await client.list(status="recovered")} == successors
        async with open_dashboard(client.services) as dashboard:
            record = (await dashboard.get(f"/runs/{acme.id}/record")).json()
            page = (await dashboard.get(f"/runs/{acme.id}")).text
            failed, recovered = [(await dashboard.get(f"/?status={name}")).text for name in ("failed", "recovered")]
    assert (record["status"], record["retried_by"]) == ("recovered", successors[acme.id])
    assert "is-recovered" in page and "Retried by" in page and "hardwon resume" not in page
    assert odd.id in failed and acme.id not in failed and acme.id in recovered and odd.id not in recovered
    shown = project.cli("show", acme.id).stdout
    assert "recovered" in shown.splitlines()[0] and f"Retried by {successors[acme.id]}" in shown


async def test_resume_leaves_a_workers_run_to_the_workers(project, model):
    @tool
    def only_on_the_worker():
        return "here"

    model.script([BAD_KEY, call("only_on_the_worker"), echo])
    async with served(project, only_on_the_worker) as client:
        failed = await finish(client, chain=chain(("a", {"tools": ["only_on_the_worker"]})))
    async with served(project, only_on_the_worker):
        resumed = await asyncio.to_thread(project.json, "resume", failed.id, OPENAI_BASE_URL="http://127.0.0.1:1/v1")
    assert resumed["answer"] == "<here>"


class Mailing:
    """A fan-out that collects its errors, between a step that it needs and two steps that need it."""

    def __init__(self, project, monkeypatch):
        self.effects, self.keys, self.down = [], [], {"b", "c"}

        @tool
        def prepare():
            self.effects.append("prepare")

        @tool
        def send(to: str):
            if to in self.down:
                raise ToolError("No such address.") if to == "c" else ValueError("The template is broken.")
            self.effects.append(to)
            return to

        @tool(idempotent=True)
        def note(ctx: ToolContext):
            self.keys.append(ctx.idempotency_key)

        @tool
        def report(sent: list):
            self.effects.append(f"report {sum(isinstance(item, str) for item in sent)}")
            return sent

        self.worker = ServerlessWorker(project, monkeypatch, prepare, send, note, report)
        items = {"for_each": "['a', 'b', 'c']", "on_error": "collect", "concurrency": 1}
        self.chain = chain(
            ("prepare", {"tool": "prepare"}),
            ("send", {"tool": "send", "args": {"to": "{{ item }}"}, **items}),
            ("note", {"tool": "note"}),
            ("report", {"tool": "report", "args": {"sent": "{{ steps.send.output }}"}}),
        )


async def test_failed_items_are_redone_and_a_later_side_effect_is_repeated_only_if_approved(offline, monkeypatch):
    mailing = Mailing(offline, monkeypatch)
    worker = mailing.worker
    first = await worker.run(chain=mailing.chain)
    with pytest.raises(Exception, match="not a failed run"):
        await worker.run(retry=first["id"])
    with pytest.raises(Exception, match="nothing to retry"):
        await worker.run(retry=first["id"], items=True, items_error="BadKey")

    mailing.down.clear()
    second = await worker.run(retry=first["id"], items=True, items_error="ToolError", approve=True)
    assert mailing.effects == ["prepare", "a", "report 1", "c", "report 2"]
    assert [(ask.tool, bool(ask.warning)) for ask in await worker.asked(second)] == [("report", True)]
    assert len(mailing.keys) == 2 and len(set(mailing.keys)) == 1

    third = await worker.run(retry=second["id"], items=True, approve=False)
    assert third["error"]["type"] == "ApprovalRejected"
    assert [effect for effect in mailing.effects if effect.startswith("report")] == ["report 1", "report 2"]


async def test_a_page_offers_to_retry_items_if_its_analysis_comes_after_its_heading(project, model, monkeypatch):
    analyse, too_early = run_page.analyse, iter([True])

    async def ready_at_the_second_call(*arguments):
        return None if next(too_early, False) else await soon(lambda: analyse(*arguments))

    monkeypatch.setattr(run_page, "analyse", ready_at_the_second_call)
    model.script([error(400, "No.")])
    each = ("each", {"for_each": "['a']", "on_error": "collect", "prompt": "{{ item }}"})
    async with served(project) as client, open_dashboard(client.services) as dashboard:
        run = await finish(client, chain=chain(each), lessons=False)
        assert "Retry the failed items</button>" in (await dashboard.get(f"/runs/{run.id}")).text


async def test_retry_finds_the_failed_items_in_a_sub_chain_of_a_completed_run(project, model):
    model.script(lambda request: error(400, "No.") if request.last == "b" else echo(request))
    each = ("each", {"for_each": "['a', 'b']", "on_error": "collect", "prompt": "{{ item }}"})
    steps = chain(
        ("inner", {"chain": chain(each)}),
        ("aside", {"needs": [], "prompt": "aside"}),
        ("last", {"needs": ["inner", "aside"], "prompt": "{{ steps.inner.output[1] }}"}),
    )
    async with served(project) as client:
        first = await finish(client, chain=steps, lessons=False)
        model.script(echo)
        model.requests.clear()
        (retry,) = await client.retry(since=an_hour_ago())
        result = await (await client.get(retry.retried_by)).result()
        (listed,) = [run for run in await client.list() if run.id == first.id]
        assert await client.retry(since=an_hour_ago()) == []
    assert (retry.id, retry.error, retry.failed_items) == (first.id, "ModelRejected", 1)
    assert result.answer == "<<b>>" and prompts(model) == ["b", "<b>"]
    assert (listed.status, listed.retried_by) == ("completed", result.id)


async def test_a_function_goes_on_from_before_it_received_the_failed_items(project, model):
    effects, down = [], {"b", "c"}

    @tool(idempotent=True)
    def send(to: str):
        if to in down:
            raise ToolError("No such address.") if to == "c" else ValueError("The template is broken.")
        effects.append(to)
        return to

    @tool
    def note(text: str):
        effects.append(text)

    @tool(idempotent=True)
    def optional():
        effects.append("optional")
        raise ToolError("Not today.")

    @hardwon.chain
    async def job(run, request):
        await run.tool(note, "before")
        sent, _ = await asyncio.gather(run.chain("mail", "Go"), run.tool(optional), return_exceptions=True)
        await run.tool(note, f"sent {(total := sum(isinstance(item, str) for item in sent))}")
        return total

    async def retried(result, **filters):
        effects.clear()
        (retry,) = await client.retry(result.id, **filters)
        handle = await client.get(retry.retried_by)
        (asked,) = await soon(handle.approvals)
        assert (retry.failed_items, asked.tool) == (1, "note")
        await handle.approve()
        return await handle.result()

    each = "{name: each, for_each: [a, b, c], on_error: collect, tool: send, args: {to: '{{ item }}'}}"
    project.write("chains/mail.yaml", f"steps: [{each}]")
    async with served(project, send, note, optional, job) as client:
        first = await finish(client, chain="job")
        down.clear()
        second = await retried(first, error="ToolError")
        assert (first.output, second.output, effects) == (1, 2, ["c", "sent 2"])
        third = await retried(second)
        assert (third.output, effects) == (3, ["b", "sent 3"])
        assert await client.retry(third.id) == []


async def test_a_function_that_was_copied_whole_can_still_have_its_items_retried(project, model):
    @hardwon.chain
    async def job(run, request):
        return await run.chain("fan", "Go")

    project.write("chains/fan.yaml", "steps: [{name: each, for_each: [a, b], on_error: collect, prompt: '{{ item }}'}]")
    failures = {"b": error(400, "No."), "last": BAD_KEY}
    model.script(lambda request: failures.pop(request.last, None) or echo(request))
    steps = chain(("job", {"chain": "job"}), ("last", {"prompt": "last"}))
    async with served(project, job) as client:
        first = await finish(client, chain=steps, lessons=False)
        for kind, redone in (("BadKey", ["last"]), ("ModelRejected", ["b", "last"])):
            model.requests.clear()
            (retry,) = await client.retry(first.id, error=kind)
            await (await client.get(retry.retried_by)).result()
            assert prompts(model) == redone


async def test_retry_says_how_to_redo_the_items_that_an_agent_has_acted_on(project, model, caplog):
    each = "{name: each, for_each: [a], on_error: collect, prompt: '{{ item }}'}"
    project.write("chains/fan.yaml", f"description: Fans out.\nsteps: [{each}]")
    model.script([call("fan", request="Go"), error(400, "No."), "Done"])
    async with served(project) as client:
        first = await finish(client, chain=chain(("boss", {"tools": ["fan"]})), lessons=False)
        assert await client.retry(first.id) == []
    assert f"does not redo 1 failed item of {first.id}" in caplog.text
    assert f"hardwon fork {first.id} --step boss" in caplog.text
