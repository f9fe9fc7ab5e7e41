"""What the gateway adds to a prediction, against calling a fast stub engine directly.

The gateway is pinned to one core, and the stub and the clients share the others. Prompts are
formatted with SmolLM2's real tokenizer and chat template, and `best_of` is 8.
"""

import asyncio
import os
import random
import statistics
import sys
import tempfile
import time
import timeit
from pathlib import Path

import aiohttp
import psutil
from huggingface_hub import snapshot_download

from paddock.checks.conversations import sample_conversation
from paddock.ledger import open_ledger
from paddock.processes.daemon import port_is_free
from paddock.responders.clients.protocol import completion_body
from paddock.responders.opening import Responders
from paddock.settings import load_settings
from tests.support import stub_engine
from tests.support.fixtures import put_deployed
from tests.support.servers import free_port, running, wait_for

CLIENTS, LOAD_SECONDS = 200, 60
# Each conversation is sent once in 2,000 requests, and each of its messages is unique.
CONVERSATIONS, LENGTHS = 2000, (160, 400)


def conversations(length):
    rng, result = random.Random(0), []
    for _ in range(CONVERSATIONS):
        plain = sample_conversation(rng, length)
        history = [
            turn.model_copy(update={"message": f"{turn.message} {rng.getrandbits(16)}"})
            for turn in plain.chat_history
        ]
        result.append(plain.model_copy(update={"chat_history": history}))
    return result


async def call(session, route, number):
    url, bodies = route
    started = time.perf_counter()
    try:
        async with session.post(url, json=bodies[number % len(bodies)]) as response:
            await response.read()
            return time.perf_counter() - started if response.status == 200 else None
    except aiohttp.ClientError:
        return None


async def load(session, route, seconds, watch=lambda: None):
    """Answers a second, errors, and what `watch` gives in each second."""
    deadline, results, watched = time.monotonic() + seconds, [], []

    async def client():
        while time.monotonic() < deadline:
            results.append(await call(session, route, len(results)))

    clients = asyncio.gather(*(client() for _ in range(CLIENTS)))
    while time.monotonic() < deadline:
        watched.append(watch())
        await asyncio.sleep(1)
    await clients
    errors = results.count(None)
    return (len(results) - errors) / seconds, errors, watched


async def compare(direct, through, token, process):
    connector, headers = aiohttp.TCPConnector(limit=0), {"Authorization": f"Bearer {token}"}
    async with aiohttp.ClientSession(connector=connector, headers=headers) as session:
        pairs = [[await call(session, r, n) for r in (direct, through)] for n in range(1200)][200:]
        alone, proxied = (1000 * statistics.median(times) for times in zip(*pairs, strict=True))
        print(f"median: direct {alone:.2f} ms, through the gateway {proxied:.2f} ms")
        print(f"  added: {proxied - alone:.2f} ms (target: at most 5)")
        ceiling, _, _ = await load(session, direct, 5)
        rate, errors, memory = await load(
            session, through, LOAD_SECONDS, lambda: process.memory_info().rss / 1e6
        )
    print(f"{CLIENTS} clients: direct {ceiling:.0f} a second, through the gateway {rate:.0f}")
    print(f"  {rate / ceiling:.2f}x (target: 300 a second), {errors} errors in {LOAD_SECONDS:g} s")
    print(
        f"  memory: {memory[len(memory) // 6]:.0f} MB after a sixth, {memory[-1]:.0f} MB at the end"
    )


def truncation(formatter):
    def cost(tokens):
        long = sample_conversation(random.Random(0), tokens)
        return min(timeit.repeat(lambda: formatter.format(long), number=5, repeat=5)) / 5

    short, long = cost(4000), cost(40_000)
    print(f"truncating to 1,024 tokens: from 4,000 {short * 1e3:.1f} ms, from 40,000 ", end="")
    print(f"{long * 1e3:.1f} ms: {long / short:.1f}x (target: at most 10)")


def routes(model, port, talks):
    """The URL and the bodies of the direct way, and of the way through the gateway."""
    prompts = [model.formatter.format(talk).ids for talk in talks]
    print(f"\nPrompts of {statistics.mean(map(len, prompts)):.0f} tokens on average")
    bodies = [completion_body(model.target, ids, model.sampling()) for ids in prompts]
    url = f"http://127.0.0.1:{port}/models/{model.submission.id}/predict"
    return (f"{model.target.url}/v1/completions", bodies), (url, [t.model_dump() for t in talks])


def main():
    tokenizer = snapshot_download("HuggingFaceTB/SmolLM2-135M-Instruct", allow_patterns="*.json")
    engine_port, port = free_port(), free_port()
    first, *others = sorted(os.sched_getaffinity(0))
    os.sched_setaffinity(0, others or [first])
    with tempfile.TemporaryDirectory() as home:
        os.environ.update(PADDOCK_HOME=home, PADDOCK_GATEWAY_PORT=str(port))
        settings = load_settings()
        ledger, log = open_ledger(settings), Path(home, "log")
        name = put_deployed(ledger, Path(tokenizer), f"http://127.0.0.1:{engine_port}")
        model = Responders(ledger, settings).open(ledger.submissions.get(name))
        pinned = {"preexec_fn": lambda: os.sched_setaffinity(0, [first])}
        with (
            running([sys.executable, stub_engine.__file__, engine_port], log),
            running([sys.executable, "-m", "paddock", "gateway"], log, **pinned) as gateway,
        ):
            wait_for(lambda: not any(map(port_is_free, (port, engine_port))), "the servers")
            token = ledger.tokens.create("bench", "app")
            for length in LENGTHS:
                both = routes(model, port, conversations(length))
                asyncio.run(compare(*both, token, psutil.Process(gateway.pid)))
        truncation(model.formatter)


if __name__ == "__main__":
    main()
