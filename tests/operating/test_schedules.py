"""Schedules in hardwon.toml."""

import pytest

import hardwon
from hardwon.settings.loading import load_settings
from hardwon.temporal import schedules
from support.chains import echo
from support.served import soon
from support.workers import working

NIGHTLY = """
[schedules.nightly]
cron = "{cron}"
chain = "triage"
request = "{request}"
scope = "acme"
inputs = {{team = "billing"}}
"""
YEARLY = '[schedules.yearly]\ncron = "0 0 1 6 *"\nrequest = "Sum up"\n'
TRIAGE = "inputs: {team: null}\nsteps:\n  - name: sort\n    prompt: '{{ request }} of {{ inputs.team }}'\n"


async def test_a_worker_keeps_the_schedules_in_step_and_they_list_their_last_and_next_run(project, model):
    model.script(echo)
    project.write("chains/triage.yaml", TRIAGE)
    project.configure(NIGHTLY.format(cron="0 2 29 2 *", request="Tickets") + YEARLY)
    nightly, yearly = f"{project.name}:nightly", f"{project.name}:yearly"

    async def last_run(client, status):
        run = (await client.schedules())[0].last_run
        return run if run and run.status == status else None

    async def is_listed(client):
        return yearly in [listed.id async for listed in await client.temporal.list_schedules()]

    async with await hardwon.connect() as client:
        assert [schedule.state for schedule in await client.schedules()] == ["not created"] * 2
        async with working(project):
            first = (await client.schedules())[0]
        assert (first.state, first.last_run) == ("active", None) and "-02-29T02:00:00" in first.next_run
        await client.temporal.get_schedule_handle(nightly).trigger()
        queued = await soon(lambda: last_run(client, "queued"))
        await client.temporal.get_schedule_handle(nightly).pause()
        await soon(lambda: is_listed(client))

    project.configure(NIGHTLY.format(cron="CRON_TZ=Asia/Tokyo 0 12 29 2 *", request="Calls"))
    async with working(project) as client:
        assert (await (await client.get(queued.id)).result()).answer == "<Tickets of billing>"
        assert await last_run(client, "completed")
        (run,) = await client.list(metadata={"schedule": "nightly"}, scope="acme")
        assert run.id == queued.id
        (paused,) = await client.schedules()
        assert (paused.state, paused.next_run) == ("paused", None)
        await client.temporal.get_schedule_handle(nightly).unpause()

        async def is_updated():
            return "-02-29T03:00:00" in ((await client.schedules())[0].next_run or "")

        async def is_deleted():
            return await schedules.describe(client.temporal, yearly) is None

        await soon(is_updated)
        await soon(is_deleted)
        action = (await schedules.describe(client.temporal, nightly)).schedule.action
        assert b"Calls" in action.args[0].data
        await client.temporal.get_schedule_handle(nightly).pause()
    assert f"{queued.id} completed" in project.cli("schedules").stdout


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('[schedules.a]\ncron = "at two"\nrequest = "Go"', "schedules.a.cron: it is not a cron line"),
        ('[schedules.a]\ncron = "@daily"', "schedules.a.request is missing"),
        ('[schedules.a]\ncron = "@daily"\nrequest = " "', "its request is empty"),
        ('[schedules."a b"]\ncron = "@daily"\nrequest = "Go"', "name each schedule"),
        ('[schedules.a]\ncron = "@daily"\nrequest = "Go"\nchian = "x"', "Did you mean"),
        (f'[schedules.a]\ncron = "@daily"\nrequest = "{"x" * 40_000}"', "over the limit"),
    ],
    ids=range(6),
)
def test_a_mistake_in_a_schedule_is_named(offline, text, message):
    offline.configure(text)
    with pytest.raises(hardwon.UsageError, match=message):
        load_settings(offline.folder)


def test_check_finds_a_schedule_whose_chain_lacks_an_input(offline):
    offline.write("chains/triage.yaml", TRIAGE)
    offline.configure('[schedules.a]\ncron = "@daily"\nrequest = "Go"\nchain = "triage"')
    assert "schedules.a: The chain triage needs the input 'team'" in offline.cli("check", status=2).stderr
