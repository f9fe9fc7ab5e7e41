"""What the gateway adds to a call of a fast stub engine, beside what LiteLLM's proxy adds.

Each proxy is pinned to one core, and the stub and the clients share the others. Prompts have about
600 tokens, in SmolLM2's real tokenizer and chat template. It exits with 1 if a target is missed.
"""

import asyncio
import io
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
from tokenizers import Tokenizer

from benchmarks.peers import PEER_ENVIRONMENT, peer_programs
from benchmarks.prepare_stopwatch import ratio
from paddock.checks.conversations import sample_conversation
from paddock.ledger import open_ledger
from paddock.processes.daemon import port_is_free
from paddock.prompts.conversation import MAX_MESSAGES
from paddock.settings import load_settings
from tests.support import stub_engine
from tests.support.fixtures import put_deployed
from tests.support.servers import free_port, running, wait_for

CLIENTS, LOAD_SECONDS, CALLS = 200, 15, 2000
CHATS, TURNS, WORDS = 500, 4, 400
STREAMS, STREAM_WORDS, WORD_SECONDS = 256, 200, 0.025
LONG_TOKENS = 8000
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


async def first_piece(session, route, number):
    url, bodies = route
    started = time.perf_counter()
    async with session.post(url, data=bodies[number % len(bodies)]) as response:
        await response.content.readuntil(b"He")
        seconds = time.perf_counter() - started
        await response.read()
    return seconds


async def streamed_tokens(session, route, proxy):
    """For each second of the proxy's CPU time, with all streams open at once."""

    async def stream(body):
        async with session.post(route[0], data=body) as response:
            answer = await response.read()
        assert answer.count(b"word") == STREAM_WORDS, answer[-500:]

    await stream(route[1][-1])
    before = sum(proxy.cpu_times()[:2])
    await asyncio.gather(*map(stream, route[1][:STREAMS]))
    return STREAMS * STREAM_WORDS / (sum(proxy.cpu_times()[:2]) - before)


async def short_calls(session, routes):
    print(f"{'':32} median ms   p99 ms  a second  errors")
    medians, rates = {}, {}
    for label, route in routes.items():
        medians[label], worst = await latency(session, route, 500 if "LiteLLM" in label else CALLS)
        rates[label], errors = await rate(session, route)
        print(f"{label:32} {medians[label]:9.2f} {worst:8.2f} {rates[label]:9.0f} {errors:7}")
    return [
        ratio("ms added to a chat", medians["chat, Paddock"] - medians["chat, direct"], high=2.5),
        ratio("times LiteLLM's rate", rates["chat, Paddock"] / rates["chat, LiteLLM"], low=12),
    ]


async def streams(session, short, long, proxies):
    first, tokens = {}, {}
    for name, route in short.items():
        first[name] = statistics.median([await first_piece(session, route, n) for n in range(500)])
    for name, proxy in proxies.items():
        tokens[name] = await streamed_tokens(session, long[name], psutil.Process(proxy.pid))
        added = 1000 * (first[name] - first["direct"])
        print(f"{name}: {tokens[name]:,.0f} tokens a second, {added:.1f} ms added to the first")
    return [ratio("times LiteLLM's tokens", tokens["Paddock"] / tokens["LiteLLM"], low=5)]


async def long_prompts(session, urls, name, tokenizer):
    """No two are alike, so none is tokenized from memory."""
    rng, texts, seconds = random.Random(1), [], []
    for _ in range(200):
        talks = (sample_conversation(rng, WORDS).chat_history for _ in range(40))
        text = " ".join(each.message for talk in talks for each in talk)
        texts.append(text[: tokenizer.encode(text).offsets[LONG_TOKENS][0]])
        started = time.perf_counter()
        tokenizer.encode_batch_fast(texts[-1:])
        seconds.append(time.perf_counter() - started)
    bodies = encoded({"model": name, "messages": [{"role": "user", "content": t}]} for t in texts)
    direct, _ = await latency(session, (urls["direct"], bodies), len(bodies))
    through, _ = await latency(session, (urls["Paddock"], bodies), len(bodies))
    alone = 1000 * statistics.median(seconds)
    print(f"{LONG_TOKENS:,} tokens: {through - direct:.1f} ms added, {alone:.1f} ms to tokenize")
    return [ratio("times what tokenizing takes", (through - direct) / alone, high=1.5)]


async def floods(session, usual, chat_url, name):
    many = [{"role": "user", "content": "word " * 44}] * MAX_MESSAGES
    long = [{"role": "user", "content": "word " * 200_000}]
    bodies = {
        "the most messages": json.dumps({"model": name, "messages": many}),
        "one long message": json.dumps({"model": name, "messages": long}),
        "too many messages": json.dumps({"model": name, "messages": [{}] * 250_000}),
        "no JSON": "[" + "1," * 480_000 + "x",
    }
    _, quiet = await latency(session, usual)
    for label, body in bodies.items():
        _, worst = await beside(session, usual, chat_url, body.encode())
        print(f"p99 beside 1 MiB of {label}: {worst:.1f} ms, {worst / quiet:.1f}x")
    return []


async def imports(session, paddock, battle):
    """The longest that a battle takes, while 100,000 votes and then 64 MiB of them are imported."""
    rng, met = random.Random(0), []
    for count in (100_000, 2**26 // len("model-10,model-11,right\n") - 1):
        pairs = (rng.sample(range(10, 60), 2) for _ in range(count))
        rows = (f"model-{a},model-{b},{rng.choice(('left', 'right', 'tie'))}\n" for a, b in pairs)
        file = f"left,right,winner\n{''.join(rows)}".encode()
        upload = f"{paddock}/admin/battles/import", [io.BytesIO(file)]
        await call(session, battle, 0)
        task = asyncio.create_task(call(session, upload, 0))
        seconds = []
        while not task.done():
            seconds.append(await call(session, battle, 0))
            await asyncio.sleep(0.02)
        print(f"{count:,} votes take {task.result():.1f} s")
        met.append(ratio("seconds of the slowest battle meanwhile", max(seconds), high=0.5))
    return met


def encoded(bodies):
    return [json.dumps(each).encode() for each in bodies]


def chats(talks, name, **more):
    for talk in talks:
        messages = [
            {"role": "assistant" if talk.is_bot(each) else "user", "content": each.message}
            for each in talk.chat_history
        ]
        system = {"role": "system", "content": f"{talk.memory}\n{talk.prompt}"}
        yield {"model": name, "messages": [system, *messages], **more}


async def measure(parts, roots, token, names, proxies, tokenizer):
    talks, (quick, paced) = conversations(grows=True), names
    urls = {label: f"{root}/v1/chat/completions" for label, root in roots.items()}

    def routes(name, **more):
        return {label: (url, encoded(chats(talks, name, **more))) for label, url in urls.items()}

    predict = f"{roots['Paddock']}/models/{quick}/predict", encoded(t.model_dump() for t in talks)
    calls = {f"chat, {label}": route for label, route in routes(quick).items()}
    all_new = encoded(chats(conversations(grows=False), quick))
    calls |= {"chat, all new text": (urls["Paddock"], all_new), "predict": predict}
    battle = f"{roots['Paddock']}/battles", predict[1]
    headers = {"Authorization": f"Bearer {token}", "Content-Type": "application/json"}
    connector, timeout = aiohttp.TCPConnector(limit=0), aiohttp.ClientTimeout()
    async with aiohttp.ClientSession(connector=connector, headers=headers, timeout=timeout) as web:
        all_parts = {
            "calls": lambda: short_calls(web, calls),
            "streams": lambda: streams(
                web, routes(quick, stream=True), routes(paced, stream=True), proxies
            ),
            "long": lambda: long_prompts(web, urls, quick, tokenizer),
            "floods": lambda: floods(web, predict, urls["Paddock"], quick),
            "imports": lambda: imports(web, roots["Paddock"], battle),
        }
        return [met for part in parts or all_parts for met in await all_parts[part]()]


def main(*parts):
    folder = snapshot_download("HuggingFaceTB/SmolLM2-135M-Instruct", allow_patterns="*.json")
    tokenizer = Tokenizer.from_file(f"{folder}/tokenizer.json")
    peers, ports = peer_programs(LITELLM), [free_port() for _ in range(4)]
    quick, paced, paddock, litellm = (f"http://127.0.0.1:{port}" for port in ports)
    first, *others = sorted(os.sched_getaffinity(0))
    os.sched_setaffinity(0, others or [first])
    with tempfile.TemporaryDirectory() as home:
        os.environ.update(PEER_ENVIRONMENT, PADDOCK_HOME=home, PADDOCK_GATEWAY_PORT=str(ports[2]))
        os.environ.update(PADDOCK_RATE_LIMIT="100000", PADDOCK_SAFETY_CHECK="false")
        log, config = Path(home, "log"), Path(home, "litellm.yaml")
        reply = "".join(f" word{number}" for number in range(STREAM_WORDS))
        stub = {"replies": [reply], "word_seconds": WORD_SECONDS}
        Path(home, "generation_config.json").write_text(json.dumps({"stub": stub}))
        ledger, room = open_ledger(load_settings()), {"max_input_tokens": 2 * LONG_TOKENS}
        engines = {
            put_deployed(ledger, Path(folder), url, generation_params=room): url
            for url in (quick, quick, paced)
        }
        listed = [
            {
                "model_name": name,
                "litellm_params": {"model": f"hosted_vllm/{name}", "api_base": f"{url}/v1"},
            }
            for name, url in engines.items()
        ]
        token = ledger.tokens.create("bench", "admin")
        general = {"master_key": token}
        config.write_text(json.dumps({"model_list": listed, "general_settings": general}))
        command = [peers / "litellm", "--config", config, "--host", "127.0.0.1", "--port", ports[3]]
        pinned = {"preexec_fn": lambda: os.sched_setaffinity(0, [first])}
        with (
            running([sys.executable, stub_engine.__file__, ports[0]], log),
            running([sys.executable, stub_engine.__file__, ports[1], home], log),
            running([sys.executable, "-m", "paddock", "gateway"], log, **pinned) as gateway,
            running(command, log, **pinned) as proxy,
        ):
            wait_for(lambda: not any(map(port_is_free, ports)), "the servers", 180)
            roots = {"direct": quick, "Paddock": paddock, "LiteLLM": litellm}
            proxies, names = {"Paddock": gateway, "LiteLLM": proxy}, list(engines)[1:]
            met = asyncio.run(measure(parts, roots, token, names, proxies, tokenizer))
            print(f"Paddock's memory: {psutil.Process(gateway.pid).memory_info().rss / 1e6:.0f} MB")
    sys.exit(0 if all(met) else 1)


if __name__ == "__main__":
    sys.stdout.reconfigure(line_buffering=True)
    main(*sys.argv[1:])
