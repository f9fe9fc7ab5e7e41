"""What the gateway adds to a call of a fast stub engine, beside what LiteLLM's proxy adds.

Each proxy is pinned to one core, and the stub and the clients share the others. Prompts have about
600 tokens, in SmolLM2's real tokenizer and chat template, and `best_of` is 8.
"""

import asyncio
import itertools
import json
import os
import random
import statistics
import sys
import tempfile
import time
from pathlib import Path

import aiohttp
import psutil
from huggingface_hub import snapshot_download

from benchmarks.peers import PEER_ENVIRONMENT, peer_programs
from paddock.checks.conversations import sample_conversation
from paddock.ledger import open_ledger
from paddock.processes.daemon import port_is_free
from paddock.prompts.conversation import MAX_MESSAGES
from paddock.responders.clients.protocol import completion_body
from paddock.responders.opening import Responders
from paddock.settings import load_settings
from tests.support import stub_engine
from tests.support.fixtures import put_deployed
from tests.support.servers import free_port, running, wait_for

CLIENTS, LOAD_SECONDS, CALLS = 200, 15, 2000
CHATS, TURNS, WORDS = 500, 4, 400
LITELLM = "litellm[proxy]==1.108.22"


def conversations(grows):
    """With `grows`, each is sent for four turns, as a chat is. Without, no message comes twice."""
    rng, turns = random.Random(0), [[] for _ in range(TURNS)]
    for _ in range(CHATS):
        for turn in range(TURNS):
            if not (grows and turn):
                plain = sample_conversation(rng, WORDS + 60)
                history = [
                    each.model_copy(update={"message": f"{each.message} {rng.getrandbits(16)}"})
                    for each in plain.chat_history
                ]
            said = history[: len(history) - (TURNS - 1 - turn)]
            turns[turn].append(plain.model_copy(update={"chat_history": said}))
    return [turns[turn][chat] for chat in range(CHATS) for turn in range(TURNS)]


async def call(session, route, number):
    url, bodies = route
    started = time.perf_counter()
    try:
        async with session.post(url, data=bodies[number % len(bodies)]) as response:
            await response.read()
            return time.perf_counter() - started if response.status == 200 else None
    except aiohttp.ClientError:
        return None


async def latency(session, route, calls=CALLS):
    """The median and the 99th percentile, in milliseconds."""
    times = [await call(session, route, n) for n in range(calls)][calls // 10 :]
    return 1000 * statistics.median(times), 1000 * statistics.quantiles(times, n=100)[-1]


async def rate(session, route):
    started, results, numbers = time.monotonic(), [], itertools.count()

    async def client():
        while time.monotonic() < started + LOAD_SECONDS:
            results.append(await call(session, route, next(numbers)))

    await asyncio.gather(*(client() for _ in range(CLIENTS)))
    errors = results.count(None)
    return (len(results) - errors) / (time.monotonic() - started), errors


async def beside(session, route, url, body):
    """The latency of `route` while four clients send `body` without pause."""

    async def flood():
        while True:
            await call(session, (url, [body]), 0)

    floods = [asyncio.create_task(flood()) for _ in range(4)]
    try:
        return await latency(session, route)
    finally:
        for each in floods:
            each.cancel()


async def measure(routes, token, name):
    headers = {"Authorization": f"Bearer {token}", "Content-Type": "application/json"}
    async with aiohttp.ClientSession(
        connector=aiohttp.TCPConnector(limit=0), headers=headers
    ) as session:
        print(f"{'':32} median ms   p99 ms  a second  errors")
        for label, route in routes.items():
            median, worst = await latency(session, route, 500 if "LiteLLM" in label else CALLS)
            answers, errors = await rate(session, route)
            print(f"{label:32} {median:9.2f} {worst:8.2f} {answers:9.0f} {errors:7}", flush=True)
        many = [{"role": "user", "content": "word " * 44}] * MAX_MESSAGES
        long = [{"role": "user", "content": "word " * 200_000}]
        floods = {
            "the most messages": json.dumps({"model": name, "messages": many}),
            "one long message": json.dumps({"model": name, "messages": long}),
            "too many messages": json.dumps({"model": name, "messages": [{}] * 250_000}),
            "no JSON": "[" + "1," * 480_000 + "x",
        }
        usual, chat_url = routes["predict, Paddock"], routes["streamed chat, Paddock"][0]
        _, quiet = await latency(session, usual)
        for label, body in floods.items():
            _, worst = await beside(session, usual, chat_url, body.encode())
            print(f"p99 beside 1 MiB of {label}: {worst:.1f} ms, {worst / quiet:.1f}x", flush=True)


def routes_to(model, paddock, litellm):
    talks, name = conversations(grows=True), model.submission.id
    prompts = [model.formatter.format(talk).ids for talk in talks]
    print(f"Prompts of {statistics.mean(map(len, prompts)):.0f} tokens on average")

    def chats(**more):
        for talk in talks:
            messages = [
                {"role": "assistant" if talk.is_bot(each) else "user", "content": each.message}
                for each in talk.chat_history
            ]
            system = {"role": "system", "content": f"{talk.memory}\n{talk.prompt}"}
            yield {"model": name, "messages": [system, *messages], **more}

    engine, predict = f"{model.target.url}/v1", f"{paddock}/models/{name}/predict"
    direct = [completion_body(model.target, ids, model.sampling()) for ids in prompts]
    routes = {
        "predict, direct": (f"{engine}/completions", direct),
        "predict, Paddock": (predict, [talk.model_dump() for talk in talks]),
        "predict, Paddock, all new text": (predict, [t.model_dump() for t in conversations(False)]),
        "chat with n=8, LiteLLM": (f"{litellm}/v1/chat/completions", chats(n=8)),
        "streamed chat, direct": (f"{engine}/chat/completions", chats(stream=True)),
        "streamed chat, Paddock": (f"{paddock}/v1/chat/completions", chats(stream=True)),
        "streamed chat, LiteLLM": (f"{litellm}/v1/chat/completions", chats(stream=True)),
    }
    return {k: (url, [json.dumps(b).encode() for b in sent]) for k, (url, sent) in routes.items()}


def main():
    tokenizer = snapshot_download("HuggingFaceTB/SmolLM2-135M-Instruct", allow_patterns="*.json")
    peers, ports = peer_programs(LITELLM), [free_port() for _ in range(3)]
    engine, paddock, litellm = (f"http://127.0.0.1:{port}" for port in ports)
    first, *others = sorted(os.sched_getaffinity(0))
    os.sched_setaffinity(0, others or [first])
    with tempfile.TemporaryDirectory() as home:
        os.environ.update(PEER_ENVIRONMENT, PADDOCK_HOME=home, PADDOCK_GATEWAY_PORT=str(ports[1]))
        settings, log, config = load_settings(), Path(home, "log"), Path(home, "litellm.yaml")
        ledger = open_ledger(settings)
        name = put_deployed(ledger, Path(tokenizer), engine)
        model = Responders(ledger, settings).open(ledger.submissions.get(name))
        upstream = {"model": f"hosted_vllm/{name}", "api_base": f"{engine}/v1"}
        token = ledger.tokens.create("bench", "app")
        listed = {"model_list": [{"model_name": name, "litellm_params": upstream}]}
        config.write_text(json.dumps(listed | {"general_settings": {"master_key": token}}))
        proxy = [peers / "litellm", "--config", config, "--host", "127.0.0.1", "--port", ports[2]]
        pinned = {"preexec_fn": lambda: os.sched_setaffinity(0, [first])}
        with (
            running([sys.executable, stub_engine.__file__, ports[0]], log),
            running([sys.executable, "-m", "paddock", "gateway"], log, **pinned) as gateway,
            running(proxy, log, **pinned),
        ):
            wait_for(lambda: not any(map(port_is_free, ports)), "the servers", 180)
            asyncio.run(measure(routes_to(model, paddock, litellm), token, name))
            print(f"Paddock's memory: {psutil.Process(gateway.pid).memory_info().rss / 1e6:.0f} MB")


if __name__ == "__main__":
    main()
