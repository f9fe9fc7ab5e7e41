"""The pages' scripts and layout, on the real gateway with the stub engine."""

import re

import pytest
from playwright.sync_api import expect

from paddock.gateway.pages.link import sign_in_link
from tests.pages.reading import HOSTILE
from tests.support.browser import PHONE, say, sign_in
from tests.support.servers import wait_for

pytestmark = pytest.mark.slow


def test_the_link_signs_in_and_leaves_the_token_nowhere_to_read(stranger, gateway):
    token, seen = gateway.token("root", "admin"), []
    stranger.on("request", lambda request: seen.append(request.headers.get("referer", "")))
    sign_in(stranger, gateway.url, token)
    history = stranger.context.new_cdp_session(stranger).send("Page.getNavigationHistory")
    seen += [entry["url"] for entry in history["entries"]]
    assert token not in str([seen, stranger.content(), stranger.evaluate("document.cookie")])
    stranger.get_by_role("button", name="Sign out").click()
    stranger.wait_for_url("**/sign-in")
    stranger.goto("/submit")
    stranger.get_by_label("Token").fill(token)
    stranger.keyboard.press("Enter")
    expect(stranger.get_by_role("heading", level=1)).to_have_text("Submit a model")


def test_a_page_on_another_port_can_neither_post_nor_switch_the_account(page, gateway, stub):
    name, link = gateway.deployed(stub.url), sign_in_link(gateway.url, gateway.token("b", "app"))
    action = f"{gateway.url}/submissions/{name}/teardown"

    def visit_other_port():
        page.goto(f"{stub.url}/metrics")
        form = f'<form method="post" action="{action}"><button>Go</button></form>'
        page.evaluate("html => document.body.innerHTML = html", f'{form}<a href="{link}">Link</a>')

    visit_other_port()
    page.get_by_role("button").click()
    expect(page.get_by_text("did not come from")).to_be_visible()
    assert gateway.ledger.submissions.get(name).status == "deployed"
    visit_other_port()
    page.get_by_role("link").click()
    expect(page.get_by_text("Sign in only if it is yours")).to_be_visible()
    page.goto("/")
    expect(page.locator(".account span")).to_have_text("root")


def test_the_form_previews_and_marks_faults_while_it_is_filled_in(page, gateway):
    page.goto("/submit")
    expect(page.get_by_label("Bot template")).to_be_hidden()
    page.get_by_label("Model repo", exact=True).fill("acme/tiny")
    page.get_by_label("Formatter").select_option("custom")
    page.get_by_label("Response template").fill("{nobody}")
    expect(page.locator("#response_template-error")).to_contain_text("not a placeholder")
    expect(page.get_by_label("Response template")).to_have_attribute("aria-invalid", "true")
    page.get_by_label("Response template").fill("<b>{bot_name}\\n!")
    expect(page.locator(".prompt")).to_have_text(re.compile(r"come in\?\n<b>Mara\n!$"))
    expect(page.locator("[aria-invalid]")).to_have_count(0)
    page.get_by_label("Top p").fill("2")
    page.keyboard.press("Enter")
    expect(page.locator("#top_p[value='2'][aria-invalid]")).to_be_focused()
    assert gateway.triggered == []


def test_resubmitting_through_a_browser_changes_nothing(page, gateway, stub):
    awkward = "\n\r\n \\n\t\x01\u2028\xa0é😀\"'&amp;</textarea> "
    formatter = {"memory_template": awkward + "{memory}", "prompt_template": ""}
    params = {"stopping_words": [awkward, "\n"], "min_p": 1e-7, "top_k": -1, "temperature": 0}
    fields = {"formatter": formatter | {"truncate_by_message": True}, "generation_params": params}
    name = gateway.deployed(stub.url, developer="root", model_name=HOSTILE, gpus=2, **fields)
    page.goto(f"/submissions/{name}")
    page.get_by_role("link", name="Resubmit").click()
    page.get_by_role("button", name="Submit model").click()
    page.wait_for_url("**/submissions/*_v2")
    [(_, conf, _)] = gateway.triggered
    assert conf == gateway.ledger.submissions.get(name).request.model_dump(mode="json")


def test_a_submissions_page_keeps_itself_fresh_without_losing_ones_place(page, gateway):
    record = gateway.client().post("/models/submit", json={"model_repo": "acme/tiny"}).json()
    ledger, run = gateway.ledger, gateway.ledger.runs.find(record["run_id"])
    page.goto(f"/submissions/{run.submission_id}")
    page.get_by_text("The whole record").press("Enter")
    ledger.runs.update(run, stage="prepare")
    ledger.logs.append(run.submission_id, HOSTILE)
    expect(page.locator(".running")).to_contain_text("prepare")
    expect(page.locator("#whole pre")).to_be_visible()
    expect(page.get_by_text("The whole record")).to_be_focused()
    ledger.runs.mark_deployed(run)
    expect(page.locator("#summary .status")).to_have_text("Deployed")
    expect(page.locator("#log span")).to_have_text(
        [line.text for line in ledger.logs.read(run.submission_id)]
    )
    page.get_by_role("link", name="Tear down").click()
    page.get_by_role("button", name="Tear down for good").click()
    expect(page.locator("#summary .status")).to_have_text("Tearing down")
    ledger.tokens.revoke("root")
    expect(page.locator("#stale")).to_contain_text("signed out")


def test_a_chat_keeps_its_history_shows_replies_as_text_and_survives_a_fault(page, gateway, stub):
    gateway.deployed(stub.url, "acme/other")
    name, stub.replies = gateway.deployed(stub.url, formatter="plain"), [HOSTILE]
    page.goto(f"/chat?model={name}")
    page.get_by_text("Set the scene").click()
    page.get_by_label("Bot's name").fill("Bo")
    say(page, "One")
    expect(page.locator(".turn .bubble")).to_have_text(HOSTILE)
    stub.status = 500
    say(page, "Two")
    expect(page.get_by_role("alert")).to_contain_text("CUDA out of memory")
    stub.status = 200
    page.keyboard.press("Enter")
    seen = re.escape(f"User: One\nBo: {HOSTILE}\nUser: Two\nBo:")
    expect(page.locator(".turn pre").nth(1)).to_have_text(re.compile(seen + "$"))
    stub.delay = 60
    say(page, "Three")
    expect(page.locator(".waiting")).to_be_visible()
    wait_for(lambda: stub.running, "the request")
    page.get_by_role("button", name="Start over").click()
    expect(page.locator("#thread > *")).to_have_count(0)
    wait_for(lambda: stub.cancelled, "the cancellation")


def test_a_battle_is_blind_until_a_vote_by_key_or_by_mouse(page, gateway, stub):
    names = [gateway.deployed(stub.url, model_name=f"{HOSTILE} {n}") for n in (1, 2)]
    stub.answer = lambda body: [f"<i>{names.index(body['model']) + 1}</i>"]
    page.goto("/battle")
    say(page, "Hello")
    expect(page.locator(".ballot")).to_be_visible()
    assert not re.search("acme|img", page.locator("main").inner_html())
    number = page.locator("[data-side=b] .text").inner_text().strip("<i/>")
    page.keyboard.press("Shift+Tab")
    page.keyboard.press("b")
    expect(page.locator(".won .author")).to_have_text(f"{HOSTILE} {number}")
    assert gateway.client().get(f"/models/{names[int(number) - 1]}").json()["num_wins"] == 1
    expect(page.get_by_role("textbox", name="Message")).to_be_focused()
    with page.expect_request("**/battle") as second:
        say(page, "Again")
    assert second.value.post_data_json["chat_history"][1]["message"] == f"<i>{number}</i>"
    expect(page.locator(".ballot")).to_be_visible()
    page.get_by_role("textbox", name="Message").press_sequentially("a bat")
    page.get_by_role("button", name="Tie").click()
    expect(page.locator(".outcome").nth(1)).to_contain_text("A tie")
    assert gateway.ledger.battles.count() == 2


STICKING_OUT = """[...document.querySelectorAll("body *")]
    .filter((each) => each.getBoundingClientRect().right > innerWidth)
    .slice(0, 8).map((each) => `${each.tagName}.${each.className}`)"""


def test_no_page_is_wider_than_a_phone_whether_empty_or_full(page, gateway, stub):
    def check(*paths):
        for path in paths:
            assert page.goto(path).ok
            width = page.evaluate("document.documentElement.scrollWidth")
            assert width <= PHONE["width"], (path, page.evaluate(STICKING_OUT))

    page.set_viewport_size(PHONE)
    check("/", "/chat", "/battle", "/docs", "/sign-in", "/evaluate", "/gpus")
    long = {"repo": f"{'o' * 90}/{'n' * 90}", "developer": "d" * 100, "model_name": "M" * 200}
    a, b = gateway.deployed(stub.url, **long), gateway.deployed(stub.url)
    gateway.ledger.battles.add_imported([(a, b, "a")], "test")
    check("/", "/chat", "/battle", f"/submissions/{a}", f"/submissions/{a}/teardown")
    check(f"/submit?from={b}", f"/comparison?a={a}&b={b}", "/shipped", "/gpus")
