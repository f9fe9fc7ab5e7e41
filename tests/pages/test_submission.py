import pytest

from paddock.checks.profile import Level, ProfileReport
from paddock.checks.safety import Flagged, SafetyReport
from paddock.checks.stress import percentiles
from paddock.gateway.pages.plots import Axis
from paddock.ledger.batches import Origin
from paddock.ledger.ratings import Point
from paddock.ledger.tokens import Caller
from tests.pages.reading import HOSTILE, browsing, parse, texts
from tests.support.fixtures import put_reports

BUTTONS = "#summary .buttons > *"


def stress(latencies, *errors):
    counts = {"requests": 3, "failed": 3 - len(latencies), "passed": not errors}
    return counts | {
        "latencies": latencies,
        "percentiles": percentiles(latencies),
        "errors": errors,
    }


def safety(text):
    flagged = Flagged(id="1", category=text, message=text, reply=text, score=0.9)
    return SafetyReport(score=0.5, standard_error=0.1, replies=2, flagged=[flagged]).model_dump()


def submit(gateway):
    record = gateway.client().post("/models/submit", json={"model_repo": "acme/new"}).json()
    return gateway.ledger.runs.find(record["run_id"])


def show(gateway, name, client=None):
    return parse((client or browsing(gateway)).get(f"/submissions/{name}"))


def states(page):
    return [each["class"][0] for each in page.select(".stages li")]


def test_the_timeline_follows_the_run_to_its_error(gateway):
    run, runs = submit(gateway), gateway.ledger.runs
    assert "Waiting for Airflow" in show(gateway, run.submission_id).text
    runs.finish_stage(run, "register", 75)
    runs.update(run, stage="prepare", progress={"done": 2e9, "total": 8e9, "unit": "bytes"})
    page = show(gateway, run.submission_id)
    assert states(page)[:3] == ["done", "running", "waiting"]
    assert texts(page, ".done .figure, label.help") == ["1 min 15 s", "2.0 GB of 8.0 GB"]
    runs.begin_rollback(run, "No config.json.", "Check `model_repo`.")
    runs.finish_rollback(run)
    page = show(gateway, run.submission_id)
    assert states(page)[:3] == ["done", "failed", "waiting"]
    (trouble,) = texts(page, "#trouble")
    assert trouble.startswith("Error in prepare No config.json. Check model_repo. The first sweep")
    assert texts(page, "#trouble p code") == ["model_repo"]


def test_it_links_to_its_run_where_browsers_reach_airflow(start_gateway):
    gateway = start_gateway(airflow_public_url="https://airflow.test/")
    run = submit(gateway)
    link = show(gateway, run.submission_id).select_one("#summary p a")["href"]
    assert link == f"https://airflow.test/dags/paddock_submission/runs/{run.id}"


def test_each_button_does_its_work_and_is_offered_only_when_it_can(gateway, stub):
    name, client = gateway.deployed(stub.url), browsing(gateway, "ada", "developer")

    def press(action):
        page = parse(client.post(f"/submissions/{name}/{action}", follow_redirects=True))
        return texts(page, f"#summary .status, {BUTTONS}")

    offered = ["Promote", "Evaluate", "Chat", "Compare", "Resubmit", "Deactivate", "Tear down"]
    assert texts(show(gateway, name), BUTTONS) == offered
    assert "never be redeployed" in client.get(f"/submissions/{name}/teardown").text
    assert gateway.triggered == []
    assert press("deactivate") == ["Inactive", "Compare", "Resubmit", "Redeploy", "Tear down"]
    assert press("redeploy") == ["Pending", "Compare", "Resubmit", "Tear down"]
    assert press("teardown") == ["Tearing down", "Compare", "Resubmit"]
    assert "being torn down" in parse(client.post(f"/submissions/{name}/redeploy"), 409).text
    dags = [dag.removeprefix("paddock_") for dag, _, _ in gateway.triggered]
    assert dags == ["teardown", "submission", "teardown"]


def test_another_developer_sees_the_record_and_nothing_private(gateway, stub):
    name, bob = gateway.deployed(stub.url), browsing(gateway, "bob", "developer")
    error = {"stage": "wait_ready", "message": "Died.\nprivate line", "hint": None}
    gateway.ledger.submissions.update(name, error=error)
    put_reports(gateway.ledger, name, safety=safety("private reply"))
    gateway.ledger.logs.append(name, "private log")
    own = show(gateway, name, browsing(gateway, "ada", "developer")).text
    assert all(f"private {what}" in own for what in ("line", "reply", "log"))
    page = show(gateway, name, bob)
    assert "private" not in str(page)
    assert (texts(page, BUTTONS), "50.0%" in page.text) == (["Chat", "Compare"], True)
    for action in ("deactivate", "redeploy", "teardown"):
        assert bob.post(f"/submissions/{name}/{action}").status_code == 403
    for path in (f"/submissions/{name}/teardown", f"/submit?from={name}"):
        assert bob.get(path).status_code == 403


def test_the_reports_are_plotted(gateway, stub):
    name, rival, ledger = gateway.deployed(stub.url), gateway.deployed(stub.url), gateway.ledger
    timed = {"requests": 4, "failed": 0, "seconds": 1, "latency_p50": 1, "latency_p95": 2}
    levels = [Level(concurrency=n, replies_per_second=n, **timed) for n in (1, 2)]
    levels.append(Level(concurrency=4, requests=4, failed=4, seconds=1))
    profile = ProfileReport(levels=levels, latency_budget=3, best=levels[1]).model_dump()
    put_reports(ledger, name, stress=stress([1.0, 4.0, 2.0]), profile=profile)
    battle = ledger.battles.open(*ledger.submissions.named([name, rival]))
    ledger.battles.vote(battle, "a", Caller("root", "admin"), Origin("judge:acme/judge", "root"))
    ledger.ratings.publish([Point(name, 1010, 900, 1120, 1)])
    page = show(gateway, name)
    assert [dot["cy"] for dot in page.select("#stress circle")] == ["75.0%", "0.0%", "50.0%"]
    assert [len(plot.select("circle")) for plot in page.select("#profile .plot")] == [4, 3]
    assert "2.0 replies a second with 2 at once" in page.text
    assert len(page.select("#rating circle")) == 2
    assert texts(page, "#rating .legend") == ["Judged by the model acme/judge: 1"]


def test_checks_that_failed_show_their_cause_and_no_figure(gateway, stub):
    name, error = gateway.deployed(stub.url), {"message": "The judge is away.", "hint": None}
    put_reports(
        gateway.ledger,
        name,
        stress=stress([], "3 of 3 requests failed"),
        safety=SafetyReport(error=error).model_dump(),
        profile=ProfileReport(latency_budget=3, error=error).model_dump(),
    )
    page = show(gateway, name)
    assert texts(page, ".notice.bad") == ["3 of 3 requests failed.", *[error["message"]] * 2]
    assert (page.select(".plot"), "0%" in texts(page, "#figures")[0]) == ([], False)


def test_names_logs_errors_and_replies_stay_text_on_every_page(gateway, stub):
    formatter = {"response_template": HOSTILE}
    name = gateway.deployed(stub.url, developer=HOSTILE, model_name=HOSTILE, formatter=formatter)
    ledger, client = gateway.ledger, browsing(gateway)
    error = {"stage": HOSTILE, "message": f"{HOSTILE}\n{HOSTILE}", "hint": f"`{HOSTILE}`"}
    ledger.submissions.update(name, error=error)
    put_reports(ledger, name, safety=safety(HOSTILE), stress=stress([], HOSTILE))
    ledger.submissions.battle_failed(name, HOSTILE)
    ledger.logs.append(name, HOSTILE)
    for path in ("/", "/chat", "/submit", f"/submissions/{name}", f"/submissions/{name}/teardown"):
        response = client.get(path, params={"q": HOSTILE, "model": HOSTILE, "from": name})
        assert not parse(response).select("img, [onerror]"), path
        assert "&lt;img src=x" in response.text, path
    assert not parse(client.get("/submissions/<img src=x>"), 404).select("img")


@pytest.mark.parametrize("values", [[0, 0], [1000, 1000], [0, 0.0004], [-35, 1800], [0.1, 0.3]])
def test_an_axis_holds_its_values_with_a_few_distinct_labels(values):
    axis = Axis.around(values)
    assert axis.low <= min(values) <= max(values) <= axis.high
    assert 2 <= len({label for _, label in axis.ticks}) == len(axis.ticks) <= 7
