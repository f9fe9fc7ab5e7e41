"""Real stages, gateway and reconciler, with stub engines that are right for a set share of rows."""

import contextlib
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from paddock.errors import PaddockError
from paddock.evaluation.selection import ending
from paddock.evaluation.selection.entering import register_candidates
from paddock.evaluation.selection.race import run_race
from paddock.lifecycle.stages import stage
from paddock.lifecycle.teardown import retiring
from tests.pages.reading import browsing, parse, texts
from tests.serving.conftest import serve  # noqa: F401
from tests.support.servers import wait_for
from tests.support.stack import SMALL


class Selecting:
    def __init__(self, served, pool):
        self.served, self.pipeline, self.ledger, self.pool = (
            served,
            served.pipeline,
            served.ledger,
            pool,
        )
        self.installation = served.pipeline.installation
        rows = [{"question": f"Question {n}", "expected": "right"} for n in range(200)]
        served.admin.post("/sets?name=s", json=rows).raise_for_status()

    def checkpoints(self, *stubs):
        for step, stub in enumerate(stubs, 1):
            self.pipeline.model(f"acme/run/checkpoint-{step}0", **stub)

    def _deploy(self, name):
        run = self.ledger.runs.find(self.ledger.submissions.get(name).run_id)
        try:
            with stage(self.ledger, run, "deploy"):
                self.pipeline.finish(run)
        except PaddockError as error:
            retiring.roll_back(self.installation, run, error.message)

    def start(self, *sources, **fields):
        body = {"sources": sources, "set": "s", "request": {"generation_params": SMALL}} | fields
        answer = self.served.admin.post("/selections", json=body)
        assert answer.status_code == 202, answer.text
        names = register_candidates(self.installation, name := answer.json()["selection_id"])
        assert register_candidates(self.installation, name) == names
        self.deployments = [self.pool.submit(self._deploy, each) for each in names]
        return name

    def finish(self, name):
        run_race(self.installation, name)
        ending.release_winner(self.installation, name)
        assert ending.finish_if_checked(self.installation, name)
        return ending.clean_up(self.installation, name, "It was cut short.")

    def statuses(self, selection):
        return [
            self.ledger.submissions.get(each.submission_id).status for each in selection.ranking
        ]


@pytest.fixture
def selecting(serve, monkeypatch):  # noqa: F811
    monkeypatch.setattr("paddock.evaluation.selection.stays.POLL_SECONDS", 0.1)
    monkeypatch.setattr("paddock.evaluation.asking.RETRY_SECONDS", 0)
    with ThreadPoolExecutor(8) as pool:
        yield Selecting(serve(), pool)


@contextlib.contextmanager
def gpus_in_use(ledger):
    seen, stopping = set(), threading.Event()

    def watch():
        while not stopping.wait(0.02):
            seen.add(sum(each.gpus for each in ledger.replicas.running()))

    threading.Thread(target=watch, daemon=True).start()
    yield seen
    stopping.set()


def test_the_best_checkpoint_wins_within_its_gpus_and_the_rest_are_torn_down(selecting):
    stubs = [{"accuracy": each} for each in (0.1, 0.3, 0.95, 0.5)]
    selecting.checkpoints(*stubs, {"dies_saying": "out of memory"})
    selecting.pipeline.model("acme/base", accuracy=1)
    with gpus_in_use(selecting.ledger) as seen:
        found = selecting.finish(selecting.start("acme/run", max_gpus=2, baseline="acme/base"))
    winner, second, *_, baseline, broken = found.ranking
    assert (found.status, found.verdict, max(seen)) == ("done", "better", 2)
    assert (winner.source, winner.step, second.step) == ("acme/run/checkpoint-30", 30, 40)
    assert (found.winner, baseline.score, "will not get ready" in broken.error) == (
        winner.submission_id,
        1,
        True,
    )
    assert [each.rows for each in found.ranking[:4]] == [120, 120, 24, 24]
    assert selecting.statuses(found) == ["deployed"] + ["torndown"] * 5
    assert (len(selecting.pipeline.services()), len(selecting.pipeline.artifacts())) == (1, 1)
    promoted = selecting.served.admin.put("/aliases/live", json={"submission_id": found.winner})
    assert (promoted.status_code, found.gpu_hours > 0) == (200, True)
    page = parse(
        browsing(selecting.served.gateway, "vic", "viewer").get(f"/selection/{found.selection_id}")
    )
    assert ("Winner" in texts(page, "#ranking tbody th")[0], len(page.select(".plot"))) == (True, 2)


def test_equals_are_called_that_and_a_submission_that_it_did_not_make_stays(selecting):
    selecting.checkpoints({"accuracy": 0.6}, {"accuracy": 0.6})
    for name, accuracy in (("acme/own", 0.2), ("acme/live", 0.6)):
        selecting.pipeline.model(name, accuracy=accuracy)
    own, live = selecting.pipeline.deploy("acme/own"), selecting.pipeline.deploy("acme/live")
    found = selecting.finish(selecting.start("acme/run", own.id, against=live.id))
    assert (found.ranking[0].step, found.verdict) == (20, "no_worse")
    assert "cannot be told apart, and the tie was broken by the later training step" in found.reason
    assert selecting.statuses(found) == ["deployed", "torndown", "deployed"]


def test_the_cheapest_that_is_no_worse_wins(selecting):
    selecting.pipeline.model(accuracy=0.7)
    name = selecting.start("acme/tiny", vary=["quantization_mode=none,fp8"], prefer="cheapest")
    found = selecting.finish(name)
    assert (found.ranking[0].source, found.verdict) == (
        "acme/tiny quantization_mode=fp8",
        "no_worse",
    )


def test_a_new_try_goes_on_and_candidates_meet_no_users(selecting, monkeypatch):
    selecting.checkpoints(*({"accuracy": each} for each in (0.2, 0.9, 0.4)))
    name, admin = selecting.start("acme/run"), selecting.served.admin
    with monkeypatch.context() as patch:
        patch.setattr("paddock.evaluation.selection.race._Race._verdict", lambda *_: 1 / 0)
        with pytest.raises(ZeroDivisionError):
            run_race(selecting.installation, name)
    leader = selecting.ledger.selections.get(name).ranking[0]
    assert "meets no users" in selecting.served.ask(leader.submission_id).text
    assert (admin.get("/v1/models").json()["data"], admin.get("/leaderboard").json()["total"]) == (
        [],
        0,
    )
    found = selecting.finish(name)
    assert (found.ranking[0].step, found.ranking[0].rows, found.verdict) == (
        20,
        leader.rows,
        "better",
    )
    assert selecting.served.ask(found.winner).is_success


def test_a_cancelled_selection_leaves_nothing(selecting):
    selecting.checkpoints({"accuracy": 0.5, "delay": 0.3}, {"starts_in": 600})
    name = selecting.start("acme/run")
    racing = selecting.pool.submit(run_race, selecting.installation, name)
    wait_for(selecting.ledger.demand.open_requests, "a request")
    time.sleep(0.2)
    assert selecting.served.admin.post(f"/selections/{name}/cancel").json()["status"] == "cancelled"
    racing.result()
    found = ending.clean_up(selecting.installation, name, "It was cut short.")
    assert [each.result() for each in selecting.deployments] == [None] * 2
    assert (found.status, selecting.statuses(found)) == ("cancelled", ["torndown"] * 2)
    assert (selecting.pipeline.services(), selecting.pipeline.artifacts()) == ([], [])
