from hardwon import ToolError, tool
from hardwon.testing import call, calls, error, say
from support.project import Project
from support.served import finish, served

TEAM = 'scope = "team"'
HEADING = "LESSONS FROM PAST FAILURES"
REQUEST = "implement authentication system"
SIMILAR = "Implement user authentication with JWT"


@tool(idempotent=True)
def fail(reason: str) -> str:
    raise ConnectionError(reason) if reason == "outage" else ToolError(reason)


async def prompt_for(client, model, request, **options):
    model.script(lambda request: "fine")
    await finish(client, request, **options)
    return model.requests[-1].text


async def test_a_failure_reaches_every_step_of_similar_requests_and_no_others(project, model, tmp_path):
    model.script(["spec", say(None, refusal="The spec has no goal.")])
    async with served(project) as client:
        await finish(client, REQUEST, chain="plan")
        await prompt_for(client, model, SIMILAR, chain="plan")
        for request in model.requests[-2:]:
            assert HEADING in request.last and "The model refused" in request.last and "no goal" not in request.last
        assert HEADING not in await prompt_for(client, model, "Write the specification of a garden shed", chain="plan")
        assert HEADING not in await prompt_for(client, model, SIMILAR, scope="another customer")
        assert HEADING not in await prompt_for(client, model, SIMILAR, lessons=False)
    neighbour = Project(tmp_path / "neighbour", project.stack, model.url)
    async with served(neighbour) as client:
        assert HEADING not in await prompt_for(client, model, SIMILAR)


async def test_a_fork_gets_its_origins_lessons_and_none_that_came_later(project, model):
    project.configure(TEAM)
    model.script([call("fail", reason="No salt."), "done", call("fail", reason="No pepper."), "done"])
    async with served(project, fail) as client:
        await finish(client, REQUEST)
        origin = await finish(client, REQUEST)
        first = model.requests[2].messages
        assert "No salt" in first[-1]["content"] and "No pepper" in await prompt_for(client, model, REQUEST)
        await (await client.fork(origin.id, "agent")).result()
    assert model.requests[-1].messages == first


async def test_recovered_errors_teach_at_most_three_masked_lessons_and_are_not_stored_again(project, model):
    project.configure(TEAM)

    @tool
    def check(rule: int) -> str:
        raise ToolError(f"rule {'ABCD'[rule]} for ada@example.com, card 4111 1111 1111 1111")

    model.script([calls(*(("check", {"rule": rule}) for rule in (0, 0, 1, 2, 3))), "done", say(None, refusal="No.")])
    async with served(project, check) as client:
        await finish(client, REQUEST)
        assert len(project.nodes("failure_pattern")) == 4
        second = await finish(client, SIMILAR)
    advice = model.requests[-1].last
    assert advice.count("Failed when: rule") == 3 and "for [email], card [card]" in advice
    assert "example.com" not in advice and "4111" not in advice
    assert "rule" not in str(project.nodes("failure_pattern", executionId=second.id)[0]["lessons"])


async def test_an_outage_or_a_bad_key_is_recorded_and_teaches_nothing(project, model):
    model.script([call("fail", reason="outage"), error(401)])
    async with served(project, fail) as client:
        await finish(client, REQUEST)
        assert {node["errorType"] for node in project.nodes("failure_pattern")} == {"ConnectionError", "BadKey"}
        assert HEADING not in await prompt_for(client, model, REQUEST)


async def test_past_runs_finds_similar_runs_and_failures_of_its_own_scope(project, model):
    project.configure(TEAM)
    model.script([call("fail", reason="No salt."), "Use bcrypt.", "Secret plan."])
    chain = {"steps": [{"name": "look", "tools": ["past_runs"]}]}
    async with served(project, fail) as client:
        await finish(client, REQUEST)
        await finish(client, REQUEST, scope="other")
        queries = ['authentication/system AND "(', "garden shed", "the"]
        model.script([calls(*(("past_runs", {"query": query}) for query in queries)), "done"])
        await finish(client, chain=chain)
    found, *nothing = model.requests[-1].results
    assert "Use bcrypt." in found and "No salt" in found and "Secret plan" not in found
    assert nothing == ["No earlier run resembles that."] * 2
