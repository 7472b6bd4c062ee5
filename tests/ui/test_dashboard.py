"""The dashboard in real Chromium. The tests share one project, and change only runs that they start themselves."""

import json
import re

import pytest
from playwright.sync_api import expect

from support.browser import follow, hrefs, listed, press, scratch_site
from support.project import until
from support.shop import MARKUP, Shop


@pytest.fixture(scope="module")
def shop(stack, tmp_path_factory):
    with scratch_site(stack, tmp_path_factory.mktemp("shop"), Shop) as shop:
        yield shop


@pytest.fixture(scope="module")
def site(shop):
    return shop


def test_runs_are_searched_and_filtered(shop, page):
    runs = shop.runs
    page.goto("/")
    page.keyboard.press("/")
    page.keyboard.type("refund MUG\n")
    expect(page.locator("[data-row]")).to_have_text(re.compile("order 1042"))
    assert listed(page, "q=parc") == listed(page, "q=T9") == listed(page, "status=failed&age=1h") == [runs["lost"]]
    assert listed(page, "q=1042,") == [runs["first"]]
    assert listed(page, "chain=stocktake&scope=other") == [runs["long"]]
    assert listed(page, 'q=") OR *:* \\ ~') == []
    expect(page.get_by_role("heading", name="No run matches")).to_be_visible()
    page.goto("/?q=ticket-1")
    follow(page, "Open its newest run")
    expect(page).to_have_url(f"/runs/{runs['first']}")


def test_runs_that_began_at_the_same_instant_are_each_on_one_page(shop, page):
    made = [f"exec-1700000000000-{n:06}" for n in range(70)]
    shop.project.stack.cypher(
        "UNWIND $ids AS id CREATE (:chain_execution {id: id, project: $project, scope: 'old', chain: 'agent', "
        "status: 'completed', userRequest: 'Old', startTime: '2023-11-14T22:13:20.000Z'})",
        ids=made,
        project=shop.project.name,
    )
    newest = listed(page, "scope=old")
    page.keyboard.press("]")
    expect(page.locator("[data-row]")).to_have_count(20)
    assert newest + [href[6:] for href in hrefs(page.locator("[data-row]"))] == made[::-1]
    expect(page.get_by_role("link", name="Older")).to_have_count(0)


def test_a_call_shows_its_exact_messages_its_parse_and_its_lessons(shop, page):
    page.goto(f"/runs/{shop.runs['taught']}")
    detail = page.locator("#detail")
    expect(detail).to_contain_text("We are sorry about your order")
    page.keyboard.press("j")
    expect(detail.get_by_role("heading", name="Step research")).to_be_visible()
    page.keyboard.press("j")
    expect(detail).to_contain_text("A call of order_status")
    asked = [request for request in shop.model.requests if "2077" in request.last and "You look up" in request.text]
    sent = [request.messages for request in asked if not request.results][-1]
    assert detail.locator(".message pre").all_text_contents() == [message["content"] for message in sent]
    assert page.request.get(hrefs(detail.get_by_role("link", name="JSON"))[0]).json()["messages"] == sent
    expect(detail.locator(".facts")).to_contain_text(re.compile(r"10 in, 5 out\s*\$0\.00007\s+1 attempt"))
    expect(detail.locator(".lessons")).to_contain_text("Ids start with A-")
    follow(page, "an earlier run")
    expect(page).to_have_url(f"/runs/{shop.runs['teacher']}")
    page.goto("/runs/ticket-1")
    temporal = f"{shop.project.stack.temporal().ui}/namespaces/default/workflows/ticket-1"
    expect(page.get_by_role("link", name="Open in Temporal")).to_have_attribute("href", temporal)


def test_a_diagnosis_leads_to_the_bad_turn(shop, page):
    page.goto(f"/runs/{shop.runs['lost']}")
    expect(page.locator(".findings b")).to_have_text(["Invented tool", "Loop", "Turns"])
    follow(page, "Invented tool")
    expect(page.locator("#detail")).to_contain_text("UnknownTool")
    expect(page.locator(".line[aria-current]")).to_contain_text("find_parcel")


def test_a_long_run_is_paged_and_a_link_opens_the_page_of_its_call(shop, page):
    page.goto(f"/runs/{shop.runs['long']}")
    rows = page.locator(".line:not(.top)")
    expect(rows).to_have_count(100)
    page.goto(f"/runs/{shop.runs['long']}?at=s0.i5.t0.c15")
    expect(rows).to_have_count(1 + 6 * 19 - 100)
    expect(page.locator(".pager")).to_contain_text("Page 2 of 2")
    expect(page.locator("#detail")).to_contain_text("45 left")


def test_run_text_is_never_markup_and_attempts_are_listed(shop, page):
    run = shop.runs["markup"]
    for path in (
        "/?q=busy",
        f"/runs/{run}/graph",
        f"/diff?a={run}&b=ticket-1",
        f"/runs/{run}",
        f"/runs/{run}?at=s0.t0",
    ):
        page.goto(path)
        expect(page.locator("main")).to_contain_text(MARKUP)
        assert page.locator("main img, main script").count() == 0
    expect(page.locator(".attempts li")).to_have_text([re.compile("overloaded"), re.compile("finished")])


def test_a_running_chain_is_followed_live(shop, page):
    run = shop.start("Ask the warehouse about lamps")
    page.goto("/?q=lamps")
    expect(page.locator("tbody .badge")).to_have_text("running")
    page.goto(f"/runs/{run}")
    expect(page.locator(".line.tool")).to_contain_text("under way")
    page.evaluate("window.sameDocument = true")
    shop.project.write("lamps", "")
    expect(page.locator("#status")).to_have_text("completed")
    expect(page.locator("#detail")).to_contain_text("It is on the shelf")
    assert page.evaluate("window.sameDocument")


def test_approve_reject_and_cancel(shop, page):
    approved, rejected, cancelled = (shop.start(f"Pay back {cents}") for cents in (20_001, 20_002, 20_003))
    page.goto(f"/runs/{approved}")
    expect(page.locator(".approval")).to_contain_text('"cents": 20001')
    page.get_by_label("Reason").press("Enter")
    until(lambda: approved in listed(page, "status=waiting"))
    page.goto(f"/runs/{approved}")
    press(page, "Approve")
    expect(page.locator("#status")).to_have_text("completed")

    page.goto(f"/runs/{rejected}")
    page.get_by_label("Reason").fill("Too much")
    page.get_by_label("Your name").fill("Ada")
    press(page, "Reject")
    expect(page.locator("#detail .answer")).to_contain_text("rejected by Ada: Too much")
    late = page.request.post(f"/runs/{rejected}/answer", form={"call": "s0.t0.c0", "decision": "approve"})
    assert late.status == 409 and "too late" in late.text()

    page.goto(f"/runs/{cancelled}")
    expect(page.locator("#status")).to_have_text("waiting")
    press(page, "Cancel run")
    expect(page.locator("#status")).to_have_text("cancelled")
    assert [line for line in shop.project.ledger() if line.startswith("refund 2000")] == ["refund 20001"]


def test_a_question_an_event_and_a_correction_are_given(shop, page):
    steps = [{"name": "count", "ask": f"How many {MARKUP}?", "output_schema": {"type": "integer"}}]
    steps.append({"name": "paid", "wait": "paid"})
    sum = "{{ steps.count.output }} * {{ steps.paid.output.cents }}"
    steps.append({"name": "sum", "tool": "calculator", "args": {"expression": sum}, "approval": True})
    page.goto(f"/runs/{shop.start('Add up', chain={'steps': steps})}")
    expect(page.locator(".approval")).to_contain_text(MARKUP)
    page.get_by_label("Answer").fill("many")
    press(page, "Answer")
    expect(page.get_by_role("alert")).to_contain_text("not of type 'integer'")
    page.get_by_label("Answer").fill("3")
    press(page, "Answer")
    page.get_by_label("Value").fill('{"cents": 5}')
    press(page, "Send")
    expect(page.locator(".approval")).to_contain_text("3 * 5")
    page.get_by_text("Correct the arguments").click()
    page.get_by_label("Arguments").fill('{"expression": "3 * 6"}')
    press(page, "Approve")
    expect(page.locator("#detail .answer")).to_have_text("18")


def test_a_fork_reuses_earlier_steps_and_its_diff_shows_the_change(shop, page):
    requests, ledger = len(shop.model.requests), shop.project.ledger()
    page.goto(f"/runs/{shop.runs['taught']}?at=s2")
    follow(page, "Fork from here")
    prompt = page.locator("[name=prompt]")
    prompt.fill("Use {{ steps.nowhere.output }}")
    press(page, "Start the fork")
    expect(page.get_by_role("alert")).to_contain_text("nowhere")
    prompt.fill("Write a reply of five words. Outcome: {{ steps.settle.output }}")
    press(page, "Start the fork")
    expect(page.locator("#detail .answer")).to_have_text("Refund sent.")
    assert len(shop.model.requests) == requests + 1 and shop.project.ledger() == ledger
    follow(page, "Diff with origin")
    expect(page.locator("#parting h2")).to_have_text("They first part at the prompt of step reply")
    expect(page.locator("#parting ins")).to_contain_text("of five words")
    expect(page.locator("#totals tr", has_text="Tokens").first).to_contain_text(re.compile(r"75\s*15\s*-60 \(-80%\)"))


def test_a_fork_with_another_result_asks_before_it_repeats_a_side_effect(shop, page):
    ledger = shop.project.ledger()
    page.goto(f"/runs/{shop.runs['taught']}?at=s0.t0.c0")
    follow(page, "Fork from here")
    page.locator("[name=result]").fill("Never delivered")
    press(page, "Start the fork")
    expect(page.locator(".approval")).to_contain_text("has already done this")
    assert shop.project.ledger() == ledger and "Facts: Never delivered" in shop.model.requests[-1].last
    press(page, "Approve")
    expect(page.locator("#status")).to_have_text("completed")
    assert shop.project.ledger() == [*ledger, "refund 4900"]


def test_a_paused_foreground_run_is_cancelled_and_forked_without_a_worker(shop, page):
    terminal = shop.project.spawn("run", "Pay back 30000", "--no-lessons", "--no-learn")
    page.goto(f"/runs/{terminal.execution()}")
    expect(page.locator(".approval")).to_be_visible()
    terminal.kill()
    expect(page.locator("#heading")).to_contain_text("hardwon resume")
    press(page, "Cancel run")
    expect(page.locator("#status")).to_have_text("cancelled")
    follow(page, "Fork")
    page.get_by_label("Chain").fill("/some/chain.yaml")
    press(page, "Start the fork")
    expect(page.get_by_role("alert")).to_contain_text("Name one of the project's chains")
    page.get_by_label("Chain").fill("")
    page.locator("[name=prompt]").fill("Hello")
    press(page, "Start the fork")
    expect(page.locator("#detail .answer")).to_have_text("You said: Hello")
    fork = page.url.rpartition("/")[2]
    assert shop.sdk(lambda client: client.get(fork)).task_queue != shop.project.name


def test_the_graph_has_steps_failures_and_the_runs_that_taught(shop, page):
    page.goto(f"/runs/{shop.runs['taught']}/graph")
    expect(page.locator(".box.step .title")).to_have_text(["research", "settle", "reply"])
    page.locator(".box.lesson").first.click()
    expect(page).to_have_url(f"/runs/{shop.runs['teacher']}")
    follow(page, "Graph")
    page.locator(".box.failure").click()
    expect(page.get_by_role("heading", level=1)).to_contain_text("There is no order")


def test_a_lesson_is_judged_retired_and_edited(shop, page):
    def given():
        recalled = shop.sdk(lambda client: client.memory.recall("Please refund my order 3, the lamp arrived broken."))
        return [lesson.lesson for lesson in recalled.lessons]

    page.goto("/failures?scope=default")
    expect(page.locator("tbody tr", has_text="There is no order")).to_contain_text(re.compile(r"Avoided in \d+ of"))
    follow(page, "There is no order")
    expect(page.locator("tbody")).to_contain_text("the mug arrived broken")
    press(page, "Retire")
    expect(page.locator("#lesson .badge")).to_have_text("retired")
    assert given() == []
    page.get_by_label("Lesson").fill(" ")
    press(page, "Save and give it again")
    expect(page.get_by_role("alert")).to_contain_text("A lesson has 1 to")
    page.get_by_label("Lesson").fill("Put A- before an order's number.")
    press(page, "Save and give it again")
    expect(page.locator("#lesson .badge")).to_have_text("active")
    assert given() == ["Put A- before an order's number."]


def test_trends_chart_what_the_graph_holds(shop, page):
    page.goto("/")
    page.keyboard.type("gt")
    page.get_by_label("Scope").fill("other")
    page.get_by_label("Period").select_option("7")
    expect(page.locator(".tiles dd").first).to_have_text("3")
    expect(page.locator(".tiles dd").nth(1)).to_have_text("67%")
    expect(page.locator(".chart")).to_have_count(4)
    expect(page.get_by_label("Runs by day").locator(".day")).to_have_count(7)
    expect(page.get_by_label("Runs by day")).to_contain_text("Failed 1")
    expect(page.locator("#by-agent tr", has_text="research")).to_contain_text("0%")
    expect(page.locator("#by-tool tr", has_text="stock")).to_contain_text(re.compile(r"100%\s*96"))
    page.goto("/trends?scope=nobody")
    expect(page.locator(".empty")).to_contain_text("No run has ended")


def test_the_theme_follows_the_system_until_another_is_chosen(page):
    page.emulate_media(color_scheme="dark")
    page.goto("/diff")
    dark = page.evaluate("getComputedStyle(document.body).backgroundColor")
    press(page, "Theme")
    page.reload()
    expect(page.locator("body")).not_to_have_css("background-color", dark)
    press(page, "Theme")
    expect(page.locator("body")).to_have_css("background-color", dark)


@pytest.mark.parametrize(
    ("path", "status", "said"),
    [
        ("/?status=faild", 400, "Did you mean &#39;failed&#39;?"),
        ("/?before=x", 400, "damaged"),
        ("/trends?days=-1", 400, "The days cannot be"),
        ("/runs/exec-1700000000000-nosuch", 404, "has no run"),
        ("/runs/ticket-1?at=../start", 404, "has nothing at"),
        ("/runs/ticket-1?page=x", 400, "whole number"),
        ("/runs/ticket-1/fork?step=replay", 400, "Did you mean &#39;reply&#39;?"),
        ("/runs/ticket-1/fork?step=reply&turn=9&call=1", 400, "no such tool call"),
        ("/diff?a=ticket-1&b=nope", 404, "has no run"),
        ("/failures/cluster-0", 404, "no such cluster"),
        ("/nowhere", 404, "no such page"),
    ],
)
def test_a_bad_address_says_what_is_wrong(context, path, status, said):
    response = context.request.get(path)
    assert response.status == status and said in response.text()


def test_the_record_is_what_show_prints(shop, context):
    record = json.loads(context.request.get("/runs/ticket-1/record").text())
    assert record["id"] == shop.runs["first"] and [step["name"] for step in record["steps"]][-1] == "reply"
