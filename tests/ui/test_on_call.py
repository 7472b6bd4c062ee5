"""The dashboard's figures, failures and waits in real Chromium. The tests share one project and one worker."""

import json
import re
from urllib.parse import urlencode

import pytest
from playwright.sync_api import expect

from hardwon.client import erasing
from hardwon.core import ids
from hardwon.core.position import RUN_START
from hardwon.util.formatting import dollars, duration
from support.browser import cancel, follow, hrefs, listed, press, scratch_site
from support.chains import chain
from support.help_desk import LONG_TURNS, HelpDesk
from support.project import until


@pytest.fixture(scope="module")
def site(stack, tmp_path_factory):
    with scratch_site(stack, tmp_path_factory.mktemp("desk"), HelpDesk) as desk:
        yield desk


def run_of(page):
    return re.search(r"/runs/(exec-[\w-]+)", page.url)[1]


def open_whole(page, address):
    page.goto(address)
    expect(page.locator("[data-pending]")).to_have_count(0)


def test_every_shape_of_step_has_the_figures_and_the_status_that_show_gives(site, page):
    shapes = chain(
        ("agent", {"prompt": "Lead", "tools": "helper", "check": "Is it right?"}),
        ("tool", {"tool": "count", "args": {"item": 1}}),
        ("each", {"for_each": ["a", "is refused"], "prompt": "Say {{ item }}", "on_error": "collect"}),
        ("chain", {"chain": "helper", "prompt": "Help"}),
        ("detach", {"chain": "helper", "prompt": "Help", "detach": True}),
        ("wait", {"sleep": 0.01}),
        ("function", {"chain": "coded", "prompt": "Code"}),
        ("skipped", {"when": False}),
        ("handled", {"prompt": "This is refused", "on_error": "continue"}),
        ("last", {"prompt": "Finish"}),
    )
    run = site.run("Every shape", chain=shapes)
    shown = site.project.json("show", run)
    assert shown["status"] == "completed", shown["error"]
    open_whole(page, f"/runs/{run}")
    expect(page.locator("#status")).to_have_text("completed")
    totals = [duration(shown["duration_ms"]), f"{shown['usage']['total_tokens']:,}", dollars(shown["cost"])]
    assert page.locator("#heading .facts b").all_text_contents() == totals and shown["cost"] > 0
    expect(page.locator("#failed-items h2")).to_have_text("1 of 2 items and 1 step failed, and the run went on.")

    def calls_in(step):
        inner = [other for other in shown["steps"] if other["parent"] == step["id"]]
        return [*step["calls"], *(call for other in inner for call in calls_in(other))]

    rows = page.locator(".line.step")
    assert rows.locator("b").all_text_contents() == [step["name"] for step in shown["steps"]]
    assert rows.locator("i").evaluate_all("marks => marks.map(mark => mark.ariaLabel)") == [
        f"step, {step['status']}" for step in shown["steps"]
    ]
    figures = rows.locator(".figure:last-child").all_text_contents()
    for step, tokens, address in zip(shown["steps"], figures, hrefs(rows), strict=True):
        calls = calls_in(step)
        given, written = (sum(call["usage"][name] for call in calls) for name in ("input_tokens", "output_tokens"))
        assert int(tokens or 0) == given + written, step["name"]
        cost = dollars(sum(call["cost"] for call in calls))
        facts = rf"{given} in, {written} out</li>\s*<li>{re.escape(cost)}</li>"
        assert re.search(facts, page.request.get(address).text()), step["name"]
    paid = {step["name"] for step in shown["steps"] if any(call["cost"] for call in calls_in(step))}
    assert {"agent", "each", "chain", "function"} <= paid
    times = [duration(call["duration_ms"]) for step in shown["steps"] for call in step["calls"]]
    assert sorted(page.locator(".line:is(.model, .tool) svg + .figure").all_text_contents()) == sorted(times)


def test_failed_items_are_one_click_away_and_a_button_retries_them(site, page):
    step = {"for_each": list(range(60)), "tool": "count", "args": {"item": "{{ item }}"}, "on_error": "collect"}
    run = site.run("Count the shelves", chain=chain(("shelves", step)))
    page.goto("/?q=count+the+shelves")
    expect(page.locator("tbody .error")).to_have_text("3 items failed")
    page.goto(f"/runs/{run}")
    expect(page.locator("#failed-items h2")).to_contain_text("3 of 60 items failed")
    expect(page.locator(".line.step.troubled")).to_contain_text("3 failed")
    follow(page, "Shelf 58 is blocked")
    expect(page.locator(".line[aria-current]")).to_contain_text("Shelf 58 is blocked")
    expect(page.locator(".pager")).to_contain_text("Page 2 of 2")
    site.project.write("mended", "")
    press(page, "Retry the failed items")
    expect(page.locator("#heading")).to_contain_text(f"Retry of {run}")
    expect(page.locator("#status")).to_have_text("completed")
    expect(page.locator("[data-pending], #failed-items")).to_have_count(0)


def test_a_late_failure_stays_in_view_and_can_be_forked_and_retried(site, page):
    search = {"prompt": "Search the shelves", "tools": ["count", "ask"], "max_turns": 80}
    run = site.start("A long search", chain=chain(("plan", {}), ("search", search), ("report", {})))
    page.goto(f"/runs/{run}")
    expect(page.locator(".line.tool").last).to_contain_text('"shelves" → under way', timeout=180_000)
    site.project.write("shelves", "")
    expect(page.locator("#failure")).to_contain_text(f"Failed in search, turn {LONG_TURNS + 2}")
    expect(page.locator(".line.model.is-failed")).to_contain_text("BadKey")
    page.goto(f"/runs/{run}?page=1")
    follow(page, "Failed in search")
    expect(page.locator(".line[aria-current]")).to_contain_text("BadKey")

    page.goto(f"/runs/{run}")
    follow(page, "fork it")
    expect(page.locator(".chips a")).to_have_text(["plan", "search"])
    expect(page.locator(".chips [aria-current]")).to_have_text("search")
    page.locator("[name=prompt]").fill("Look harder")
    page.get_by_label("Model").fill("other-model")
    follow(page, "plan")
    expect(page.locator("[name=prompt]")).to_have_value("")
    expect(page.get_by_label("Model")).to_have_value("other-model")
    page.locator(".chips a", has_text="search").click()
    expect(page.locator("[name=prompt]")).to_have_value("Look harder")
    assert "never reached step report" in page.request.get(f"/runs/{run}/fork?step=report").text()

    site.wait_for_end(run)
    assert run in listed(page, "status=failed")
    site.key_works = True
    page.goto(f"/runs/{run}")
    press(page, "Retry")
    expect(page.locator("#status")).to_have_text("completed")
    retry = run_of(page)
    site.wait_for_end(retry)
    assert page.request.post(f"/runs/{run}/retry").url.endswith(retry)
    assert page.request.post(f"/runs/{retry}/retry").status == 409
    page.goto(f"/runs/{run}")
    expect(page.locator("#status")).to_have_text("recovered")
    expect(page.get_by_role("button", name="Retry")).to_have_count(0)
    assert run not in listed(page, "status=failed") and listed(page, "status=recovered") == [run]


def test_the_inbox_has_every_request_and_answering_one_keeps_what_is_typed_in_the_others(site, page):
    pay = {"for_each": list(range(1, 13)), "concurrency": 12, "tool": "refund", "args": {"cents": "{{ item }}"}}
    many = site.start("Refund twelve", chain=chain(("pay", pay | {"on_error": "collect"})), scope="refunds")
    asks = site.start("Pick a colour", chain=chain(("pick", {"ask": "Which colour?"}), ("paid", {"wait": "payment"})))
    page.goto(f"/runs/{many}")
    expect(page.locator(".approval")).to_have_count(12)
    page.goto("/")
    page.keyboard.type("gi")
    cards = page.locator(".approval:visible")
    expect(cards).to_have_count(13)
    page.wait_for_load_state()
    first, second = (page.locator(f'[id="ask-{many}-s0.i{item}.t0.c0"]') for item in (0, 1))
    second.get_by_label("Reason").fill("Too little")
    first.get_by_label("Your name").fill("Ada")
    first.get_by_role("button", name="Approve").click()
    page.mouse.move(0, 0)
    expect(first).to_have_count(0)
    expect(second.get_by_label("Reason")).to_have_value("Too little")
    second.get_by_role("button", name="Reject").click()
    page.mouse.move(0, 0)
    expect(cards).to_have_count(11)

    page.reload()
    question = page.locator(".approval", has_text="Which colour?")
    expect(question).to_contain_text("Pick a colour")
    expect(question.get_by_label("Your name")).to_have_value("Ada")
    question.get_by_label("Answer").fill("Green")
    question.get_by_role("button", name="Answer").click()
    page.mouse.move(0, 0)
    expect(cards).to_have_count(10)
    follow(page, "Events")
    follow(page, "Show in the trace")
    expect(page).to_have_url(f"/runs/{asks}?at=s1")
    press(page, "Send")
    expect(page.locator("#status")).to_have_text("completed")

    page.goto(f"/runs/{many}?at=s0.i1.t0.c0")
    decided = page.locator("#detail .notice")
    expect(decided).to_contain_text("rejected by Ada: Too little")
    decisions = [one for step in page.request.get(f"/runs/{many}/record").json()["steps"] for one in step["decisions"]]
    expect(decided.locator("time")).to_have_attribute("datetime", decisions[1]["time"])
    expect(page.locator(".line.tool.is-completed")).to_have_count(1)
    expect(page.locator(".line.tool.is-failed")).to_have_count(1)
    press(page, "Cancel run")
    expect(page.locator("#status")).to_have_text("cancelled")
    assert site.project.ledger() == ["refund 1"]


def test_a_refresh_never_puts_another_request_under_the_pointer(site, page):
    def card(item):
        return page.locator(f'[id="ask-{run}-s0.i{item}.t0.c0"]')

    def point_at_approve(item):
        button = card(item).get_by_role("button", name="Approve")
        button.hover()
        return button.bounding_box()

    def reject_elsewhere(item):
        page.request.post(f"/runs/{run}/answer", form={"call": f"s0.i{item}.t0.c0", "decision": "reject"})
        expect(card(item)).to_have_count(0)

    pay = {"for_each": list(range(101, 110)), "concurrency": 9, "tool": "refund", "args": {"cents": "{{ item }}"}}
    run = site.start("Refund nine", chain=chain(("pay", pay | {"on_error": "collect"})), scope="refunds")
    page.goto(f"/inbox?run={run}")
    expect(page.locator(".approval")).to_have_count(9)
    page.wait_for_load_state()
    for pointed, above in ((1, 0), (6, 2)):  # at the top of the page, and scrolled down
        place = point_at_approve(pointed)
        reject_elsewhere(above)
        now = card(pointed).get_by_role("button", name="Approve").bounding_box()
        assert now == pytest.approx(place, abs=1)

    for _ in range(2):  # a double click, with a refresh between its halves
        page.mouse.down()
        page.mouse.up()
        expect(card(6)).to_contain_text("no longer open")
    page.mouse.move(0, 0)
    expect(card(6)).to_have_count(0)
    assert sum(len(step["decisions"]) for step in site.project.json("show", run)["steps"]) == 3
    page.goto(f"/runs/{run}")
    cancel(page)


def test_arguments_are_readable_and_unchanged_in_the_field_that_corrects_them(site, page):
    note = "it's <b>Zoë</b> 日本語 \u202e\x85\x7f"
    run = site.start(
        "Sum", chain=chain(("sum", {"tool": "calculator", "args": {"expression": note}, "approval": True}))
    )
    page.goto(f"/runs/{run}")
    shown = page.get_by_label("Arguments").input_value()
    assert "it's <b>Zoë</b> 日本語 \\u202e" in shown and json.loads(shown) == {"expression": note}
    cancel(page)


def test_nested_failed_items_are_told_apart_and_marked_in_the_graph(site, page):
    work = {"for_each": ["is refused"], "prompt": "Say {{ item }}", "on_error": "collect"}
    customers = {"for_each": ["a", "b"], "chain": chain(("work", work)), "prompt": "{{ item }}"}
    run = site.run("Serve both", chain=chain(("customer", customers)))
    page.goto(f"/runs/{run}")
    labels = [re.compile(rf"^customer\[{item}\] / work\[0\]") for item in (0, 1)]
    expect(page.locator("#failed-items b")).to_have_text(labels)
    page.goto(f"/runs/{run}/graph")
    expect(page.locator(".box.step.troubled")).to_have_count(1)


def test_feedback_keeps_its_draft_and_a_good_answer_takes_no_correction(site, page):
    run = site.run("Name a colour", scope="colours")
    open_whole(page, f"/runs/{run}")
    page.get_by_label("Correction").fill("Teal")
    page.locator(".line.model").click()
    expect(page.get_by_label("Correction")).to_have_count(0)
    page.locator(".line.top").click()
    expect(page.get_by_label("Correction")).to_have_value("Teal")
    page.get_by_label("Your name").fill("Ada")
    press(page, "Good answer")
    expect(page.get_by_role("alert")).to_contain_text("Clear the correction")
    press(page, "Bad answer")
    expect(page.locator("#feedback-given")).to_contain_text("Scored 0 by Ada")


def test_an_event_that_no_wait_took_is_shown(site, page):
    run = site.start("Await payment", chain=chain(("paid", {"wait": "payment"})))
    page.goto(f"/runs/{run}")
    expect(page.locator(".approval")).to_be_visible()
    site.project.cli("send", run, "refund", "5")
    expect(page.locator("#findings")).to_contain_text(re.compile(r"Event refund from .*: 5 \(not taken\)"))
    cancel(page)


def test_search_finds_ids_phrases_scopes_metadata_and_error_types(site, page):
    run = site.run("Order A-7731 (ord_55810) never arrived, and is refused", scope="acme", metadata={"ticket": 9020})
    site.run("It arrived, and was never late: A-7740", scope="globex", metadata={"ticket": "9021"})
    for text in ("A-773", "ord_55", "A-7731,", '"never arrived"', "acme A-7731", "ticket=9020", "7731 modelrejected"):
        assert listed(page, urlencode({"q": text})) == [run], text
    assert len(listed(page, "q=never+arrived")) == len(listed(page, "q=ticket=902")) == 2
    assert listed(page, "q=globex+A-7731") == listed(page, "q=order=9020") == []

    page.set_viewport_size({"width": 420, "height": 800})
    assert listed(page, "q=A-7731") == [run]
    is_whole = "text => text.scrollWidth <= text.clientWidth && text.scrollHeight <= text.clientHeight"
    assert page.locator("[data-row]").evaluate(is_whole)
    for address in ("/", "/inbox", "/trends", "/failures", f"/runs/{run}"):
        open_whole(page, address)
        assert page.evaluate("document.documentElement.scrollWidth") == 420, address


def test_trends_have_exact_figures_that_agree_with_each_other(site, page):
    inner = chain(("outer", {"chain": "helper", "scope": "elsewhere"}))
    site.run("Help", chain=inner, scope="trends")
    site.run("This is refused", scope="trends")
    for cents, decide in ((70, lambda page: press(page, "Reject")), (71, cancel)):
        page.goto(f"/runs/{site.start(f'Pay back {cents}', scope='trends')}")
        expect(page.locator(".approval")).to_be_visible()
        decide(page)
        site.wait_for_end(run_of(page))
    page.goto("/trends?scope=trends")
    tiles = page.locator(".tiles dd")
    expect(tiles.first).to_have_text("4")
    stats = site.sdk(lambda client: client.memory.stats(scope="trends"))
    median = duration(stats["runs"]["latency_ms"]["p50"])
    assert tiles.all_text_contents()[:5] == ["4", "67%", "1", median, "60"]
    expect(page.locator("#by-agent tr", has_text="help")).to_contain_text("100%")
    expect(page.locator("#by-tool")).to_contain_text("None in this period")
    ended = site.sdk(lambda client: client.list(scope="trends"))
    for day in stats["days"]:  # there are two if the test runs across midnight
        times = sorted(r.duration_ms for r in ended if r.start_time.startswith(day["day"]) and r.status != "cancelled")
        middle = duration(times[(len(times) - 1) // 2]) if times else "–"
        expect(page.locator("#by-day tr", has_text=day["day"]).locator("td").nth(5)).to_have_text(middle)


def test_a_lesson_counts_only_its_own_agent_and_is_not_given_to_a_fork_once_retired(site, page):
    options = {"chain": chain(("seer", {"tools": "count"}), ("scribe", {"prompt": "Write"})), "scope": "seers"}
    site.run("Guess the orders", **options)

    def run_with_lessons():
        """On a busy machine, a step begins without lessons rather than wait for them."""
        careful = chain(("seer", {"tools": "count", "prompt": "Say no"}), ("scribe", {"prompt": "Write"}))
        run = site.run("Guess the orders", **options | {"chain": careful, "lessons": True})
        steps = page.request.get(f"/runs/{run}/record").json()["steps"]
        given.extend(step["name"] for step in steps if step["lessons"])
        return all(step["lessons"] for step in steps) and run

    def fork(**change):
        async def work(client):
            return (await (await client.fork(taught, "seer", **change)).outcome()).id

        return page.request.get(f"/runs/{site.sdk(work)}/record").json()["steps"][0]["lessons"]

    given = []
    taught = until(run_with_lessons, timeout=180)
    assert fork(prompt="Guess again")
    page.goto("/failures?scope=seers")
    expect(page.locator("tbody tr")).to_contain_text(f"Avoided in {given.count('seer')} of {given.count('seer')} step")
    page.locator("[data-row]").click()
    page.get_by_label("Lesson").fill("Ask ada@example.com first.")
    press(page, "Save")
    expect(page.get_by_role("status").filter(has_text="Saved")).to_contain_text("was masked")
    press(page, "Retire")
    expect(page.locator("#lesson .badge")).to_have_text("retired")
    until(lambda: fork() == [])
    page.goto(f"/runs/{taught}?at=s0")
    expect(page.locator(".lessons .badge")).to_have_text("retired since")


def test_the_graph_has_the_newest_forks_and_a_link_to_a_removed_run_says_what_happened(site, page):
    run = site.run("Fork me")

    async def fork_five_times(client):
        return [(await (await client.fork(run, "agent")).outcome()).id for _ in range(5)]

    forks = site.sdk(fork_five_times)
    page.goto(f"/runs/{run}/graph")
    expect(page.locator(".box.origin .title")).to_have_text(forks[::-1])
    erased = site.run("Forget me")
    site.sdk(lambda client: erasing.forget(client, erased))
    page.goto(f"/runs/{erased}")
    expect(page.locator("#problem")).to_contain_text("was erased with hardwon forget")
    page.goto("/runs/exec-1600000000000-pruned/graph")
    expect(page.locator("#problem")).to_contain_text(re.compile("2020-09-13.*cleanup has probably deleted it"))


def test_a_thread_reads_as_a_conversation(site, page):
    history = [{"role": "user", "content": "Hi <b>there</b>"}, {"role": "assistant", "content": "Hello"}]
    first = site.run("One", thread="chat/7", history=history)
    failed, last = (site.run(text, thread="chat/7") for text in ("This is refused", "Three"))
    page.goto(f"/runs/{first}")
    follow(page, "chat/7")
    said = ["Hi <b>there</b>", "Hello", "One", "You said: One", "This is refused", "Three"]
    expect(page.locator(".words")).to_have_text([*said, re.compile("^You said: .*Three$")])
    expect(page.locator(".said", has_text="This is refused").locator(".badge").first).to_have_text("failed")
    page.goto(f"/runs/{last}/thread?last=2")
    expect(page.locator(".words")).to_have_count(2)
    follow(page, "Show earlier messages")
    expect(page.locator(".words")).to_have_count(7)
    follow(page, "List this thread's runs")
    expect(page.locator("tbody tr")).to_have_count(3)
    assert hrefs(page.locator("[data-row]")) == [f"/runs/{run}" for run in (last, failed, first)]
    page.goto(f"/runs/{failed}")
    expect(page.get_by_role("button", name="Retry")).to_have_count(0)


def test_an_eval_shows_its_variants_and_its_regressions(site, page):
    cases = "request,expected\nCapital of France,Paris\nCapital of Peru,Lima\nCapital of Chad,Abeche\n"
    site.project.write("capitals.csv", cases)
    site.project.write("chains/lazy.yaml", "steps: [{name: guess, system: Be lazy.}]")
    report = site.project.json("eval", "capitals.csv", "--chain", "agent", "--chain", "lazy", "--no-lessons")
    page.goto("/evals")
    follow(page, "capitals.csv")
    for row, variant in zip(page.locator("#variants tbody tr").all(), report["variants"], strict=True):
        for figure in (variant["name"], f"{variant['passed']}/3", f"{variant['rate']:.1%}", dollars(variant["cost"])):
            expect(row).to_contain_text(figure)
    expect(page.locator("#conclusions")).to_contain_text("Fixed 0, regressed 1.")
    expect(page.locator(".case h2")).to_have_text([re.compile("Capital of Peru")])
    expect(page.locator(".case pre")).to_have_text(["Lima", "Paris"])
    follow(page, "Not passed")
    expect(page.locator(".case")).to_have_count(2)
    page.locator(".case").first.get_by_role("link", name="diff").click()
    expect(page.locator("#parting")).to_be_visible()
    assert page.request.get("/evals/eval-1700000000000-nosuch").status == 404


def test_a_paused_eval_is_in_the_inbox_and_leads_to_its_error(site, page):
    site.project.write("keyless.csv", "request,expected\nThis has a bad key,Yes\n")
    site.project.cli("eval", "keyless.csv", "--no-lessons", status=1)
    page.goto("/inbox")
    page.locator("#paused-evals a").click()
    page.wait_for_url(re.compile("/evals/"))
    report = page.url
    follow(page, "its failed runs")
    expect(page.locator("tbody .error").first).to_contain_text("BadKey")
    follow(page, "This has a bad key")
    follow(page, "eval-")
    expect(page).to_have_url(report)


def test_a_foreground_run_is_listed_as_paused_and_retried_without_the_workers(site, page):
    terminal = site.project.spawn("run", "Ask about lamps", "--no-lessons")
    paused = terminal.execution()
    page.goto(f"/runs/{paused}")
    expect(page.locator(".line.tool")).to_contain_text("under way")
    terminal.kill()
    expect(page.locator(".line.tool")).to_contain_text("paused")
    assert listed(page, "status=paused") == [paused]
    page.goto("/inbox")
    expect(page.locator("#paused")).to_contain_text("Ask about lamps")

    failed = site.project.json("run", "This is refused", "--no-lessons", status=1)["id"]
    page.goto(f"/runs/{failed}")
    press(page, "Retry")
    expect(page.locator("#heading")).to_contain_text(f"Retry of {failed}")
    expect(page.locator("#status")).to_have_text("failed")
    assert site.sdk(lambda client: client.get(run_of(page))).task_queue != site.project.name


def test_calls_and_runs_say_what_holds_them_up(site, page):
    """This kills the worker, so it comes last."""
    waiting, held = site.start("Pay back 80"), site.start("Ask about chairs")
    for run, words in ((waiting, "waits for a person"), (held, "under way")):
        page.goto(f"/runs/{run}")
        expect(page.locator(".line.tool")).to_contain_text(words)
    page.locator(".line.tool").click()
    expect(page.locator("#detail")).to_contain_text('"question": "chairs"')
    page.goto(f"/runs/{site.start('This is throttled')}")
    expect(page.locator(".line.model")).to_contain_text(re.compile(r"again after \d+ errors?\. RateLimited"))
    expect(page.locator("#heading")).to_contain_text("Waiting for model")
    page.locator(".line.model").click()
    expect(page.locator(".message pre").last).to_have_text("This is throttled")
    page.goto("/")
    expect(page.locator("#workers")).to_have_text("1 worker")

    site.worker.kill()
    expect(page.locator("#workers")).to_have_text("No worker serves this project")
    page.goto(f"/runs/{held}")
    expect(page.locator(".line.tool")).to_contain_text("its worker has stopped")
    expect(page.locator("#heading")).to_contain_text("No hardwon worker serves the queue")

    async def open_many_newer_runs(client):
        start = await client.journal.run(held).start()
        for number in range(301):
            execution = ids.execution_id(start.time + 1, str(number))
            await client.journal.mark_open(execution)
            await client.journal.run(execution).put(RUN_START, start.model_copy(update={"execution": execution}))

    site.sdk(open_many_newer_runs)
    assert listed(page, "status=waiting") == [waiting]

    queued = site.start("Nobody serves me")
    page.goto("/?status=queued")
    follow(page, "Nobody serves me")
    expect(page.get_by_role("heading", name="Waiting for a worker")).to_be_visible()
    cancel(page)
    expect(page.get_by_role("heading", name="Being cancelled")).to_be_visible()
    page.goto(f"/runs/{queued}")
    expect(page.get_by_role("heading", name="Being cancelled")).to_be_visible()
