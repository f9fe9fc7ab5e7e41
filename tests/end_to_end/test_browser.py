"""The real stack in a real Chromium: Paddock's pages, and Airflow's own."""

from urllib.parse import urlsplit

import pytest
from playwright.sync_api import expect

from tests.support.browser import chromium, say, sign_in, watched_page
from tests.support.models import write_model
from tests.support.stack import SMALL, local_stack

pytestmark = pytest.mark.slow
DEPLOY_MS = 400_000


@pytest.fixture(scope="module")
def stack(tmp_path_factory):
    with local_stack(tmp_path_factory.mktemp("stack")) as stack:
        yield stack


def submit_through_our_form(page, repo):
    page.get_by_role("link", name="Submit", exact=True).click()
    page.get_by_label("Model repo", exact=True).fill(repo)
    page.get_by_label("Display name").fill("From <our> form")
    for name, value in SMALL.items():
        page.locator(f"#{name}").fill(str(value))
    expect(page.locator("#preview")).to_contain_text("of 256 tokens")
    return press_submit(page)


def press_submit(page):
    page.get_by_role("button", name="Submit model").click()
    page.wait_for_url("**/submissions/*")
    return urlsplit(page.url).path.rpartition("/")[2]


def open_airflow(context, access):
    airflow = context.new_page()
    airflow.goto(f"{access['airflow_url']}/dags/paddock_submission")
    airflow.locator("input[name=username]").fill(access["airflow_username"])
    airflow.locator("input[name=password]").fill(access["airflow_password"])
    airflow.get_by_role("button", name="Sign in").click()
    return airflow


def submit_through_airflows_form(airflow, repo):
    airflow.get_by_test_id("trigger-dag-button").click()
    airflow.locator("#element_model_repo").fill(repo)
    airflow.locator("#element_model_name").fill("From Airflow's form")
    airflow.get_by_role("button", name="Serving").click()
    airflow.locator("#element_quantization_mode").click()
    airflow.get_by_role("option", name="none", exact=True).click()
    with airflow.expect_response(lambda r: r.request.method == "POST" and "dagRuns" in r.url) as r:
        airflow.get_by_test_id("trigger-dag-submit").click()
    assert r.value.ok, r.value.text()
    return r.value.json()["dag_run_id"]


def watch_it_deploy(page):
    """With no reload: the page has to keep itself fresh."""
    status = page.locator("#summary .status")
    expect(status).not_to_have_text("Pending", timeout=DEPLOY_MS)
    assert status.inner_text() == "Deployed", page.locator("#trouble").inner_text()
    expect(page.locator(".stages .done")).to_have_count(7)
    expect(page.locator("#log")).to_contain_text("Pipeline stage stress_check completed")
    expect(page.locator("#stress circle").first).to_be_visible()


def test_models_are_submitted_watched_talked_to_voted_on_and_resubmitted(stack):
    write_model(stack.models / "browser/ours")
    write_model(stack.models / "browser/airflows", seed=1)
    with chromium() as browser, watched_page(browser) as page:
        sign_in(page, stack.access["gateway_url"], stack.access["token"])
        ours = submit_through_our_form(page, "browser/ours")
        expect(page.locator("#summary .status")).to_have_text("Pending")

        airflow = open_airflow(page.context, stack.access)
        theirs = stack.record_of(submit_through_airflows_form(airflow, "browser/airflows"))
        assert (theirs["developer_uid"], theirs["request"]["quantization_mode"]) == (
            "admin",
            "none",
        )
        airflow.get_by_text("Plugins", exact=True).filter(visible=True).click()
        with page.context.expect_page() as popup:
            airflow.locator("a[aria-label=Leaderboard]").click()
        linked = popup.value
        airflow.close()
        linked.get_by_role("searchbox").fill(theirs["submission_id"])
        linked.keyboard.press("Enter")
        linked.wait_for_url("**/?q=*")
        linked.get_by_role("link", name="From Airflow's form").click()
        watch_it_deploy(page)
        watch_it_deploy(linked)
        linked.get_by_role("link", name="Airflow run").click()
        expect(linked.get_by_text(theirs["run_id"]).first).to_be_visible()
        linked.close()

        page.get_by_role("link", name="Resubmit").click()
        expect(page.get_by_label("Display name")).to_have_value("From <our> form")
        page.get_by_label("Temperature").fill("0.9")
        again = press_submit(page)
        assert again != ours
        wanted = stack.record(ours)["request"]
        wanted["generation_params"]["temperature"] = 0.9
        assert stack.record(again)["request"] == wanted

        page.goto(f"{stack.access['gateway_url']}/submissions/{ours}")
        page.locator("#summary").get_by_role("link", name="Chat").click()
        say(page, "Is anyone there?")
        expect(page.locator(".turn summary")).to_contain_text("From <our> form")
        expect(page.locator(".turn pre")).to_contain_text("Is anyone there?")

        page.get_by_role("link", name="Battle").click()
        page.wait_for_url("**/battle")
        say(page, "Who is better?")
        expect(page.locator(".ballot")).to_be_visible()
        page.locator(".ballot button").first.focus()
        page.keyboard.press("a")
        expect(page.locator(".outcome")).to_contain_text("Your vote is counted")
        winner = page.locator(".won a").get_attribute("href").rpartition("/")[2]
        assert stack.record(winner)["vote_sources"]["live"] >= 1

        page.goto(f"{stack.access['gateway_url']}/submissions/{again}")
        watch_it_deploy(page)
        expect(page.locator("#record")).to_contain_text("found in the store")
