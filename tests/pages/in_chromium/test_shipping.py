"""The pages say what ships, what is down, and what was taken out."""

import json
import re

import pytest
from playwright.sync_api import expect

from tests.gateway.test_blends import blend, put
from tests.support.browser import say, sign_in
from tests.support.fixtures import put_down, put_reports
from tests.support.servers import wait_for

pytestmark = pytest.mark.slow


def press(page, name):
    page.get_by_role("button", name=name, exact=True).click()


def promote(page, name, **fields):
    page.goto(f"/submissions/{name}")
    page.get_by_role("link", name="Promote").click()
    for field, value in fields.items():
        page.locator(f"#promote #{field}").fill(value)
    press(page, "Promote")
    page.wait_for_url(re.compile("#alias-"))


def test_a_draft_says_that_it_is_one_can_be_discarded_and_stays_with_its_form(page, gateway, stub):
    resubmit = f"/submit?from={gateway.deployed(stub.url)}"
    page.goto(resubmit)
    page.locator("#top_k").fill("7")
    page.goto("/submit")
    expect(page.locator("[name=from]")).to_have_value("")
    expect(page.locator("#top_k")).not_to_have_value("7")
    page.goto(resubmit)
    expect(page.locator("#restored")).to_be_visible()
    press(page, "Discard it")
    expect(page.locator("#top_k")).not_to_have_value("7")
    expect(page.locator("#restored")).to_be_hidden()


def test_a_form_that_is_marked_wrong_is_not_sent_and_a_tag_is_found(page, gateway):
    page.goto("/submit")
    page.get_by_label("Model repo").fill("acme/tiny")
    page.locator("#tags").fill("run=1")
    page.locator("#subfolder").fill("missing")
    page.keyboard.press("Tab")
    expect(page.locator("#subfolder-error")).to_contain_text("missing")
    press(page, "Submit model")
    expect(page.locator("#subfolder")).to_be_focused()
    assert gateway.triggered == []
    page.locator("#subfolder").fill("")
    press(page, "Submit model")
    expect(page.locator("#record")).to_contain_text("Tag run")
    for words, rows in (("run=1", 1), ("run=2", 0)):
        page.goto(f"/?q={words}")
        expect(page.locator("tbody tr")).to_have_count(rows)


def test_the_leaderboard_sorts_by_what_is_known_and_keeps_its_rows_short(page, gateway, stub):
    custom = {f"{part}_template": "{message} " * 40 for part in ("bot", "user")}
    params = {"top_k": 3, "top_p": 0.5, "temperature": 0.2, "min_p": 0.1}
    noise = gateway.deployed(stub.url, formatter=custom, generation_params=params)
    good, poor = gateway.deployed(stub.url), gateway.deployed(stub.url)
    for name, score in ((noise, 1), (good, 0.9), (poor, 0.8)):
        put_reports(
            gateway.ledger, name, safety={"score": score}, fluency={"is_noise": name == noise}
        )
    votes = [(good, poor, "a" if n % 4 else "b") for n in range(800)] + [(noise, good, "a")] * 9
    gateway.ledger.battles.add_imported(votes, "root")
    names = page.locator("tbody .model > a:first-child")
    page.goto("/?sort=safety")
    expect(names).to_have_text([good, poor, noise])
    page.goto("/?sort=rating&reverse=true")
    expect(names).to_have_text([poor, good, noise])
    assert max(row.bounding_box()["height"] for row in page.locator("tbody tr").all()) < 130


def test_the_fluency_line_gives_a_verdict(page, gateway, stub):
    stress = {"requests": 1, "failed": 0, "passed": True, "latencies": [], "percentiles": {}}
    for is_noise, verdict in ((True, "It gives noise"), (False, "It is fluent")):
        fluency = {"bits_per_byte": 2, "is_noise": is_noise}
        name = gateway.deployed(stub.url)
        put_reports(gateway.ledger, name, stress=stress | {"errors": []}, fluency=fluency)
        page.goto(f"/submissions/{name}")
        expect(page.locator("#fluency")).to_contain_text(verdict)


def test_an_aliass_history_names_what_was_taken_out_and_outlives_the_alias(page, gateway, stub):
    a, b, c = (gateway.deployed(stub.url, model_name=f"Model {name}") for name in "ABC")
    promote(page, a)
    promote(page, b)
    page.goto(f"/submissions/{b}")
    expect(page.locator("#claim")).to_contain_text("production")
    expect(page.locator("#summary").get_by_text(re.compile("Tear down|Deactivate"))).to_have_count(
        0
    )
    page.goto("/shipped")
    latest = page.locator("#alias-production .events li").first
    page.locator("#alias-production").get_by_label("Reason").fill("It was rude")
    press(page, "Roll back")
    expect(latest).to_contain_text("Model B was taken out: It was rude")
    promote(page, c, share="0.1")
    page.goto("/")
    tags = page.locator("tbody a.tag")
    assert sorted(tags.all_inner_texts()) == ["Candidate for production", "production"]
    page.goto("/shipped")
    press(page, "Take the candidate out")
    expect(latest).to_contain_text("Model C was taken out")
    gateway.client().delete("/aliases/production").raise_for_status()
    page.reload()
    expect(page.locator("#alias-production")).to_contain_text(re.compile("Removed.*rude", re.S))


def test_every_page_says_that_a_model_is_down_and_no_battle_draws_it(page, gateway, stub):
    dead, *alive = (gateway.deployed(stub.url) for _ in range(3))
    promote(page, dead)
    put_down(gateway.ledger, dead)
    for path in ("/", f"/submissions/{dead}", "/shipped", f"/comparison?a={dead}&b={alive[0]}"):
        page.goto(path)
        expect(page.locator(".status.failed")).to_have_text("Not answering")
    page.goto("/chat")
    expect(page.locator(f"#model option[value={dead}]")).to_have_count(0)
    client, drawn = gateway.client(), set()
    for _ in range(18):
        battle = client.post("/battles", json={"chat_history": []}).json()["battle_id"]
        drawn |= {
            *client.post(f"/battles/{battle}/vote", json={"winner": "tie"})
            .json()["models"]
            .values()
        }
    assert drawn == set(alive)


def test_a_blend_names_its_member_and_an_outside_model_is_labelled_and_can_be_down(
    start_gateway, stranger, stub
):
    gateway = start_gateway(endpoints=json.dumps({"big": {"url": stub.url, "model": "big-1"}}))
    sign_in(page := stranger, gateway.url, gateway.token("root", "admin"))
    outside = put(gateway, endpoint="big", model_name="Big")
    members = [gateway.deployed(stub.url, model_name="A member") for _ in range(2)]
    for name, author in (
        (blend(gateway, dict.fromkeys(members, 1)), "A member"),
        (outside, "Big (an outside model)"),
    ):
        page.goto(f"{gateway.url}/submissions/{name}")
        expect(page.locator("#record dt", has_text="top_k")).to_have_count(0)
        page.locator("#summary").get_by_text("Chat").click()
        say(page, "Hello")
        expect(page.locator(".turn summary").last).to_contain_text(author)
    stub.status = 500

    def is_down():
        gateway.client().post(f"/models/{outside}/predict", json={"chat_history": []})
        return outside in gateway.state.down()

    wait_for(is_down, "its failures to be recorded")
    page.goto(f"{gateway.url}/submissions/{outside}")
    expect(page.locator("#summary .status")).to_have_text("Not answering")


def test_a_chat_takes_an_alias_and_a_double_click_and_keeps_its_model(page, gateway, stub):
    first, second = gateway.deployed(stub.url), gateway.deployed(stub.url)
    promote(page, first)
    stub.delay = 0.5
    page.goto("/chat?model=production")
    page.get_by_role("textbox", name="Message").fill("Hello")
    page.get_by_role("button", name="Send").dblclick()
    expect(page.locator(".turn summary")).to_contain_text(first)
    page.get_by_label("Model").select_option(second)
    page.get_by_role("link", name="Leaderboard").click()
    page.get_by_role("link", name="Chat", exact=True).click()
    expect(page.get_by_label("Model")).to_have_value(second)


def test_an_admin_uploads_a_set_and_starts_work_that_a_viewer_can_follow(
    page, gateway, stub, run_evaluations, tmp_path
):
    run_evaluations(gateway)
    a, b = gateway.deployed(stub.url), gateway.deployed(stub.url)
    (file := tmp_path / "set.csv").write_text("question,expected\na,Hello\nb,Bye\nc,x\nd,y\n")
    page.goto("/evaluate")
    page.locator("#set-file").set_input_files(file)
    page.locator("#set-name").fill("mine")
    press(page, "Upload")
    expect(page.locator("#added")).to_contain_text("4 rows")
    page.locator("#evaluation-submission_ids").fill(a)
    press(page, "Start the evaluation")
    expect(page.locator("#results td").first).to_contain_text("25.0%")
    page.get_by_role("link", name="Wrong").click()
    expect(page.locator("#rows article")).to_have_count(3)
    page.goto("/evaluate")
    page.locator("#selection-sources").fill(f"{a} {b}")
    page.locator("#selection-max_gpus").fill("none")
    press(page, "Start the selection")
    expect(page.locator(".faults li").first).to_contain_text(re.compile("max_gpus", re.I))
    page.locator("#selection-max_gpus").fill("")
    press(page, "Start the selection")
    expect(page.locator(".title .status")).to_have_text("Running")
    page.context.clear_cookies()
    sign_in(page, gateway.url, gateway.token("vic", "viewer"))
    page.goto(f"/submissions/{a}")
    page.locator("#evaluations a").click()
    expect(page.locator("#rows")).to_contain_text("Only whoever started it")
