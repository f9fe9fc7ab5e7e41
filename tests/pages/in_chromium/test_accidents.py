"""Nothing counts by accident, typed text is kept, and a page shows the true state."""

import re
import time

import pytest
from playwright.sync_api import expect

from paddock.gateway.airflow_api import AirflowError
from tests.support.browser import PHONE, say, sign_in
from tests.support.servers import wait_for

pytestmark = pytest.mark.slow


def message(page):
    return page.get_by_role("textbox", name="Message")


def sign_in_again(page, gateway):
    page.get_by_label("Token").fill(gateway.token("root", "admin"))
    page.keyboard.press("Enter")


def test_enter_in_the_sample_only_previews(page, gateway):
    page.goto("/submit")
    page.get_by_label("Model repo").fill("acme/tiny")
    page.get_by_label("Formatter").select_option("plain")
    page.get_by_text("Change the sample").click()
    page.get_by_label("Bot's name").fill("")
    page.get_by_label("User's message").fill("Knock")
    page.keyboard.press("Enter")
    expect(page.locator(".prompt")).to_contain_text("Sam: Knock")
    assert gateway.triggered == []
    assert page.locator("#engine option").all_inner_texts()[0] == "transformers"
    expect(page.locator("#engine option[value=vllm]")).to_have_count(0)


def test_the_form_outlives_back_a_new_sign_in_and_an_outage_of_airflow(page, gateway):
    def refuse():
        raise AirflowError("Airflow does not answer.")

    page.goto("/submit")
    page.get_by_label("Model repo").fill("acme/tiny")
    page.get_by_label("Display name").fill("Typed once")
    page.get_by_role("link", name="Chat").click()
    page.go_back()
    expect(page.get_by_label("Display name")).to_have_value("Typed once")
    page.context.clear_cookies()
    page.get_by_role("button", name="Submit model").click()
    sign_in_again(page, gateway)
    expect(page.get_by_label("Display name")).to_have_value("Typed once")
    gateway.state.airflow.require_up = refuse
    page.get_by_role("button", name="Submit model").click()
    expect(page.locator("#form-error")).to_contain_text("Airflow does not answer")
    assert (
        "marked" in page.locator("#preview").inner_text(),
        gateway.ledger.submissions.where(),
    ) == (False, [])
    gateway.state.airflow.require_up = lambda: None
    page.get_by_role("button", name="Submit model").click()
    expect(page.get_by_role("heading", level=1)).to_have_text("Typed once")
    page.get_by_role("link", name="Submit", exact=True).click()
    expect(page.get_by_label("Display name")).to_have_value("")


@pytest.mark.parametrize(
    ("field", "value", "words"),
    [
        ("max_output_tokens", "0", "greater than 0"),
        ("temperature", "0,7", "as 0.7"),
        ("subfolder", "x", "x"),
    ],
)
def test_a_fault_is_marked_at_its_field(page, field, value, words):
    page.goto("/submit")
    page.get_by_label("Model repo").fill("acme/tiny")
    page.locator(f"#{field}").fill(value)
    expect(page.locator(f"#{field}-error")).to_contain_text(words)


def test_an_admins_resubmit_leaves_the_model_with_its_owner(page, gateway, stub):
    page.goto(f"/submit?from={gateway.deployed(stub.url)}")
    page.get_by_role("button", name="Submit model").click()
    expect(page.locator("#summary")).to_contain_text("by ada")
    expect(page.locator(".events")).to_contain_text("submission by root")


def test_a_second_click_neither_redeploys_nor_fails(page, gateway, stub):
    name = gateway.deployed(stub.url)
    page.goto(f"/submissions/{name}")
    page.get_by_role("button", name="Deactivate").click()
    expect(page.locator("#deadline")).to_contain_text("tears it down for good")
    page.get_by_text("Redeploy", exact=True).click()
    assert gateway.ledger.submissions.get(name).status == "inactive"
    gateway.client().post(f"/models/{name}/redeploy")
    page.get_by_role("button", name="Start a new trial").click()
    expect(page.locator("#summary .status")).to_have_text("Pending")


def test_a_selection_does_not_freeze_the_status(page, gateway, stub):
    name = gateway.deployed(stub.url)
    page.goto(f"/submissions/{name}")
    page.evaluate("getSelection().selectAllChildren(document.body)")
    gateway.client("ada", "developer").post(f"/models/{name}/teardown")
    gateway.ledger.submissions.finish_teardown(name, "teardown by airflow")
    expect(page.locator("#summary .status")).to_have_text("Torn down")
    expect(page.locator(".events li").first).to_contain_text("teardown by ada")
    assert "once it is deployed" not in page.reload().text()


def test_a_loser_is_plain_to_see_on_a_phone_and_a_wide_interval_is_marked(page, gateway, stub):
    *best, loser, lucky = (gateway.deployed(stub.url) for _ in range(5))
    rows = [(name, loser, "a" if n % 4 else "b") for name in best for n in range(400)]
    gateway.ledger.battles.add_imported([*rows, *[(lucky, best[0], "a")] * 4], "root")
    page.set_viewport_size(PHONE)
    page.goto("/")
    expect(page.locator("tr", has_text=lucky).locator(".clipped").first).to_be_attached()
    page.get_by_role("link", name="To be retired 1").click()
    expect(page.locator("tbody .going")).to_be_visible()
    page.get_by_role("link", name=loser).click()
    expect(page.locator("#rating")).to_contain_text("The next sweep will retire it")


def test_typing_as_replies_land_casts_no_vote_and_a_reload_keeps_the_round(page, gateway, stub):
    names, stub.delay = [gateway.deployed(stub.url, f"acme/{'long' * 5}") for _ in range(2)], 0.3
    page.set_viewport_size(PHONE)
    page.goto("/battle")
    message(page).fill("Hello")
    page.get_by_role("button", name="Send").click()
    page.keyboard.type("What about cats?", delay=60)
    expect(page.locator(".ballot")).to_be_visible()
    page.keyboard.press("Enter")
    expect(page.get_by_role("alert")).to_contain_text("Vote on the last two replies first")
    page.reload()
    expect(message(page)).to_have_value("What about cats?")
    assert gateway.ledger.battles.count() == 0
    page.get_by_role("button", name="Tie").click()
    expect(page.locator(".author").first).to_have_text(re.compile("|".join(names)))
    assert page.evaluate(
        "[...document.querySelectorAll('.author')].every(a => a.scrollWidth <= a.clientWidth)"
    )


def test_a_chat_keeps_the_focus_and_its_text_and_says_what_was_cut(page, gateway, stub):
    gateway.deployed(stub.url, generation_params={"max_input_tokens": 256})
    page.goto("/chat")
    page.get_by_text("Set the scene").click()
    say(page, "long " * 25)
    expect(page.locator(".turn")).to_have_count(1)
    stub.delay = 0.3
    say(page, "long " * 25)
    page.get_by_label("Memory").press_sequentially("A keeper", delay=80)
    expect(page.locator(".cut")).to_be_visible()
    expect(page.get_by_label("Memory")).to_be_focused()
    page.locator(".turn summary").last.click()
    hidden = (
        "document.querySelector('.turn [open] pre').getBoundingClientRect().top"
        " >= composer.getBoundingClientRect().top"
    )
    wait_for(lambda: not page.evaluate(hidden), "the prompt to come into view")
    stub.delay = 60
    say(page, "This hangs")
    wait_for(lambda: stub.running, "the request")
    page.get_by_role("button", name="Stop").click()
    wait_for(lambda: stub.cancelled, "the cancellation")
    page.context.clear_cookies()
    page.reload()
    sign_in_again(page, gateway)
    expect(message(page)).to_have_value("This hangs")
    expect(page.locator(".turn")).to_have_count(2)
    expect(page.get_by_label("Memory")).to_have_value("A keeper")


def test_two_models_answer_side_by_side(page, gateway, stub):
    a, b = (gateway.deployed(stub.url, generation_params={"top_k": k}) for k in (1, 2))
    stub.answer = lambda body: [f"k is {body['top_k']}"]
    page.goto(f"/submissions/{a}")
    page.locator("#summary").get_by_text("Compare").click()
    page.get_by_label("Model B").select_option(b)
    page.get_by_role("button", name="Compare").click()
    expect(page.locator(".differs")).to_contain_text("top_k")
    say(page, "Hello")
    expect(page.locator(".side .text")).to_have_text(["k is 1", "k is 2"])


def test_the_api_page_has_a_call_to_copy_and_fits_a_phone(page, gateway, stub):
    name = gateway.deployed(stub.url)
    page.set_viewport_size(PHONE)
    page.goto("/docs")
    expect(page.locator("#start")).to_contain_text(f"{gateway.url}/v1/chat/completions")
    expect(page.locator("#start .notice")).to_contain_text(f"{name} has 0 of")
    expect(page.locator("#ChatCompletion")).to_be_visible()
    assert page.evaluate(
        "[...document.querySelectorAll('.scroll')].every(s => s.scrollWidth <= s.clientWidth)"
    )
    assert page.goto("/openapi.json").ok


def test_the_cookie_is_a_session_that_can_be_ended_and_expires(stranger, gateway, monkeypatch):
    def status_with(cookie):
        gateway.state.sessions.clear()
        return (
            gateway.client(role=None)
            .get("/", headers={"Cookie": f"{cookie['name']}={cookie['value']}"})
            .status_code
        )

    token = gateway.token("root", "admin")
    sign_in(stranger, gateway.url, token)
    [first] = stranger.context.cookies()
    as_bearer = gateway.client(role=None).get(
        "/models", headers={"Authorization": f"Bearer {first['value']}"}
    )
    assert (status_with(first), as_bearer.status_code, token in first["value"]) == (200, 401, False)
    stranger.get_by_role("button", name="Sign out").click()
    sign_in_again(stranger, gateway)
    stranger.get_by_role("button", name="Sign out").wait_for()
    [second] = stranger.context.cookies()
    assert (status_with(first), status_with(second)) == (401, 200)
    later = time.time() + 169 * 3600
    monkeypatch.setattr(time, "time", lambda: later)
    assert status_with(second) == 401
