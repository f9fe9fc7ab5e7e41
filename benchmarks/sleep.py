"""What sleeping saves in a simulated week, and what a wake and a thousand sleepers cost."""

import os
import statistics
import sys
import tempfile
import time
from collections import deque
from pathlib import Path

import httpx
import numpy as np
from huggingface_hub import snapshot_download

from paddock.processes.daemon import port_is_free
from paddock.serving.plan import Load, Policy, make_plan
from tests.support.fixtures import Pipeline, put_deployed, reconciling
from tests.support.servers import free_port, running, wait_for
from tests.support.stack import HELLO
from tests.support.stub_engine import stub_engine

MODELS, WEEK, STEP, WAKE_SECONDS, REQUEST_SECONDS = 30, 7 * 86400, 5, 60, 10
POLICY = Policy(idle_seconds=900, wake_timeout_seconds=600, requests_per_replica=16)


def arrivals(rng):
    """Of one model, on average: three sessions on each working day, of 20 requests 30 s apart."""
    starts = [
        86400 * day + rng.uniform(9, 18) * 3600 for day in range(5) for _ in range(rng.poisson(3))
    ]
    sessions = (start + rng.exponential(30, rng.geometric(1 / 20)).cumsum() for start in starts)
    return sorted(moment for session in sessions for moment in session)


def least_seconds(times):
    """Awake from each request until the idle time after its end, with wakes that take no time."""
    return np.minimum(np.diff([*times, WEEK]), REQUEST_SECONDS + POLICY.idle_seconds).sum()


def replay_week(ceiling):
    """The GPU seconds that were used, the least that the idle time allows, and the longest wait."""
    rng, used, longest = np.random.default_rng(0), 0, 0
    loads = [Load(str(n), wake_seconds=WAKE_SECONDS) for n in range(MODELS)]
    coming = {load.name: deque(arrivals(rng)) for load in loads}
    least = sum(map(least_seconds, coming.values()))
    for now in range(0, WEEK, STEP):
        for load in loads:
            if load.phase == "waking" and now - load.phase_at >= WAKE_SECONDS:
                load.phase, load.phase_at = "awake", now
            queue = coming[load.name]
            while load.phase == "awake" and queue and queue[0] <= now:
                longest, load.used_at = max(longest, now - queue.popleft()), now + REQUEST_SECONDS
            load.requests = int(load.used_at > now or bool(queue and queue[0] <= now))
        plan = make_plan(loads, [], ceiling, POLICY, now)
        for load in loads:
            load.waiting_since = (load.waiting_since or now) if load.name in plan.waiting else None
            if (replicas := plan.replicas.get(load.name)) is not None:
                load.replicas = load.held_replicas = replicas
                load.phase, load.phase_at = "waking" if replicas else "asleep", now
        used += STEP * sum(load.replicas for load in loads)
    assert not any(coming.values())
    return used, least, longest


def seconds_of(work):
    started = time.perf_counter()
    work()
    return time.perf_counter() - started


def wake_overhead(pipeline, client, log):
    """The median seconds until SmolLM2's first reply: from a bare start, and from its sleep."""
    repo = "HuggingFaceTB/SmolLM2-135M-Instruct"
    (pipeline.models / repo).parent.mkdir(parents=True)
    (pipeline.models / repo).symlink_to(
        snapshot_download(repo, allow_patterns=["*.json", "*.txt", "model.safetensors"])
    )
    run = pipeline.serve(pipeline.register(repo, generation_params={"max_output_tokens": 1}))
    pipeline.ledger.runs.mark_deployed(run)
    model, port, own, woken = pipeline.get(run), free_port(), [], []
    command = [
        sys.executable,
        "-m",
        "paddock.model_server",
        model.artifact["uri"],
        f"--port={port}",
        "--name=bare",
    ]
    for _ in range(3):
        client.post(f"/models/{model.id}/sleep").raise_for_status()
        started = time.perf_counter()
        with running(command, log):
            wait_for(lambda: not port_is_free(port), "the engine", 120, 0.02)
            body = {"prompt": "Hello! " * 15, "max_tokens": 1}
            client.post(f"http://127.0.0.1:{port}/v1/completions", json=body).raise_for_status()
            own.append(time.perf_counter() - started)
        woken.append(
            seconds_of(
                lambda: client.post(f"/models/{model.id}/predict", json=HELLO).raise_for_status()
            )
        )
    return statistics.median(own), statistics.median(woken)


def sleepers_cost(pipeline, client, stub):
    """A request's relative time without and with 1,000 sleepers, and a pass of the reconciler."""
    ledger, folder = pipeline.ledger, pipeline.models / "tokenizer"

    def request_time():
        name = put_deployed(ledger, folder, stub.url)
        ledger.submissions.update(name, min_replicas=1)
        time.sleep(2)

        def ask(url, body):
            return seconds_of(lambda: client.post(url, json=body).raise_for_status())

        # In turn with a call of the stub itself, which takes out the machine's drift.
        return statistics.median(
            ask(f"/models/{name}/predict", HELLO) / ask(f"{stub.url}/v1/completions", {})
            for _ in range(2000)
        )

    before = request_time()
    for number in range(1000):
        put_deployed(ledger, folder, stub.url, f"acme/sleeper-{number}")
    ledger.replicas.all_have_stopped()
    after = request_time()
    for each in ledger.replicas.running():
        ledger.submissions.update(each.holders[0], min_replicas=0)
    ledger.replicas.all_have_stopped()
    with reconciling(pipeline.installation) as reconciler:
        return before, after, statistics.median(seconds_of(reconciler.reconcile) for _ in range(9))


def main():
    used, least, longest = replay_week(None)
    print(
        f"A week: {used / MODELS / WEEK:.1%} of always on, {used / least:.2f}x the least, "
        f"{longest:.0f} s of waiting at most"
    )
    misses = [
        used > 0.15 * MODELS * WEEK,
        used > 1.25 * least,
        longest > POLICY.wake_timeout_seconds,
    ]
    used, _, longest = replay_week(8)
    print(f"On 8 GPUs: {used / MODELS / WEEK:.1%} of always on, {longest:.0f} s of waiting at most")
    with tempfile.TemporaryDirectory() as home, stub_engine(remembers=False) as stub:
        port, log = free_port(), Path(home, "log")
        os.environ.update(
            PADDOCK_HOME=home, PADDOCK_MODELS_DIR=f"{home}/models", PADDOCK_GATEWAY_PORT=str(port)
        )
        pipeline, paddock = Pipeline(Path(home, "models")), [sys.executable, "-m", "paddock"]
        headers = {"Authorization": f"Bearer {pipeline.ledger.tokens.create('bench', 'admin')}"}
        client = httpx.Client(
            base_url=f"http://127.0.0.1:{port}", headers=headers, timeout=300, trust_env=False
        )
        with running([*paddock, "gateway"], log):
            try:
                with running([*paddock, "reconciler"], log):
                    own, woken = wake_overhead(pipeline, client, log)
            finally:
                pipeline.installation.platform.stop_all()
            print(
                f"To the first reply: {own:.1f} s from a bare start, and {woken:.1f} s from sleep"
            )
            before, after, one_pass = sleepers_cost(pipeline, client, stub)
    print(f"With 1,000 sleepers a request takes {after / before:.2f}x, and a pass {one_pass:.3f} s")
    sys.exit(any([*misses, woken - own > 2, after > 1.05 * before, one_pass > 1]))


if __name__ == "__main__":
    main()
