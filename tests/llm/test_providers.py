import asyncio
from itertools import pairwise

import pytest

from hardwon.testing import Reply, ScriptedModel, call, error, say
from support.served import finish, served, soon


@pytest.mark.parametrize(
    "faults",
    [
        [error(429), error(503, "overloaded"), Reply(None)],
        [Reply(b"<html>gateway</html>"), Reply({"choices": []}), Reply({"error": {"message": "upstream"}})],
        [say("too late").after(5), Reply(b'{"choices": [{"mess')],
    ],
)
async def test_transient_faults_are_retried_once_each(project, model, faults):
    project.configure("[models.gpt-4o]\ntimeout = 2")
    model.script([*faults, "fine"])
    async with served(project) as client:
        result = await finish(client)
    assert (result.answer, result.usage.total_tokens, len(model.requests)) == ("fine", 15, len(faults) + 1)


async def test_the_next_attempt_is_no_sooner_than_the_provider_asks_and_progress_says_why(project, model):
    model.script([error(429, "slow down", headers={"retry-after": "3"}), "fine"])
    async with served(project) as client:
        handle = await client.start("Do the job")

        async def waiting():
            return (await handle.progress())["waiting"]

        assert "429: slow down" in (await soon(waiting))[0]
        assert (await handle.result()).answer == "fine"
        assert await waiting() == []
    assert model.requests[1].time - model.requests[0].time >= 3


@pytest.mark.parametrize(
    ("reply", "kind", "advice"),
    [
        (error(401, "Incorrect API key"), "BadKey", "OPENAI_API_KEY"),
        (error(429, "You exceeded your quota", code="insufficient_quota"), "QuotaExhausted", "Add credit"),
        (error(404, "The model does not exist", code="model_not_found"), "UnknownModel", "'gpt-6.2-sol'"),
        (error(429, headers={"retry-after": "86400"}), "RateLimited", "pause of 86400 s"),
    ],
)
async def test_what_waiting_cannot_fix_fails_at_once(project, model, reply, kind, advice):
    model.script(lambda request: reply)
    async with served(project) as client:
        result = await finish(client)
    assert (result.error.type, len(model.requests)) == (kind, 1)
    assert advice in result.error.message


async def test_retries_end_when_their_time_is_used(project, model):
    project.configure('[models.gpt-4o]\nretry_for = "2s"')
    model.script(lambda request: error(502, "bad gateway"))
    async with served(project) as client:
        result = await finish(client)
    assert result.error.type == "ProviderError" and "bad gateway" in result.error.message
    assert 1 < len(model.requests) <= 4


async def test_refused_parameters_are_dropped_and_remembered(project, model):
    def picky(request):
        for name in ("temperature", "max_tokens"):
            if name in request.body:
                return error(400, f"Unsupported parameter: '{name}' is not supported with this model.", param=name)
        return "FINAL ANSWER: fine"

    project.configure('[models.gpt-4o]\nmax_tokens = 99\nprotocol = "text"')
    model.script(picky)
    async with served(project) as client:
        assert [(await finish(client)).answer for _ in range(2)] == ["fine", "fine"]
    assert len(model.requests) == 4
    assert model.requests[-1].body["max_completion_tokens"] == 99


async def test_a_model_that_refuses_tools_is_given_the_text_protocol(project, model):
    def without_tools(request):
        if "tools" in request.body:
            return error(400, '"auto" tool choice requires --enable-auto-tool-choice and --tool-call-parser to be set')
        return "FINAL ANSWER: 6" if request.last == "Observation: 6" else "Action: calculator\nAction Input: 2*3"

    model.script(without_tools)
    async with served(project) as client:
        assert [(await finish(client)).answer for _ in range(2)] == ["6", "6"]
    assert ["tools" in request.body for request in model.requests] == [True] + [False] * 4


async def test_an_open_breaker_sends_one_probe_at_a_time(project, model):
    model.script(lambda request: error(503))
    async with served(project) as client:
        handles = [await client.start(f"Job {number}") for number in range(12)]

        async def all_waiting():
            return all(state["waiting"] for state in await asyncio.gather(*(h.progress() for h in handles)))

        await soon(all_waiting)
        opened = len(model.requests)
        await soon(lambda: len(model.requests) >= opened + 3)
        probes = [request.time for request in model.requests[opened:]]
        model.script(lambda request: "back")
        assert {(await handle.result()).answer for handle in handles} == {"back"}
    assert all(later - earlier >= 2 for earlier, later in pairwise(probes))


async def test_the_fallback_takes_over_in_its_own_protocol_and_gets_no_other_key(project, model, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "sk-main-0123456789")
    monkeypatch.setenv("OPENAI_ORG_ID", "org-main")
    monkeypatch.setenv("OPENAI_CUSTOM_HEADERS", "Authorization: Bearer gateway-secret\nX-Team: secret")
    model.script(lambda request: error(500) if request.results else call("calculator", expression="6*7"))
    with ScriptedModel(["FINAL ANSWER: 42"]) as spare:
        project.configure(
            f'[models.gpt-4o]\nfallback = "spare"\n[models.spare]\nbase_url = "{spare.url}"\nprotocol = "text"'
        )
        async with served(project) as client:
            assert (await finish(client)).answer == "42"
    assert spare.requests[0].last == "Observation: 42"
    assert not {"authorization", "openai-organization", "x-team"} & spare.requests[0].headers.keys()
    assert model.requests[0].headers["openai-organization"] == "org-main"
    assert [node["model"] for node in project.nodes("llm_call")] == ["gpt-4o", "spare"]


async def test_a_model_gets_the_key_that_its_entry_names(project, model, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "sk-main-0123456789")
    monkeypatch.setenv("FAST", "fast-0123456789")
    model.script(["main"])
    with ScriptedModel(["fast"]) as fast:
        project.configure(f'[models.fast]\nname = "llama"\nbase_url = "{fast.url}"\napi_key_env = "FAST"')
        async with served(project) as client:
            assert [(await finish(client, model=name)).answer for name in ("fast", None)] == ["fast", "main"]
    assert (fast.requests[0].body["model"], fast.requests[0].headers["authorization"]) == (
        "llama",
        "Bearer fast-0123456789",
    )
    assert model.requests[0].headers["authorization"] == "Bearer sk-main-0123456789"


async def test_the_fallback_is_tried_when_the_provider_hangs(project, model):
    model.script(lambda request: say("too late").after(30))
    with ScriptedModel(["spare"]) as spare:
        settings = '[models.gpt-4o]\ntimeout = 2\nretry_for = 3\nfallback = "spare"'
        project.configure(f'{settings}\n[models.spare]\nbase_url = "{spare.url}"')
        async with served(project) as client:
            assert (await finish(client)).answer == "spare"


async def test_the_organisation_and_headers_in_dotenv_reach_the_default_server(project, model):
    project.write(".env", 'OPENAI_ORG_ID=org-1\nOPENAI_PROJECT_ID=proj-2\nOPENAI_CUSTOM_HEADERS="X-Route: north"')
    model.script(["fine"])
    async with served(project) as client:
        await finish(client)
    sent = [model.requests[0].headers.get(name) for name in ("openai-organization", "openai-project", "x-route")]
    assert sent == ["org-1", "proj-2", "north"]
