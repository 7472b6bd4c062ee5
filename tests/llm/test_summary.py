"""A long step keeps what it learnt, through summaries of the turns that no longer fit."""

import re

from hardwon import tool
from hardwon.testing import ScriptedModel, call, error, say
from support.models import entry
from support.served import finish, served

FACT = "The vault's code is 7431."
WINDOW = "[models.gpt-4o]\ncontext_window = 6000"


@tool(idempotent=True)
def page(number: int) -> str:
    return f"<{number}> {FACT if number == 3 else ''}".ljust(400, "x")


class Reader:
    """Reads page after page. Asked for a summary, it keeps the fact if it is shown it."""

    def __init__(self, turns, summaries=(), last_call=None):
        self.turns, self.summaries, self.last_call = turns, list(summaries), last_call
        self.requests, self.summary_requests = [], []

    def __call__(self, request):
        if not request.tools:
            self.summary_requests.append(request)
            kept = re.search(re.escape(FACT), request.text)
            return self.summaries.pop(0) if self.summaries else f"Found: {kept[0] if kept else 'nothing'}"
        self.requests.append(request)
        if len(self.requests) == self.turns - 1 and self.last_call:
            return self.last_call
        return call("page", number=len(self.requests)) if len(self.requests) < self.turns else "done"


async def test_a_fact_from_turn_3_is_in_the_prompt_at_turn_300(project, model):
    project.configure(WINDOW)
    model.script(reader := Reader(300, last_call=call("read_more", ref="t2.c0", offset=0)))
    async with served(project, page) as client:
        result = await finish(client, max_turns=300)
        last_full = reader.requests[-2]
        shown = project.json("show", result.id, "--call", "597")["messages"]
        reader.turns = 0
        await (await client.fork(result.id, "agent", turn=299)).result()
    assert FACT in last_full.messages[1]["content"] and "<3>" not in last_full.text and shown == last_full.messages
    assert reader.requests[299].last.startswith(f"<3> {FACT}") and reader.requests[300].messages == last_full.messages
    assert 10 < len(reader.summary_requests) < 60 and all(len(request.text) < 6000 * 3 for request in model.requests)
    assert result.usage.total_tokens == 15 * (300 + len(reader.summary_requests))


async def test_an_unusable_summary_leaves_the_last_one_and_a_retry_pays_for_none_again(project, model):
    unusable = [say("Half", finish_reason="length"), say(""), error(400, "Not this.")]
    reader = Reader(75, summaries=[f"Found: {FACT}", *unusable])
    outages = [error(503)]

    def script(request):
        return outages.pop() if outages and request.tools and reader.summary_requests else reader(request)

    project.configure(WINDOW)
    model.script(script)
    async with served(project, page) as client:
        result = await finish(client, max_turns=75)
    notes = [note for node in project.nodes("llm_call") for note in node.get("notes", ()) if note.startswith("Turns")]
    assert ["dropped" in note for note in notes[:4]] == [False, True, True, True]
    assert len(notes) == len(reader.summary_requests) and not outages
    assert result.answer == "done" and all(FACT in request.text for request in reader.requests[3:])
    assert "Half" not in reader.requests[-1].text


async def test_summaries_count_against_the_budget_when_the_window_is_learnt_late(project, model):
    reader = Reader(100, summaries=[say("Found: nothing").costing(5000, 10)] * 9)
    overflow = error(400, "This model's maximum context length is 3000 tokens.")
    model.script(
        lambda request: overflow if len(reader.requests) > 30 and len(request.text) > 9000 else reader(request)
    )
    async with served(project, page) as client:
        result = await finish(client, max_turns=100, budget={"tokens": 5000})
    assert (result.error.type, len(reader.requests)) == ("BudgetExceeded", 32)
    summarised = "".join(request.text for request in reader.summary_requests)
    assert len(reader.summary_requests) > 1
    assert all(f"<{number}>" in summarised + reader.requests[-1].text for number in range(1, 32))


async def test_a_summary_is_counted_and_kept_when_a_fallback_makes_the_call(project, model):
    reader = Reader(30, summaries=[say(f"Found: {FACT}").costing(7000, 0)])
    outage = error(503, headers={"retry-after": "60"})
    model.script(lambda request: outage if request.tools and reader.summary_requests else reader(request))
    with ScriptedModel(reader) as spare:
        first = entry("m", "openai", model.url, 'fallback = "spare"', "context_window = 6000")
        project.configure("\n".join(['model = "m"', first, entry("spare", "anthropic", spare.url)]))
        async with served(project, page) as client:
            result = await finish(client, max_turns=30)
    assert spare.requests and len(reader.summary_requests) == 1
    assert result.usage.total_tokens == 7000 + 15 * 30


async def test_a_long_summary_is_cut_with_a_note_and_fits_a_fork_to_a_smaller_model(project, model):
    reader = Reader(40, summaries=[f"Found: {FACT} " + "ж" * 9000] * 99)
    small = entry("small", "openai-chat", model.url, "context_window = 1900")
    project.configure(f"[models.gpt-4o]\ncontext_window = 30000\n{small}")

    def script(request):
        is_too_long = request.body["model"] == "small" and len(request.text.encode()) > 1900 * 3
        return error(400, "The maximum context length is 1900 tokens.") if is_too_long else reader(request)

    @tool(idempotent=True, name="page")
    def russian_page(number: int) -> str:
        return "ж" * 1500

    model.script(script)
    async with served(project, russian_page) as client:
        result = await finish(client, max_turns=40)
        forked = await (await client.fork(result.id, "agent", turn=40, model="small")).result()
    notes = [note for node in project.nodes("llm_call") for note in node.get("notes", ())]
    assert any("cut to 7,500 bytes" in note for note in notes)
    assert int(re.search(r"at most (\d+) words", reader.summary_requests[0].text)[1]) < 7500 / 15
    assert forked.answer == "done" and FACT in reader.requests[-1].text


async def test_the_request_for_a_summary_leaves_room_for_max_tokens(project, model):
    project.configure("[models.gpt-4o]\nmax_tokens = 4000")
    reader = Reader(45)
    overflow = error(400, "This model's maximum context length is 6000 tokens.")
    model.script(lambda r: overflow if len(reader.requests) > 40 and len(r.text) > 2000 * 3 else reader(r))
    async with served(project, page) as client:
        await finish(client, max_turns=45)
    assert FACT in reader.requests[-1].text and "<3>" not in reader.requests[-1].text
