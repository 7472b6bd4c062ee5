"""Runs that name no scope are shown none of each other's values."""

import json
import re

from opentelemetry import trace

import hardwon
from hardwon import ToolContext, ToolError, tool
from hardwon.core.records import RunStart
from hardwon.testing import ScriptedModel, call, calls, say
from support.chains import chain
from support.served import finish, served, soon

MARKER = "zq"
REQUEST = "I am zqrequest, please ship my order 77123 to my home"
SIMILAR = "I am Bob, please ship my order 55001 to my home"
RULE = "Order ids look like A-1042, but <…> gave another. Context: Calling ship. What worked: order: <n> became A-<n>"
CHAIN = {"steps": [{"name": "a", "tools": ["ship", "lookup", "past_runs"]}]}
CUSTOMERS = {"77123": "zqerror"}


@tool
def ship(order: str, name: str = "") -> str:
    if not order.startswith("A-"):
        raise ToolError(f"Order ids look like A-1042, but {CUSTOMERS.get(order, 'you')} gave another.")
    return "zqresult" if order == "A-77123" else "shipped"


@tool
def lookup(ctx: ToolContext) -> str:
    with trace.get_tracer("shop").start_as_current_span("SELECT"):
        return {}[ctx.inputs["who"]]


async def alice(client, model, **options):
    model.script(
        [
            calls(("ship", {"order": "77123", "name": "zqargument"}), ("lookup", {}), ("zqtool", {"zqkey": 1})),
            call("ship", order="A-77123", name="zqargument"),
            "zqanswer",
        ]
    )
    chain = CHAIN | {"inputs": {"who": {"type": "string"}}}
    return await finish(client, REQUEST, chain=chain, inputs={"who": "zqinput"}, **options)


async def bob(client, model, request=SIMILAR, **options):
    """Return a run that meets the same error and asks for past runs, and all that its model was sent."""
    before = len(model.requests)
    model.script([calls(("ship", {"order": "55001"}), ("past_runs", {"query": SIMILAR})), "done"])
    result = await finish(client, request, chain=CHAIN, learn=False, **options)
    return result, "\n".join(request.text for request in model.requests[before:])


def journal_of(project, result):
    return "\n".join(path.read_text() for path in (project.journal / result.id).iterdir())


def has_marker(text):
    text = re.sub(r"exec-\d+-[0-9a-z]{6}", "", text)  # an id ends in random letters, which may spell the marker
    return MARKER in text or "-77123" in text or " 77123" in text


def make_like_release_0_1(project, *results):
    """Remove what release 0.1 did not store."""
    project.stack.cypher(
        "MATCH (f:failure_pattern {project: $name}) REMOVE f.private, f.redactedError, f.redactedLesson",
        name=project.name,
    )
    for result in results:
        path = next((project.journal / result.id).glob("start*"))
        path.write_text(json.dumps({k: v for k, v in json.loads(path.read_text()).items() if k != "names_default"}))


async def test_nothing_of_a_run_with_no_scope_reaches_another_but_the_rule(project, model):
    async with served(project, ship, lookup) as client:
        await alice(client, model)
        for request, options in ((SIMILAR, {}), ("What is the weather?", {}), (SIMILAR, {"scope": "default"})):
            result, sent = await bob(client, model, request, **options)
            assert RULE in sent and not has_marker(sent + journal_of(project, result))
        recalled = (await client.memory.recall(SIMILAR)).lessons
    assert any(RULE in lesson.lesson for lesson in recalled) and not has_marker(str(recalled))


async def test_errors_that_differ_only_in_a_name_give_one_lesson_without_it(project, model):
    owners = iter(["Greta Olsen", "will smith"])

    @tool
    def charge(order: str):
        raise ToolError(f"Card of {next(owners)} declined")

    async with served(project, charge) as client:
        for _ in range(2):
            model.script([call("charge", order="7"), "done"])
            await finish(client, "Charge order 7")
        told = [lesson.lesson for lesson in (await client.memory.recall("Charge order 8")).lessons]
    assert told == ["Failed when: Card of <…> declined. Context: Calling charge"]


async def test_spans_without_content_have_only_the_type_of_an_error(project, model, collector):
    project.tools(
        """
        from opentelemetry import trace

        @tool
        def ship(order: str, name: str):
            with trace.get_tracer("shop").start_as_current_span("SELECT"):
                return {}[name] if order.isdigit() else "zq" + "result"

        @tool(idempotent=True)
        def lookup(ctx: ToolContext):
            raise ConnectionError(ctx.inputs["who"])
        """
    )
    project.worker(OTEL_EXPORTER_OTLP_ENDPOINT=collector.url)
    async with await hardwon.connect() as client:
        assert (await alice(client, model)).answer == "zqanswer"
    await soon(lambda: collector.roots() and [span.name for span in collector.spans].count("SELECT") == 2)
    assert {span["error.type"] for span in collector.spans} == {None, "KeyError", "ConnectionError", "UnknownTool"}
    for word in ("request", "input", "argument", "result", "answer", "tool", "key"):
        assert not any(f"{MARKER}{word}".encode() in body for *_, body in collector.requests)


async def test_what_release_0_1_stored_is_shared_only_with_those_who_name_its_scope(project, model):
    async with served(project, ship, lookup) as client:
        await alice(client, model, scope="default")
        told, sent = await bob(client, model, scope="default")
        cured, _ = await bob(client, model, "What is the weather?", scope="default")
        assert "zqrequest" in sent and "zqanswer" in sent and "A-77123" in journal_of(project, cured)
    make_like_release_0_1(project, told, cured)
    async with served(project, ship, lookup) as client:
        result, sent = await bob(client, model)
        assert RULE in sent and not has_marker(sent + journal_of(project, result))
        model.script(lambda request: "done")
        for origin in (told, cured):
            fork = await (await client.fork(origin.id, "a", turn=2)).result()
            assert (RULE in model.requests[-1].text) == (origin is told)
            follow_up = await finish(client, "Thanks", continues=origin.id)
            assert not has_marker(journal_of(project, fork) + journal_of(project, follow_up))
    project.configure('scope = "default"')
    async with served(project, ship, lookup) as client:
        assert "zqrequest" in (await bob(client, model))[1]


async def test_the_projects_scope_is_for_runs_that_name_none(project, model):
    project.configure('scope = "team"')
    async with served(project, ship, lookup) as client:
        await alice(client, model)
        assert "zqanswer" in (await bob(client, model))[1]
        assert not has_marker((await bob(client, model, scope="other"))[1])
        assert "zqrequest" in (await client.memory.recall(SIMILAR, tools=["ship"])).lessons[0].lesson
        model.script(["done"])
        plain = await client.temporal.start_workflow("ChainWorkflow", "Hi", id=project.name, task_queue=project.name)
        assert (await client.journal.run((await plain.result())["id"]).start()).scope == "team"


async def test_sub_chains_and_detached_runs_of_a_run_with_no_scope_have_none(project, model):
    project.write("chains/inner.yaml", "steps:\n  - {name: a, tools: [ship]}")
    steps = [{"name": "sub", "scope": "{{ scope }}"}, {"name": "apart", "detach": True, "prompt": "{{ request }}"}]
    async with served(project, ship, lookup) as client:
        await alice(client, model, scope="default")
        before = len(model.requests)
        model.script(lambda request: "done")
        result = await finish(client, SIMILAR, chain={"steps": [step | {"chain": "inner"} for step in steps]})
        detached = await (await client.get(json.loads(result.answer)["id"])).result()
        assert not (await client.journal.run(detached.id).need("start", RunStart)).shares_text("default")
    assert [RULE in sent.text and not has_marker(sent.text) for sent in model.requests[before:]] == [True, True]


async def test_the_writer_is_shown_no_values_and_its_wording_of_values_is_not_passed_on(project, model):
    with ScriptedModel(lambda request: say(f"Rule: {request.last[-300:]}")) as writer:
        project.configure(f'[learning]\nwriter = "scribe"\n[models.scribe]\nbase_url = "{writer.url}"')
        async with served(project, ship, lookup, keep_house=True) as client:
            for scope, worded in (("default", False), (None, True)):
                first = await alice(client, model, scope=scope, lessons=False)
                await client.temporal.get_workflow_handle(f"{first.id}-lessons-sync").result()
                _, sent = await bob(client, model)
                assert ("> Rule:" in sent) == worded and not has_marker(sent)


async def test_a_follow_up_keeps_the_lessons_of_the_first_message(project, model):
    async with served(project, ship, lookup) as client:
        await alice(client, model)
        model.script(lambda request: "Shall I?")
        result = await finish(client, SIMILAR, chain=CHAIN)
        for message in ("What would it cost?", "Yes, go ahead"):
            result = await finish(client, message, continues=result.id)
            assert model.requests[-1].text.count(RULE) == 1


async def test_neither_a_placeholder_nor_a_value_of_a_reworded_lesson_is_acted_on(project, model):
    async def shipped(order, **options):
        model.script([call("ship", order=order), call("ship", order="A-55001"), "done"])
        result = await finish(client, SIMILAR, chain=CHAIN, learn=False, **options)
        made = project.nodes("tool_call", executionId=result.id)
        return [json.loads(node["input"])["order"] for node in made if node.get("errorType") != "CopiedValue"]

    async with served(project, ship, lookup) as client:
        for scope in (None, "team"):
            await alice(client, model, scope=scope)
            if scope is None:
                assert await shipped("A-<n>") == ["A-55001"]
            (lesson,) = [x for x in (await client.memory.recall(SIMILAR, scope=scope)).lessons if x.tool == "ship"]
            await client.memory.edit(lesson.id, "Write an id as A-77123.")
            assert await shipped("A-77123", scope=scope) == ["A-55001"]


async def test_a_reviewing_tools_rule_is_shared_and_a_reviewing_models_words_are_not(project, model):
    @tool(idempotent=True)
    def signed(text: str):
        return True if "Regards" in text else "A letter must end with Regards."

    by_tool, by_model = chain(("write", {"check": {"tool": "signed"}})), chain(("write", {"check": "Is it right?"}))
    rejected, passed = '{"passed": false, "reasons": "Greta is owed more."}', '{"passed": true, "reasons": ""}'
    async with served(project, signed) as client:
        model.script(["Dear Greta", "Dear Greta. Regards", "Dear Bob. Regards"])
        await finish(client, "Write a thank-you letter to Greta", chain=by_tool)
        await finish(client, "Write a thank-you letter to Bob", chain=by_tool)
        assert "> Failed when: A letter must end with Regards" in model.requests[-1].last
        assert "Greta" not in model.requests[-1].text

        model.script(["40", rejected, "50", passed, "60", passed])
        await finish(client, "Work out the refund", chain=by_model)
        await finish(client, "Work out the refund", chain=by_model)
    assert len(project.nodes("failure_pattern")) == 2
    assert "Failed when" not in model.requests[-2].text
