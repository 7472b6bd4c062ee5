import re

from hardwon.journal.run_tree import read_tree
from hardwon.testing import call, error
from hardwon.views.diff import compare
from support.chains import chain, echo
from support.served import finish, served

TWO = chain(("sum", {"tools": "calculator"}), ("say", {"prompt": "Say {{ previous }}"}))


async def compared(client, *results):
    runs = [client.journal.run(result.id) for result in results]
    return await compare(*[(run, await read_tree(run)) for run in runs])


async def test_diff_names_the_first_turn_that_differs_and_the_change_in_outcome(project, model):
    def replies(expression, last):
        return [call("calculator", expression="1+1"), call("calculator", expression=expression), echo, last]

    model.script([*replies("6*7", echo), *replies("6*7", echo), *replies("6*8", error(401))])
    async with served(project) as client:
        a, again, b = [await finish(client, chain=TWO, lessons=False, id=id) for id in ("a", "again", "b")]
        assert (await compared(client, a, again)).parting is None
    shown = project.cli("diff", "a", b.id).stdout
    assert "They first part at the reply in turn 2 of step sum (call 3 of A, 3 of B):" in shown
    assert '- calculator {"expression": "6*7"}\n+ calculator {"expression": "6*8"}' in shown
    assert re.search(r"status +completed +failed\n", shown) and re.search(r"tokens +60 +45 +-15 \(-25%\)", shown)
    found = project.json("diff", "a", "b")
    assert found["ids"] == [a.id, b.id] and found["parting"]["b"]["position"] == "s0.t1"
    assert [(step["name"], step["same_output"]) for step in found["steps"]] == [("sum", False), ("say", False)]
    assert "has no run 'c'" in project.cli("diff", "a", "c", status=1).stderr


async def test_a_fork_parts_from_its_origin_at_what_was_changed(project, model):
    model.script(lambda request: call("calculator", expression="6*7") if request.last == "Go" else echo(request))
    async with served(project) as client:
        origin = await finish(client, "Go", chain=TWO, lessons=False)

        async def forked(step, **change):
            return await compared(client, origin, await (await client.fork(origin.id, step, **change)).outcome())

        found = await forked("say", prompt="Shout {{ previous }}")
        assert (found.parting.a.where, found.parting.b.text) == ("the prompt of step say", "Shout <42>")
        assert (found.a.tokens, found.b.tokens, found.b.reused_calls) == (45, 15, 3)
        assert [(pair.b.is_reused, pair.same_output) for pair in found.steps] == [(True, True), (False, False)]
        assert (await forked("sum", result="41")).parting.b.where == "the result of calculator in turn 1 of step sum"
        assert (await forked("say", system="Be brief.")).parting.b.what == "system prompt"
        assert (await forked("say", model="other")).parting.b.text == "other"


async def test_runs_of_other_shapes_and_long_texts_are_compared(project, model):
    model.script(lambda request: "Done")
    one, two = chain(("a", {})), chain(("a", {}), ("b", {}))
    async with served(project) as client:
        found = await compared(client, *[await finish(client, chain=spec, lessons=False) for spec in (one, two)])
        assert (found.parting.a.where, found.parting.b.where) == ("the outcome", "the prompt of step b")
        assert found.steps[1].a is None and not found.steps[1].same_output
        long = [await finish(client, f"{'x ' * 20_000}{word} y", chain=one, lessons=False) for word in ("cat", "dog")]
        parting = (await compared(client, *long)).parting
    assert parting.b.what == "request" and parting.b.text == f"…{'x ' * 300}dog y"
