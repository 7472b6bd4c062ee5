"""Whole runs on each API: reasoning through a crash, caching, fallback and what a person is told."""

import json
from itertools import pairwise

import pytest

from hardwon import ToolError, tool
from hardwon.testing import ScriptedModel, call, error, say
from support.models import MODELS, entry
from support.project import until
from support.served import finish, served

every_api = pytest.mark.parametrize("provider", MODELS)
LONG_REASONING = "Think. " * 3000


def adding(request):
    """Reason before each of three calls, and then answer."""
    done = len(request.results)
    return call("calculator", expression=f"{done}+1").reasoned(f"{done}. {LONG_REASONING}") if done < 3 else "done"


@every_api
async def test_reasoning_survives_a_kill_a_retry_and_a_fork(project, model, provider):
    project.configure(f'model = "m"\n{entry("m", provider, model.url)}')
    model.script([adding, adding, say("never seen").after(120), error(400, "Not now."), adding, adding])
    run = project.spawn("run", "Add")
    until(lambda: len(model.requests) == 3)
    run.kill()
    assert "Not now." in project.json("resume", run.execution(), status=1)["error"]["message"]
    assert model.requests[3].body == model.requests[2].body
    retried = project.json("resume", run.execution())
    async with served(project) as client:
        model.script(adding)
        await client.journal.erase(run.execution())
        forked = await (await client.fork(retried["id"], "agent", turn=3)).result()
    assert (retried["answer"], forked.answer, model.refusals, len(model.requests)) == ("done", "done", [], 8)
    returned = [m["reasoning_content"] for m in model.requests[-1].messages if m["role"] == "assistant"]
    assert returned == [f"{turn}. {LONG_REASONING}" for turn in range(3)]


@pytest.mark.parametrize(
    ("provider", "window"), [("openai-chat", "context_window = 32000"), ("openai", ""), ("anthropic", "")]
)
async def test_each_request_begins_with_the_one_before(project, model, provider, window):
    @tool(idempotent=True)
    def page(number: int) -> str:
        if number == 0:
            raise ToolError("Pages start at 1.")
        return f"<{number}>".ljust(20_000 if number == 9 else 600, "x")

    def script(request):
        done = len(request.results)
        number = 20 if 20 <= done < 24 else done  # the repeats bring a notice
        reply = call("page", number=number).reasoned(f"Page {number}.") if done < turns else say("done")
        return reply.costing(int(len(request.text) * (0.35 + done % 2 / 10)), 5)

    def prompt(request):
        body = request.body
        parts = [body["tools"], body.get("system"), body.get("instructions"), *body.get("input", body.get("messages"))]
        return "".join(map(json.dumps, parts))

    project.configure(f'model = "m"\n{entry("m", provider, model.url, window)}')
    model.script(script)
    async with served(project, page) as client:
        turns = 2
        await finish(client, "Read the pages")
        earlier = model.requests[0]
        model.requests.clear()
        turns = 50
        assert (await finish(client, "Read the pages", max_turns=60)).answer == "done"
    first, prompts = model.requests[0], [prompt(request) for request in model.requests]
    assert "Pages start at 1" in first.last and "repeated the same call" in model.requests[-1].text
    assert (first.body["tools"], first.messages[0]) == (earlier.body["tools"], earlier.messages[0])
    assert all(later.startswith(sooner) for sooner, later in pairwise(prompts))
    assert sum(map(len, prompts[:-1])) / sum(map(len, prompts)) >= 0.9


async def test_a_fallback_to_another_provider_gets_the_turns_without_their_reasoning(project, model):
    model.script([adding, error(503, headers={"retry-after": "30"})])
    with ScriptedModel(adding) as spare:
        entries = entry("m", "openai", model.url, 'fallback = "spare"'), entry("spare", "anthropic", spare.url)
        project.configure("\n".join(['model = "m"', *entries]))
        async with served(project) as client:
            assert (await finish(client)).answer == "done"
    asked = [message for message in spare.requests[-1].messages if message["role"] == "assistant"]
    assert [message.get("reasoning_content", "")[:2] for message in asked] == ["", "1.", "2."]
    assert spare.requests[-1].results == ["1", "2", "3"] and asked[0]["content"] is None


async def test_reasoning_that_a_provider_no_longer_takes_is_left_out_of_that_run_only(project, model):
    def script(request):
        if any(message.get("reasoning_content") == "Old." for message in request.messages):
            return error(400, "Invalid `signature` in `thinking` block")
        done = len(request.results)
        return call("calculator", expression=f"{done}+1").reasoned("New." if done else "Old.") if done < 3 else "done"

    model.checks_reasoning = False
    project.configure(f'model = "m"\n{entry("m", "anthropic", model.url)}')
    model.script(script)
    async with served(project) as client:
        result = await finish(client)
    kept = [m.get("reasoning_content") for m in model.requests[-1].messages if m["role"] == "assistant"]
    assert (result.answer, len(model.requests), kept) == ("done", 5, [None, "New.", "New."])
    assert "earlier reasoning was left out" in project.nodes("llm_call")[1]["notes"][0]


def test_changes_and_every_kind_of_token_are_shown_and_recorded(project, model):
    def script(request):
        if request.tools:
            return error(400, "Function tools with reasoning_effort are not supported in /v1/chat/completions.")
        if "temperature" in request.body:
            return error(400, "Unsupported parameter: 'temperature'", param="temperature")
        return say("FINAL ANSWER: 4").costing(1000, 50, cached=600, cache_write=300, reasoning=40)

    prices = "input_price = 10\noutput_price = 20\ncached_price = 1\ncache_write_price = 12"
    project.configure(f'model = "m"\n[models.m]\nname = "gpt-4o-2024-05-13"\n{prices}')
    model.script(script)
    done = project.cli("run", "Add", "--json")
    result = json.loads(done.stdout)
    for told in (done.stderr, project.cli("show", result["id"]).stdout):
        assert all(note in told for note in ("was retired on", "uses the text protocol", "temperature was left out"))
    assert list(result["usage"].values()) == [1000, 50, 1050, 600, 300, 40]
    assert result["cost"] == pytest.approx((100 * 10 + 600 + 300 * 12 + 50 * 20) / 1e6)
    (span,) = [
        run
        for run in json.loads(project.cli("show", result["id"], "--format", "runtree").stdout)
        if run["run_type"] == "llm"
    ]
    assert len([event for event in span["events"] if event["name"] == "note"]) == 3
    for label in ("chain_execution", "agent_step", "llm_call"):
        (node,) = project.nodes(label)
        assert [node[f"{kind}Tokens"] for kind in ("cached", "cacheWrite", "reasoning")] == [600, 300, 40]


def test_check_tells_of_a_retired_model_and_hides_headers(offline):
    offline.configure('[models.old]\nname = "claude-2.1"\nheaders = {x-team = "north"}')
    done = offline.cli("check", "--json")
    assert "claude-2.1 was retired on 2025-07-21" in done.stderr and "north" not in done.stdout


@pytest.mark.parametrize(("provider", "api"), [("anthropic", "messages"), ("azure", "responses"), ("bedrock", "chat")])
def test_an_offline_project_scripts_any_provider(hardwon_project, tmp_path, monkeypatch, provider, api):
    monkeypatch.setenv("ANTHROPIC_API_KEY", "real-key-12345")
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    (tmp_path / "chains").mkdir()
    (tmp_path / "chains/deep.yaml").write_text("steps: [{name: a, thinking: low, tools: [calculator]}]")
    (tmp_path / "hardwon.toml").write_text(
        f'model = "m"\n[models.m]\nprovider = "{provider}"\nname = "claude-sonnet-5-6"\nthinking = "high"\n'
        'base_url = "http://127.0.0.1:9"\napi_key_env = "ANTHROPIC_API_KEY"'
    )
    hardwon_project.folder = tmp_path
    hardwon_project.model.script(adding)
    assert hardwon_project.run("Add", chain="deep").answer == "done"
    last = hardwon_project.model.requests[-1]
    assert last.api == api and '"low"' in json.dumps(last.body) and "real-key" not in json.dumps(last.headers)
