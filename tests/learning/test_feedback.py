"""Feedback, and the examples and lessons that it makes."""

import json
from html import escape

import pytest

import hardwon
from hardwon import HardwonError, ToolError, UsageError, tool
from hardwon.testing import call, say
from support.dashboard import open_dashboard
from support.served import finish, served, soon

TEAM = 'scope = "team"'
LOST = "I have lost my bank card"
MISLAID = "My bank card is lost, I cannot find it"
UNRELATED = "How far away is the Andromeda galaxy?"
ROUTE = {"name": "route", "steps": [{"name": "label", "system": "Name the queue."}]}


async def run(client, model, request, /, *replies, **options):
    model.script(replies or ["fine"])
    return await finish(client, request, **{"chain": ROUTE} | options)


async def sent(client, model, request, /, **options):
    """Return the texts that a request's first model call has after the system prompt."""
    await run(client, model, request, learn=False, **options)
    return [message["content"] for message in model.requests[-1].messages[1:]]


async def test_a_correction_reaches_similar_requests_of_the_same_step_and_can_be_changed(project, model):
    project.configure(TEAM)
    async with served(project) as client:
        wrong = await run(client, model, LOST, "zqwrong")
        system = model.requests[-1].messages[0]
        assert await sent(client, model, MISLAID) == [MISLAID], "completing confirms nothing"

        given = project.json("feedback", wrong.id, "--correction", "lost_card", "--by", "Ada")
        assert given["score"] == 0 and given["seen_by"].startswith("Runs in the scope 'team' may be shown 1 example")
        request, answer, task = await sent(client, model, MISLAID)
        assert request.endswith(f"\n\n{LOST}") and answer == "lost_card" and task == MISLAID
        assert model.requests[-1].messages[0] == system and "zqwrong" not in model.requests[-1].text
        assert await sent(client, model, UNRELATED) == [UNRELATED]
        for options in ({"scope": "other"}, {"lessons": False}, {"chain": ROUTE | {"name": "reply"}}):
            assert await sent(client, model, MISLAID, **options) == [MISLAID]
        assert await client.memory.has_example(f" {LOST.upper()}") and not await client.memory.has_example(MISLAID)
        (failure,) = await client.memory.failures()
        assert (failure.error_type, failure.status, failure.count) == ("BadAnswer", "not taught", 1)
        query = "MATCH (f:feedback)-[:about]->(:chain_execution {id: $id}) RETURN f.correction AS c, f.by AS by"
        assert project.stack.cypher(query, id=wrong.id) == [{"c": "lost_card", "by": "Ada"}]
        assert "Feedback: 0 by Ada" in project.cli("show", wrong.id).stdout

        handle = await client.get(wrong.id)
        await handle.feedback(1)
        assert (await sent(client, model, MISLAID))[1] == "zqwrong" and not await client.memory.failures()
        assert not (await handle.feedback(0.6)).examples
        assert await sent(client, model, MISLAID) == [MISLAID]
        assert [node["score"] for node in project.nodes("feedback")] == [0.6]

        for score, options in ((1.5, {}), (float("nan"), {}), ("1", {}), (0, {"correction": " "}), (0, {"note": ""})):
            with pytest.raises(UsageError):
                await handle.feedback(score, **options)
        queued = await client.start(LOST, task_queue="nobody")
        with pytest.raises(HardwonError, match="has not ended"):
            await queued.feedback(1)
    assert "Give one of" in project.cli("feedback", wrong.id, "--good", "--bad", status=2).stderr


async def test_a_run_with_no_scope_teaches_only_what_a_person_shares(project, model):
    advice = {"correction": "lost_card", "comment": "Lost cards go to the lost_card queue."}
    async with served(project) as client:
        private = await run(client, model, f"{LOST}, says ada@example.com", "other")
        result = await client.feedback(private.id, 0, **advice)
        assert (result.examples, result.lesson) == ([], None) and "has no scope" in result.seen_by and result.failure
        named = await run(client, model, LOST, "other", scope="default")
        assert (await client.feedback(named.id, 0, correction="zqnamed", comment="Say zqnamed.")).examples
        assert await sent(client, model, MISLAID) == [MISLAID]
        unlearning = await run(client, model, LOST, scope="acme", learn=False)
        assert "learning off" in (await client.feedback(unlearning.id, 1)).seen_by

        assert "every scope" in (await client.feedback(private.id, 0, **advice, share=True)).seen_by
        for scope in (None, "acme"):
            request, answer, task = await sent(client, model, MISLAID, scope=scope)
            assert request.endswith("says [email]") and answer == "lost_card" and f"> {advice['comment']}" in task


async def test_a_confirmed_run_shows_the_calls_that_worked_and_its_values_are_not_acted_on(project, model):
    project.configure(TEAM)
    refunds = []

    @tool(idempotent=True)
    def find_order(customer: str):
        if customer == "?":
            raise ToolError("Name a customer.")
        return {"Ada": "A-1042", "Bob": "A-7781"}.get(customer, f"No order of {customer}")

    @tool
    def refund(order: str, euros: float):
        refunds.append((order, euros))

    shop = {"name": "shop", "steps": [{"name": "agent", "tools": ["find_order", "refund"]}]}
    hint = "\n\nHint: zqhint, refund A-1042."
    async with served(project, find_order, refund) as client:
        lookups = [call("find_order", customer=name) for name in ("?", "Ada", "Ada")]
        replies = [*lookups, call("refund", order="A-1042", euros=50), "Refunded."]
        first = await run(
            client, model, f"Refund 50 euros to the customer Ada{hint}", *replies, chain=shop, learn=False
        )
        await client.feedback(first.id, 1, hint=hint, teach=True)

        request = "Refund 35 euros to the customer Bob"
        await run(
            client,
            model,
            request,
            call("find_order", customer="A-1042"),
            call("refund", order="A-1042", euros=35),
            call("find_order", customer="Bob"),
            call("refund", order="A-7781", euros=50.0),
            call("refund", order="A-7781", euros=35),
            "Refunded.",
            chain=shop,
        )
        last = model.requests[-1]
        calls = [made["function"] for message in last.messages for made in message.get("tool_calls") or ()]
        assert [(made["name"], json.loads(made["arguments"])) for made in calls[:2]] == [
            ("find_order", {"customer": "Ada"}),
            ("refund", {"order": "A-1042", "euros": 50}),
        ]
        assert last.results[0] == "A-1042" and "zqhint" not in last.text
        assert 'has "1042"' in last.results[3] and 'has "50' in last.results[5]
        assert refunds == [("A-1042", 50), ("A-7781", 35)]

        await run(client, model, request, "FINAL ANSWER: no", chain=shop, protocol="text")
        assert 'Action: find_order\nAction Input: {"customer": "Ada"}\nObservation: A-1042' in model.requests[-1].text
        fewer_tools = {"name": "shop", "steps": [{"name": "agent", "tools": ["find_order"]}]}
        assert await sent(client, model, request, chain=fewer_tools) == [request]


async def test_a_bad_score_hides_that_answer_everywhere_and_bad_answers_are_grouped(project, model):
    project.configure(TEAM)
    chain = {"name": "sums", "steps": [{"name": "agent", "tools": ["calculator", "past_runs"]}]}
    async with served(project) as client:
        runs = [
            await run(client, model, LOST, call("calculator", expression="1+1"), "zqtwo", chain=chain) for _ in "ab"
        ]
        assert (await client.memory.recall(LOST)).approach
        await client.feedback(runs[0].id, 1)
        assert (await client.memory.recall(LOST)).examples
        await client.feedback(runs[1].id, 0, reason="Expected 3, got 2")
        assert not (await client.memory.recall(LOST)).examples
        await client.feedback(runs[0].id, 0.1, reason="Expected 14, got 2")
        await run(client, model, LOST, call("past_runs", query=LOST), "ok", chain=chain)
        assert model.requests[-2].last == LOST and "zqtwo" not in model.requests[-1].text
        (failure,) = await client.memory.failures()
        assert (failure.count, failure.signature) == (2, "sums: Expected …, got …")


async def test_a_bad_score_hides_a_shared_example_from_the_scopes_that_hear_of_it(project, model):
    async def answers(scope):
        return [example.answer for example in (await client.memory.recall(LOST, scope=scope)).examples]

    async with served(project) as client:
        first, second, third, unscoped = [
            await run(client, model, LOST, "zqone", scope=scope) for scope in ("acme", "acme", "bolt", None)
        ]
        await client.feedback(first.id, 1, share=True)
        await client.feedback(unscoped.id, 0)
        assert [await answers(scope) for scope in ("acme", "bolt", None)] == [["zqone"]] * 3

        await client.feedback(second.id, 0)
        assert [await answers(scope) for scope in ("acme", "bolt", None)] == [[], ["zqone"], ["zqone"]]

        own = await run(client, model, LOST, "zqone", scope="bolt")
        await client.feedback(own.id, 1)
        await client.feedback(third.id, 0, share=True)
        assert [await answers(scope) for scope in ("acme", "bolt", None)] == [[], [], []]


async def test_imported_examples_fit_the_step_its_schema_and_its_window(project, model):
    project.configure("[models.small]\nname = 'tiny'\ncontext_window = 1000\nmax_tokens = 200")
    rows = [
        (LOST, "lost_card"),
        ("I lost my bank card", "lost_bank_card"),
        (f"{LOST} again" + "!" * 2000, "lost_card"),
    ]
    project.write("cases.csv", "\ufeffText;Label\r\n" + "".join(f"{text};{label}\r\n" for text, label in rows))
    columns = ("--request-column", "text", "--expected-column", "label")
    assert "Runs that have no scope may be shown 3" in project.cli("teach", "--from", "cases.csv", *columns).stdout
    project.write("bad.csv", "request,expected\nHello,hi\nGoodbye,\n")
    assert "bad.csv:3 has no answer" in project.cli("teach", "--from", "bad.csv", status=2).stderr
    assert len(project.nodes("example_pattern")) == 3

    schema = {"type": "string", "enum": ["lost_card", "other"]}
    typed = {"steps": [{"name": "read"}, {"name": "label", "output_schema": schema}]}
    async with served(project) as client:
        await run(client, model, MISLAID, "a lost card", say('"other"'), chain=typed)
        reading, labelling = model.requests[-2:]
        assert len(reading.messages) == 2
        assert [m["content"] for m in labelling.messages if m["role"] == "assistant"] == ['"lost_card"'] * 2
        assert await sent(client, model, MISLAID, scope="acme") == [MISLAID]
        assert len(await sent(client, model, MISLAID)) == 7
        assert 1 < len(await sent(client, model, MISLAID, model="small")) < 7 and "!!!" not in model.requests[-1].text
        with pytest.raises(UsageError, match="Example 2"):
            await client.memory.teach([{"request": "a", "answer": "b"}, {"request": "a"}])


async def test_examples_with_calls_displace_only_the_lessons_that_no_person_gave(project, model):
    @tool(idempotent=True)
    def ship(order: str):
        if order != "ok":
            raise ToolError({"a": "The depot is closed.", "b": "The address is missing.", "c": "It is heavy."}[order])

    project.configure(TEAM)
    request = "Ship the order of Ada"
    shop = {"name": "shop", "steps": [{"name": "agent", "tools": ["ship", "past_runs"]}]}
    worked = {"request": request, "answer": "Done.", "calls": [{"tool": "ship", "arguments": {}, "result": "shipped"}]}
    async with served(project, ship) as client:
        await client.memory.add("Always use the night courier.", request="Please ship the order for Ada today")
        await run(client, model, request, *(call("ship", order=o) for o in ("a", "b", "c", "ok")), "Done.", chain=shop)
        assert "depot" in (await sent(client, model, request, chain=shop))[-1]
        await client.memory.teach([worked])
        task = (await sent(client, model, request, chain=shop))[-1]
        assert "night courier" in task and "Failed when" not in task
        await run(client, model, request, call("past_runs", query=request), "Done.", chain=shop, lessons=False)
    assert "depot" not in model.requests[-1].text and "night courier" not in model.requests[-1].text


async def test_a_shared_import_is_masked(project):
    async with served(project) as client:
        row = {"request": LOST, "answer": "Ask ada@example.com to block 4111 1111 1111 1111."}
        await client.memory.teach([row], scope="acme", share=True)
        (example,) = (await client.memory.recall(LOST, scope="rival")).examples
    assert example.answer.startswith("Ask ") and "ada@" not in example.answer and "4111 1111" not in example.answer


async def test_the_holdout_gets_nothing_and_stats_compare_the_groups(project, model):
    scores = {0.000001: (1, 1, 0), 1: (0, 0)}
    for holdout, given in scores.items():
        project.configure(f"{TEAM}\n[learning]\nholdout = {holdout:f}")
        async with served(project) as client:
            await client.memory.teach([{"request": LOST, "answer": "lost_card"}])
            for score in given:
                result = await run(client, model, MISLAID, learn=False)
                assert ("lost_card" in model.requests[-1].text) == (holdout < 1)
                await client.feedback(result.id, score)
            await client.feedback((await run(client, model, MISLAID, lessons=False, learn=False)).id, 1)
            learning = (await client.memory.stats())["learning"]
    good = learning["holdout"]["good"]
    assert [(good[group]["successes"], good[group]["runs"]) for group in ("with_learning", "control")] == [
        (2, 3),
        (0, 2),
    ]
    assert good["difference"]["interval"] == pytest.approx([-0.135, 0.939], abs=0.001)
    assert learning["holdout"]["completed"]["difference"]["value"] == 0
    assert sum(day["with_learning"]["runs"] for day in learning["curve"]) == 3
    assert "67% of 3 (21% to 94%)" in project.cli("stats").stdout


async def test_a_thread_keeps_its_examples_until_they_change(project, model):
    project.configure(TEAM)
    async with served(project) as client:
        taught = await client.get((await run(client, model, LOST)).id)
        await taught.feedback(0, correction="lost_card")
        first = await sent(client, model, MISLAID, thread="chat")
        assert (await sent(client, model, "Yes, please", thread="chat"))[:3] == first and first[1] == "lost_card"
        await taught.feedback(0)
        assert (await sent(client, model, "Thanks", thread="chat"))[0] == MISLAID


async def test_the_agents_of_a_python_chain_learn_from_feedback(project, model):
    project.configure(TEAM)

    @hardwon.chain
    async def route(run: hardwon.Run, request: str) -> str:
        topic = await run.agent("topic", f"Name the topic of: {request}")
        return await run.agent("label", f"Label this, about {topic}: {request}")

    async with served(project, route) as client:
        wrong = await run(client, model, LOST, "cards", "other", chain="route")
        await client.feedback(wrong.id, 0, correction="lost_card")
        await run(client, model, MISLAID, "cards", "lost_card", chain="route")
    topic, label = model.requests[-2:]
    assert len(topic.messages) == 2 and label.messages[2]["content"] == "lost_card"


async def test_the_dashboard_takes_feedback_and_shows_the_gain(project, model):
    project.configure(f"{TEAM}\n[learning]\nholdout = 0.000001")
    markup = "</textarea><b>lost_card"
    async with served(project) as client, open_dashboard(client.services) as dashboard:
        wrong = await run(client, model, LOST, "other")
        address = f"/runs/{wrong.id}"
        assert (await dashboard.post(f"{address}/feedback", data={"comment": "No verdict"})).status_code == 400
        form = {"verdict": "bad", "correction": markup, "comment": ""}
        page = (await dashboard.post(f"{address}/feedback", data=form, follow_redirects=True)).text
        assert "Scored 0" in page and "may be shown 1 example" in page and escape(markup) in page and markup not in page

        async def page_with(address, text):
            page = (await dashboard.get(address)).text
            return page if text in page else None

        later = await run(client, model, MISLAID)
        assert markup not in await soon(lambda: page_with(f"/runs/{later.id}?at=s0", "Examples given"))
        assert await soon(lambda: page_with("/failures", "Marked as wrong"))
        assert "0% of 1 (0% to 79%)" in await soon(lambda: page_with("/trends", "Good scores by day"))


async def test_a_rejection_and_corrected_arguments_teach_later_runs(project, model):
    @tool(approval=True)
    def refund(order: str):
        """Refund an order such as A-1."""
        return "refunded"

    async def answered(scope, reply):
        model.script([call("refund", order="77123"), "done"])
        handle = await client.start("Refund order 77123", scope=scope)
        await soon(handle.approvals)
        await reply(handle)
        await handle.result()
        recalled = await client.memory.recall("Refund order 55001", scope=scope)
        return handle, [lesson.lesson for lesson in recalled.lessons]

    def reject(handle):
        return handle.reject(by="zqname", reason="Ask for a receipt first")

    def correct(handle):
        return handle.approve(arguments={"order": "A-77123"}, reason="zqreason")

    async with served(project, refund) as client:
        assert (await answered(None, reject))[1] == []
        (lesson,) = (await answered(None, correct))[1]
        assert lesson == (
            "Failed when: A person had to correct the arguments. Context: Calling refund. "
            "What worked: order: <n> became A-<n>"
        )
        (lesson,) = (await answered("acme", reject))[1]
        assert "A person rejected the call: Ask for a receipt first" in lesson and "zqname" not in lesson
        handle, (lesson,) = await answered("team", correct)
        assert "zqreason" in lesson and lesson.endswith("what worked was: refund(A-77123)")
        await handle.feedback(1)
        (example,) = (await client.memory.recall("Refund order 55001", scope="team")).examples
        assert [(made.arguments, made.result) for made in example.calls] == [({"order": "A-77123"}, "refunded")]


async def test_a_functions_drafts_and_a_reshaped_hint_make_no_example(project, model):
    project.configure(TEAM)

    @hardwon.chain
    async def label(run, request):
        drafts = [await run.agent("write", request.upper()) for _ in range(3)]
        return {"label": next(draft for draft in drafts if "zq" not in draft)}

    async with served(project, label) as client:
        looped = await run(client, model, LOST, "zqwrong", "lost_card", "zqworse", chain="label")
        await client.feedback(looped.id, 1)
        assert [example.answer for example in (await client.memory.recall(LOST)).examples] == ["lost_card"]

        hint = "\n\nHint: the right answer is astronomy."
        hinted = await run(client, model, UNRELATED + hint, *["astronomy"] * 3, chain="label", learn=False)
        assert (await client.feedback(hinted.id, 1, hint=hint, teach=True)).examples == []
