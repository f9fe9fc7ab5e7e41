import asyncio
import itertools
import logging

import numpy as np
import pytest

from paddock.checks.neighbours import Neighbours
from paddock.checks.stress import is_degenerate, percentiles, run_stress
from paddock.errors import PaddockError, PermanentError
from paddock.responders.clients.client import EngineClient
from paddock.responders.clients.protocol import Completion, Reply, Target
from paddock.responders.remote import RemoteModel
from tests.support.command import paddock, paddock_json
from tests.support.needs import reference_runs
from tests.support.servers import free_port


def stress(url, timeout=10, **options):
    async def run():
        async with EngineClient(timeout) as client:
            ask = RemoteModel(client, Target(url, "tiny"), 8).ask
            defaults = {"requests": 6, "concurrency": 1, "max_input_tokens": 400, "max_p95": None}
            return await run_stress(ask, **defaults | options)

    return asyncio.run(run())


def test_percentiles_match_the_reference_runs():
    for run in reference_runs()["stress"]:
        assert percentiles(run["latencies"]) == pytest.approx(run["percentiles"], rel=1e-12)


def test_warm_up_is_reported_apart_and_prompts_vary(stub, caplog):
    with caplog.at_level(logging.INFO):
        report = stress(stub.url)
    assert (report.passed, len(report.latencies), len(report.warmup_latencies)) == (True, 6, 2)
    assert report.mean == pytest.approx(np.mean(report.latencies))
    lengths = [len(body["prompt"]) for body in stub.bodies[2:]]
    assert max(lengths) > 5 * min(lengths)
    for line in ("Request 6 answered in", "6 requests, 0 failed", "99th percentile", "mean time"):
        assert line in caplog.text


def test_requests_run_as_concurrently_as_asked(stub):
    stub.delay = 0.1
    stress(stub.url, concurrency=3)
    assert stub.most_running == 3


def test_failures_carry_the_engines_own_message(stub):
    stub.status = 500
    report = stress(stub.url)
    assert (report.passed, report.failed, report.mean) == (False, 6, None)
    assert report.errors == [
        "6 of 6 requests failed: tiny: the engine answered 500: CUDA out of memory"
    ]


def test_resets_are_retried_within_bounds_and_counted(stub):
    stub.resets = 2
    assert (stress(stub.url).connection_resets, len(stub.bodies)) == (2, 10)
    stub.resets = 10**6
    report = stress(stub.url, requests=1)
    assert (report.failed, report.connection_resets) == (1, 6)


def test_a_slow_95th_percentile_fails(stub):
    stub.delay = 0.02
    assert "over the limit of 0.01s" in stress(stub.url, max_p95=0.01).errors[0]


def test_a_server_that_hangs_is_given_up_on(stub):
    stub.delay = 60
    report = stress(stub.url, timeout=0.05, requests=30)
    assert (report.passed, report.requests) == (False, 3)


def test_requests_that_meet_a_neighbour_are_repeated(stub):
    calls = itertools.count()

    def answer(body):
        # A neighbour arrives during the first measured request, and leaves after its repeat.
        if (call := next(calls)) == 2:
            stub.running += 5
            asyncio.get_running_loop().call_later(0.5, setattr, stub, "running", 0)
        return [f"Reply {call}."]

    stub.answer = answer
    report = stress(stub.url, neighbours=Neighbours([stub.url]))
    assert (report.disturbed, len(report.latencies), report.replies[0].text) == (0, 6, "Reply 3.")


def test_a_neighbour_that_never_rests_fails_no_model_and_gives_no_latency(stub, monkeypatch):
    monkeypatch.setattr("paddock.checks.neighbours.PATIENCE_SECONDS", 0.2)
    stub.running, stub.refusals = 5, [(503, {}, "Overloaded")] * 4
    report = stress(stub.url, max_p95=1e-6, neighbours=Neighbours([stub.url]))
    assert (report.passed, report.disturbed, report.percentiles) == (True, 6, {})
    stub.status = 500
    assert not stress(stub.url, neighbours=Neighbours([stub.url])).passed
    stub.status = 503
    with pytest.raises(PaddockError, match="too busy"):
        stress(stub.url, neighbours=Neighbours([stub.url]))


@pytest.mark.slow
def test_a_model_that_thinks_at_length_passes_only_if_it_then_answers(pipeline, monkeypatch):
    lengths, answer = [], [" It is blue."]

    async def complete(self, target, prompt, sampling):
        lengths.append(length := sampling.params.max_output_tokens)
        end = f"</think>{answer[0]}" if length > 64 else ""
        return Completion([Reply(f"<think>Hm.{end}", "stop" if end else "length")])

    monkeypatch.setattr(EngineClient, "complete", complete)
    params = {"max_input_tokens": 128, "max_output_tokens": 100}
    assert pipeline.deploy(generation_params=params).status == "deployed"
    assert lengths == [64] * 5 + [100] * 3
    answer[0] = ""
    with pytest.raises(PermanentError, match="no reply has words after its thinking"):
        pipeline.deploy(generation_params=params)


@pytest.mark.parametrize("reply", ["", " \n", "!!!!", " the the the the", "<unk><unk><unk><un"])
def test_a_model_that_says_nothing_fails(stub, reply):
    stub.replies = [reply]
    assert stress(stub.url).errors == ["every reply is empty, or one token repeated"]


@pytest.mark.parametrize("reply", ["Yes", "No, no.", "I see. I see it now.", "はい"])
def test_short_replies_are_not_degenerate(reply):
    assert not is_degenerate(reply)


@pytest.mark.slow
@pytest.mark.parametrize(("suffix", "route"), [("", "completions"), ("/v1/", "chat/completions")])
def test_the_command_stresses_any_server(stub, suffix, route):
    stub.routes = (route,)
    report = paddock_json("stress", stub.url + suffix, "--model", "tiny", "--requests", 3)
    assert (report["requests"], report["failed"], report["passed"]) == (3, 0, True)
    assert list(report["percentiles"]) == ["5", *map(str, range(10, 100, 10)), "95", "99"]


@pytest.mark.slow
def test_the_command_tells_a_failed_check_from_bad_input():
    url = f"http://127.0.0.1:{free_port()}"
    assert paddock_json("stress", url, "--model", "tiny", "--requests", 2, status=1)["failed"] == 2
    assert "not an HTTP URL" in paddock("stress", "ftp://x", "--model", "m", status=2).stderr
