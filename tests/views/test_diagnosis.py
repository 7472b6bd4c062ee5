from hardwon import ToolError, tool
from hardwon.journal.run_tree import read_tree
from hardwon.testing import call, say
from hardwon.views.diagnosis import diagnose
from support.chains import chain
from support.served import finish, served

SMALL = '[models.small]\ncontext_window = 2048\nmax_tokens = 100\n[models.text]\nprotocol = "text"'


@tool(idempotent=True)
def read(page: int, size: int = 1):
    """Read a page."""
    if page < 0:
        raise ToolError("Pages start at 0.")
    return f"{page} " * size


async def test_each_kind_of_trouble_is_flagged_at_its_call_and_a_sound_run_has_none(project, model):
    async def flags(replies, request="Go", **step):
        model.script(replies)
        result = await finish(client, request, chain=chain(("a", {"tools": "read", **step})), lessons=False)
        found = diagnose(await read_tree(client.journal.run(result.id)))
        return {one.kind: (one.position, one.message) for one in found}

    project.configure(SMALL)
    async with served(project, read) as client:
        assert await flags([call("read", page=1), call("read", page=1), call("read", page=2), "Done"]) == {}
        assert await flags(["Done"], max_turns=1) == {}
        assert await flags([*[call("read", page=1)] * 3, "Done"]) == {
            "loop": ("s0.t1.c0", "read was called 3 times with the same input and result.")
        }
        assert "loop" in await flags([*[call("read", page=-1)] * 3, "Done"])
        assert await flags([call("read", page=1), call("browse"), "Done"]) == {
            "invented-tool": ("s0.t1.c0", "The model called what it does not have: browse.")
        }
        position, message = (await flags(["Thought: hm\nAction:", "FINAL ANSWER: 1"], model="text"))["malformed"]
        assert position == "s0.t0" and message.startswith("1 of 2 replies could not be used.")
        broken = say(None, tool_calls=[{"id": "c", "function": {"name": "read", "arguments": '{"page": '}}])
        assert "not a valid JSON object" in (await flags([broken, "Done"]))["malformed"][1]
        assert await flags([call("read", page=1, size=10_000), "Done"]) == {
            "clipped": ("s0.t0.c0", "The model saw 16,000 of this result's 20,000 characters.")
        }
        assert "only the start of its task" in (await flags(["Done"], "word " * 5000, model="small"))["clipped"][1]
        many = [*(call("read", page=page, size=400) for page in range(7)), "Done"]
        assert list(await flags(many, model="small")) == ["compaction"]
        assert await flags([*(call("read", page=page) for page in range(3)), "Done"], max_turns=5) == {
            "turns": ("s0.t3", "The step used 4 of its 5 turns.")
        }
        looped = (await client.list(limit=50))[-3].id
    assert "! step a, call 4: read was called 3 times" in project.cli("show", looped).stdout
