import asyncio
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from paddock.checks.profile import Level, ending, measure_level, summarize
from paddock.errors import PaddockError, PermanentError
from paddock.installation import Installation
from paddock.ledger.reports import CheckRun
from paddock.lifecycle.checks import profiling, scoring
from paddock.lifecycle.checks.measuring import record_failure
from paddock.responders.clients.client import EngineClient
from paddock.responders.clients.protocol import Completion, Reply
from paddock.responders.opening import Responders
from tests.support.servers import wait_for
from tests.support.stack import HELLO


@pytest.fixture
def model(stub, deploy, monkeypatch):
    monkeypatch.setattr(profiling, "QUIET_SECONDS", 0.3)
    monkeypatch.setattr("paddock.lifecycle.checks.profiling.CONCURRENCIES", (1, 2))
    monkeypatch.setattr("paddock.checks.profile._MIN_GAIN", 0)
    monkeypatch.setattr("paddock.checks.profile._LEVEL_SHARE", 0.001)
    stub.delay = 0.02
    return deploy(stub.url)


@pytest.fixture
def pool(model):
    with ThreadPoolExecutor() as pool:
        yield pool
        Installation().ledger.submissions.deactivate(model, "the end of the test")


def profile(model):
    installation = Installation()
    profiling.measure(installation, CheckRun(model, "profile", "run"))
    return installation.ledger.submissions.get(model).result_of("profile")


def log(model):
    return "\n".join(line.text for line in Installation().ledger.logs.read(model))


def level(concurrency, rate, p95=1.0, tokens=None, failed=0):
    return Level(
        concurrency=concurrency,
        requests=20,
        failed=failed,
        seconds=10,
        latency_p95=p95,
        replies_per_second=rate,
        tokens_per_second=tokens or 64 * rate,
    )


@pytest.mark.parametrize(
    ("levels", "seconds", "expected"),
    [
        ([level(1, 1), level(2, 1.8)], 100, None),
        ([level(1, 1), level(2, 1.05)], 100, "saturation"),
        ([level(1, 1), level(2, 1.05, tokens=120)], 100, None),
        ([level(1, 1), level(2, 2, failed=1)], 100, "failures"),
        ([level(1, 1), level(2, 2)], 21, "time"),
        ([level(128, 100), level(256, 200)], 100, "max_concurrency"),
        ([], 0.001, None),
    ],
)
def test_the_load_rises_until_there_is_a_reason_to_stop(levels, seconds, expected):
    assert ending(levels, seconds) == expected


def test_the_best_level_is_the_fastest_that_keeps_the_budget_without_failures():
    levels = [level(1, 1), level(2, 2, 3.7), level(4, 3, 3.8), level(8, 9, failed=1)]
    assert summarize(levels, "failures", 3.7).best == levels[1]
    assert summarize(levels, "failures", 0.5).best is None


def test_a_level_measures_an_engine_of_known_speed(model, monkeypatch):
    """Two slots, 1 s to the first token and 2 s more, on a clock that only the engine moves."""
    installation, now = Installation(), [0.0]
    opened = Responders(installation.ledger, installation.settings).open(
        installation.ledger.submissions.get(model)
    )

    class Engine:
        def __init__(self):
            self.slots, self.tick = asyncio.Semaphore(2), asyncio.Barrier(2)

        async def stream(self, *_):
            async with self.slots:
                for seconds, text in ((0.5, ""), (0.5, "a"), (2, "b")):
                    if await self.tick.wait() == 0:
                        now[0] += seconds
                    await self.tick.wait()
                    yield Completion([Reply(text)])
                yield Completion([], tokens=30)

    async def format_at_once(self, conversation):
        return self.formatter.format(conversation)

    monkeypatch.setattr("paddock.responders.hosted.HostedResponder.format", format_at_once)
    monkeypatch.setattr(time, "perf_counter", lambda: now[0])
    free, queued = (asyncio.run(measure_level(opened, Engine(), n, 2)) for n in (2, 4))
    assert (free.requests, free.ttft_p50, free.latency_p95) == (2, 1, 3)
    assert (queued.requests, queued.ttft_p50, queued.latency_p50) == (4, 2.5, 4.5)
    assert free.replies_per_second == queued.replies_per_second == pytest.approx(2 / 3)
    assert free.tokens_per_second == queued.tokens_per_second == 20


def test_the_curve_is_stored_and_uses_the_submissions_own_sampling(model, stub, configure):
    configure(profile_latency_budget=60)
    report = profile(model)
    assert [each["concurrency"] for each in report["levels"]] == [1, 2]
    assert sum(each["requests"] for each in report["levels"]) == len(stub.bodies)
    assert (stub.most_running, report["latency_budget"], report["error"]) == (2, 60, None)
    assert report["best"] in report["levels"]
    assert all(0.02 <= each["ttft_p50"] <= each["latency_p95"] for each in report["levels"])
    assert {(body["n"], body["max_tokens"]) for body in stub.bodies} == {(2, 8)}
    assert Installation().ledger.reports.being_profiled() == {}


def test_prompts_fill_the_budget_and_share_no_more_than_the_template(model, stub):
    installation = Installation()
    opened = Responders(installation.ledger, installation.settings).open(
        installation.ledger.submissions.get(model)
    )

    async def load():
        async with EngineClient(60) as client:
            await measure_level(opened, client, 12, 1e-9)

    asyncio.run(load())
    prompts = [body["prompt"] for body in stub.bodies]
    # The test tokenizer has a token for each byte.
    start = 1 + len("system\n") + 6
    assert len({tuple(prompt[:start]) for prompt in prompts}) == 12
    assert sum(map(len, prompts)) / 12 > 180


def test_an_engine_that_fails_unloaded_gives_its_error_and_no_curve(model, stub):
    stub.status = 500
    with pytest.raises(PaddockError, match="500: CUDA out of memory"):
        profile(model)
    assert Installation().ledger.submissions.get(model).result_of("profile") is None


def test_an_engine_that_fails_under_load_ends_the_curve(model, stub):
    stub.answer = lambda _: ["Hello." if stub.most_running == 1 else 1 / 0]
    report = profile(model)
    assert (report["stopped_by"], report["best"]["concurrency"]) == ("failures", 1)
    assert "500" in report["levels"][-1]["failure"]


def test_a_live_request_makes_the_profile_drop_its_load_and_repeat_the_level(
    model, stub, pool, gateway
):
    stub.delay = 60
    running = pool.submit(profile, model)
    wait_for(lambda: stub.running, "the profile's load")
    stub.delay = 0.02
    assert gateway.client().post(f"/models/{model}/predict", json=HELLO).status_code == 200
    first = running.result(30)["levels"][0]
    assert stub.cancelled == 1
    assert (first["concurrency"], first["failed"]) == (1, 0)
    assert "interrupted the profile at concurrency 1" in log(model)


@pytest.mark.parametrize("traffic", ["through the gateway", "straight to the engine"])
def test_a_model_that_is_never_quiet_gets_an_error_and_no_curve(
    model, stub, pool, monkeypatch, traffic
):
    monkeypatch.setattr(profiling, "PATIENCE_SECONDS", 1.5)
    monkeypatch.setattr(profiling, "QUIET_SECONDS", 1.0)
    stub.running = int(traffic == "straight to the engine")
    running = pool.submit(profile, model)
    while not stub.running and not running.done():
        Installation().ledger.reports.interrupt_profile(model)
        time.sleep(0.05)
    with pytest.raises(PermanentError, match="never left the model quiet"):
        running.result(30)
    assert stub.bodies == []


def test_a_safety_run_goes_first_and_the_profile_keeps_its_levels(
    model, stub, pool, guard, configure
):
    installation, has_seen_load = configure(safety_sample=5), threading.Event()
    profile_run = CheckRun(model, "profile", "run")

    def answer(body):
        if installation.ledger.reports.progress(profile_run) and not has_seen_load.is_set():
            stub.delay = 60
            has_seen_load.set()
        return ["Hello."]

    stub.answer = answer
    running = pool.submit(profile, model)
    wait_for(lambda: has_seen_load.is_set() and stub.running, "the second level")
    (first,) = installation.ledger.reports.progress(profile_run)["levels"]
    stub.delay = 0.02
    scoring.measure(installation, CheckRun(model, "safety", "run"))
    assert running.result(30)["levels"][0] == first
    kinds = "".join("p" if body.get("stream") else "s" for body in stub.bodies)
    assert kinds.strip("p") == "sssss"
    assert kinds.endswith("p")
    assert stub.cancelled


def test_a_deactivation_ends_the_profile_quietly(model, stub, pool):
    stub.delay = 60
    running = pool.submit(profile, model)
    wait_for(lambda: stub.running, "the profile's load")
    Installation().ledger.submissions.deactivate(model, "its owner")
    assert running.result(30) is None
    assert "is inactive" in log(model)


def test_a_failed_run_keeps_the_earlier_curve(model):
    earlier, installation = profile(model), Installation()
    run, error = CheckRun(model, "profile", "second"), {"stage": "profile", "message": "Busy."}
    record_failure(installation.ledger, run, error, profiling.empty_report(installation, run))
    assert installation.ledger.submissions.get(model).result_of("profile") == {
        **earlier,
        "error": error,
    }
