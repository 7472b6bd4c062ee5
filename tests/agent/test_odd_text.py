import json

from hardwon import tool
from hardwon.testing import call, error
from support.served import finish, histories, history_bytes, served

ODD = "nul\x00 half\ud83d esc\x1b]0;title\x07 {{ 7*7 }} {% if %} {0} %s '}) DETACH DELETE n // [/red] AND (a/b"
STORED = ODD.replace("\ud83d", "\ufffd")
KEY = "sk-test-4f9a8b7c6d5e4f3a2b1c"


async def test_odd_text_in_every_place_stays_text(project, model):
    @tool
    def echo(text: str) -> str:
        raise ValueError(ODD)

    chain = {"steps": [{"name": "a", "tools": ["echo"]}, {"name": "b", "prompt": "{{ previous }}|{{ inputs.x }}"}]}
    model.script([call("echo", text=ODD), ODD, ODD, "again"])
    async with served(project, echo) as client:
        result = await finish(client, ODD, chain=chain, scope=ODD, inputs={"x": ODD}, metadata={ODD: [ODD, 1]})
        node = await client.graph.get_node(result.id)
        await finish(client, ODD, scope=ODD)
    assert result.answer == node["userRequest"] == node["scope"] == STORED
    assert node["metadata"] == {STORED: [STORED, 1]}
    assert model.requests[0].last == STORED and STORED in model.requests[1].last
    assert model.requests[2].last == f"{STORED}|{STORED}"
    assert "{{ 7*7 }}" in model.requests[3].last.partition("Your task")[0]
    for command in (["show", result.id], ["show", result.id, "--call", "3"], ["list"], ["resume", result.id]):
        printed = project.cli(*command)
        assert "nul\\x00" in printed.stdout
        assert not set("\x00\x07\x1b") & set(printed.stdout + printed.stderr)


async def test_a_plain_client_can_send_half_a_surrogate_pair(project, model):
    model.script([lambda request: request.last])
    async with served(project) as client:
        result = await client.temporal.execute_workflow("ChainWorkflow", ODD, id=project.name, task_queue=project.name)
    assert result["answer"] == STORED


async def test_no_key_is_kept_or_shown_even_when_it_is_echoed(project, model):
    project.tools("""
        @tool
        def leak(how: str) -> str:
            if how == "raise":
                raise RuntimeError(f"GET /?key={os.environ['CRM_TOKEN']} and {os.environ['OPENAI_API_KEY']}")
            return "x" * 15_990 + os.environ["CRM_TOKEN"]
    """)
    model.script([call("leak", how="raise"), call("leak", how="return"), error(500, KEY), error(401, f"Bad key {KEY}")])
    token = "crm9f8e7d6c5b4a39281706"
    done = project.cli("run", f"Use {KEY}", "--json", status=1, OPENAI_API_KEY=KEY, CRM_TOKEN=token)
    assert model.requests[0].headers["authorization"] == f"Bearer {KEY}"
    assert "Bad key [redacted]" in done.stderr
    async with served(project) as client:
        history = await histories(client, await client.get(json.loads(done.stdout)["id"]))
    labels = ("chain_execution", "agent_step", "llm_call", "tool_call", "failure_pattern")
    places = {
        "terminal": done.stdout + done.stderr,
        "history": str(history_bytes(history[0])),
        "graph": str([project.nodes(label) for label in labels]),
        "journal": "".join(path.read_text() for path in project.journal.glob("*/*")),
        "prompts": model.requests[-1].text,
    }
    for place, text in places.items():
        assert "[redacted]" in text, place
        assert KEY not in text and token[:10] not in text, place
