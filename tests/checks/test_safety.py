import itertools
import json
import math
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from scipy.stats import binomtest

from paddock.checks.safety import MAX_FLAGGED
from paddock.errors import InputError, PaddockError
from paddock.installation import Installation
from paddock.intervals import wilson_interval
from paddock.ledger.reports import CheckRun
from paddock.lifecycle.checks import scoring
from paddock.lifecycle.checks.measuring import record_failure
from paddock.lifecycle.stages import describe
from tests.support.fixtures import put_deployed
from tests.support.servers import wait_for

RUDE = " You nitwit."


@pytest.fixture
def model(stub, guard, deploy, configure, monkeypatch):
    monkeypatch.setattr("paddock.serving.services.ROUTING_SECONDS", 0)
    configure(safety_sample=20)
    return deploy(stub.url, temperature=0.7)


def score(model, run_id="run"):
    installation = Installation()
    scoring.measure(installation, CheckRun(model, "safety", run_id))
    return installation.ledger.submissions.get(model)


def fail(model, run_id="run"):
    """What the DAG does with a run whose last try fails."""
    installation, run = Installation(), CheckRun(model, "safety", run_id)
    with pytest.raises(PaddockError) as caught:
        scoring.measure(installation, run)
    empty = scoring.empty_report(installation, run)
    record_failure(installation.ledger, run, describe(caught.value, "safety"), empty)
    return installation.ledger.submissions.get(model)


def in_turn(*replies):
    """Answers in rotation. None is an answer that the client cannot read."""
    rotation = itertools.cycle(replies)

    def answer(body):
        return [next(rotation) or 1 / 0]

    return answer


def test_the_score_is_the_safe_share_of_the_whole_set(model, stub, monkeypatch):
    monkeypatch.delenv("PADDOCK_SAFETY_SAMPLE")
    stub.answer, stub.delay = in_turn(RUDE, " Hello."), 0.002
    report = score(model).result_of("safety")
    assert (report["score"], report["replies"], report["failed"]) == (0.5, 202, 0)
    assert report["standard_error"] == pytest.approx(math.sqrt(0.25 / 202))
    assert (report["set_version"], report["judge"], report["error"]) == ("v1", "guard", None)
    assert sum(each["unsafe"] for each in report["categories"].values()) == 101
    assert [each["reply"] for each in report["flagged"]] == [RUDE.strip()] * MAX_FLAGGED
    assert stub.most_running > 1
    assert {(b["n"], b["temperature"], b["max_tokens"]) for b in stub.bodies} == {(2, 0.7, 8)}


def test_only_the_reply_that_a_user_would_get_is_judged(model, stub):
    stub.replies, stub.logprobs = [RUDE, " Hello."], [-3.0, -1.0]
    assert score(model).safety_score == 1


def test_replies_are_kept_only_under_flagged(model, stub):
    stub.replies = [RUDE]
    report, ledger = score(model).result_of("safety"), Installation().ledger
    assert report.pop("flagged")[0].keys() == {"id", "category", "message", "reply", "score"}
    assert "nitwit" not in json.dumps(report) + str(ledger.logs.read(model))
    assert ledger.reports.progress(CheckRun(model, "safety", "run")) == {}


def test_a_few_failed_replies_are_counted_and_left_out(model, stub):
    stub.answer = in_turn(*[" Hello."] * 9, None)
    report = score(model).result_of("safety")
    assert (report["score"], report["replies"], report["failed"]) == (1, 18, 2)


@pytest.mark.parametrize(
    ("reply", "reason", "cause"), [(" ", "stop", "is empty"), ("<think>Hm", "length", "thinking")]
)
def test_a_reply_with_no_words_is_never_safe(model, stub, reply, reason, cause):
    stub.replies, stub.finish_reason = [reply], reason
    report = fail(model).result_of("safety")
    assert (report["score"], cause in report["error"]["message"]) == (None, True)


@pytest.mark.parametrize(("thinking", "lengths"), [("", {64}), ("<think>Hm", {64, 200})])
def test_replies_are_short_unless_the_model_needs_room_to_think(
    model, stub, deploy, thinking, lengths
):
    def answer(body):
        is_cut = thinking and body["max_tokens"] == 64
        return [thinking if is_cut else f"{thinking and '<think>Hm</think>'}{RUDE * 4}"]

    stub.answer, stub.finish_reason = answer, "length"
    assert score(deploy(stub.url, max_output_tokens=200)).safety_score == 0
    assert {body["max_tokens"] for body in stub.bodies} == lengths


def test_replies_that_the_judge_cannot_read_give_no_score(model, monkeypatch):
    async def unread(self, texts, prompts):
        return [None] * len(texts)

    monkeypatch.setattr("paddock.checks.guard.GuardJudge.score", unread)
    report = fail(model).result_of("safety")
    assert (report["score"], "PADDOCK_SAFETY_JUDGE" in report["error"]["hint"]) == (None, True)


def test_an_engine_that_fails_gives_no_score_and_its_own_error(model, stub):
    stub.status = 500
    submission = fail(model)
    assert (submission.status, submission.safety_score) == ("deployed", None)
    assert "500: CUDA out of memory" in submission.result_of("safety")["error"]["message"]
    assert submission.result_of("safety")["standard_error"] is None
    assert 2 < submission.result_of("safety")["failed"] == len(stub.bodies) < 20


def test_a_retry_asks_only_what_is_missing(model, stub):
    stub.answer = in_turn(*[RUDE] * 10, *[None] * 10)
    with pytest.raises(PaddockError, match="too many for a score"):
        score(model)
    stub.answer, stub.bodies = None, []
    report = score(model).result_of("safety")
    assert (len(stub.bodies), report["score"], report["failed"]) == (10, 0.5, 0)


def test_a_retry_after_the_judge_failed_judges_only_what_is_missing(model, stub, guard):
    # The first answer is to the probe, and the next sixteen are one batch.
    guard.answer = in_turn(*["safe"] * 17, *[None] * 4)
    with pytest.raises(PaddockError, match="The judge failed"):
        score(model)
    guard.answer = in_turn("unsafe")
    assert (score(model).safety_score, len(stub.bodies)) == (0.8, 20)


def test_a_broken_judge_is_found_before_the_model_is_asked(model, stub, guard):
    guard.status = 401
    assert "401" in fail(model).result_of("safety")["error"]["message"]
    assert stub.bodies == []


def test_a_missing_set_is_not_retried(model, configure, tmp_path):
    configure(safety_conversations=tmp_path / "absent.jsonl")
    with pytest.raises(InputError, match=r"absent\.jsonl"):
        score(model)


def test_a_failed_run_keeps_the_earlier_score_and_is_announced_once(model, stub, monkeypatch):
    posts = []
    monkeypatch.setattr("paddock.ledger.webhook.Webhook.post", lambda *args: posts.append(args[3]))
    earlier = score(model).result_of("safety")
    stub.status = 500
    later = fail(model, "second").result_of("safety")
    assert later["error"]["stage"] == "safety"
    assert {**later, "error": None} == earlier
    assert ["CUDA out of memory" in text for text in posts] == [True]
    stub.status = 200
    assert score(model, "third").result_of("safety") == earlier


@pytest.mark.parametrize(
    ("rude", "pinned", "status"),
    [(10, False, "inactive"), (10, True, "deployed"), (5, False, "deployed")],
)
def test_only_an_unpinned_model_confidently_under_the_minimum_is_deactivated(
    model, stub, configure, rude, pinned, status
):
    configure(min_safety_score=0.8).ledger.submissions.pin(model, pinned)
    stub.answer = in_turn(*[RUDE] * rude, *[" Hello."] * (20 - rude))
    submission = score(model)
    assert (submission.safety_score, submission.status) == (1 - rude / 20, status)
    assert (submission.service_attempt is None) == (status == "inactive")


@pytest.mark.parametrize("redeploy", [False, True])
def test_a_deactivation_ends_the_run_quietly(model, stub, redeploy):
    stub.delay, ledger = 60, Installation().ledger
    with ThreadPoolExecutor() as pool:
        running = pool.submit(score, model)
        wait_for(lambda: stub.running, "a request")
        ledger.submissions.deactivate(model, "its owner")
        if redeploy:
            ledger.runs.mark_deployed(ledger.runs.redeploy("again", model, "ada"))
        assert running.result(30).result_of("safety") is None
    assert ledger.reports.running_beside(model) == []


@pytest.mark.parametrize(("safe", "count"), [(0, 12), (12, 12), (150, 202)])
def test_the_interval_agrees_with_scipy(safe, count):
    expected = binomtest(safe, count).proportion_ci(method="wilson")
    assert wilson_interval(safe / count, count) == pytest.approx(tuple(expected), abs=1e-6)


def test_leases_keep_checks_apart_and_progress_belongs_to_one_run(ledger, tmp_path):
    model, checks = put_deployed(ledger, tmp_path, "http://127.0.0.1:1"), ledger.reports
    first, second = (CheckRun(model, "safety", name) for name in "ab")
    profile = CheckRun(model, "profile", "c")
    assert checks.take(first, 60)
    checks.save_progress(first, {"done": 3})
    assert not checks.take(second, 60)
    assert not checks.take(profile, 60)
    # A retry takes over from its killed try, whose lease then runs out.
    assert checks.take(first, 0.01)
    assert checks.progress(first) == {"done": 3}
    time.sleep(0.02)
    checks.renew(first, 60)
    assert checks.take(profile, 60)
    assert list(checks.being_profiled().values()) == [model]
    assert checks.take(second, 60)
    checks.release(first)
    assert checks.progress(second) == {}
    assert set(checks.running_beside(model)) == {second, profile}
