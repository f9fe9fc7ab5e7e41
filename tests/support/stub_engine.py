"""A stand-in for an engine, for tests that need speed or a fault that a real one lacks.

As a program: `python stub_engine.py PORT [MODEL_DIR [NAME]]`. The key `stub` of the
model's generation_config.json sets its fields.
"""

import asyncio
import contextlib
import json
import random
import re
import sys
import threading
import time
from dataclasses import dataclass, field
from pathlib import Path

from aiohttp import web


def refusal(status, message):
    return web.json_response({"error": {"message": message}}, status=status)


@dataclass
class StubEngine:
    replies: list = field(default_factory=lambda: [" Hello there.", " Good day to you."])
    logprobs: list = field(default_factory=lambda: [-1.0])
    delay: float = 0
    status: int = 200
    resets: int = 0
    # A stream ends after its first piece.
    breaks_off: bool = False
    # Replies end at the request's stop words, as a real engine's do.
    obeys_stops: bool = False
    finish_reason: str = "stop"
    routes: tuple = ("completions", "chat/completions")
    # A function of the request's body, in place of `replies`.
    answer: object = None
    remembers: bool = True
    bodies: list = field(default_factory=list)
    keys: set = field(default_factory=set)
    running: int = 0
    most_running: int = 0
    cancelled: int = 0
    url: str = ""
    # The folder of each adapter, by its name. A request for one is answered with that name.
    adapters: dict = field(default_factory=dict)
    # With it, a request for any model but this one and the adapters is a 404.
    name: str | None = None
    # The status, headers and message with which each of the next requests is refused.
    refusals: list = field(default_factory=list)
    # Its metrics have a count of tokens, which never rises.
    counts_tokens: bool = False
    # The share of prompts that it answers with `right`, always the same ones.
    accuracy: float | None = None
    # With it, a stream sends each word by itself, this many seconds after the one before.
    word_seconds: float = 0

    def app(self):
        app = web.Application(client_max_size=2**24)
        app.router.add_get("/health", self._health)
        app.router.add_get("/metrics", self._metrics)
        app.router.add_get("/v1/models", self._models)
        app.router.add_post("/v1/load_lora_adapter", self._load_adapter)
        app.router.add_post("/v1/unload_lora_adapter", self._unload_adapter)
        app.router.add_post("/v1/{route:.*}", self._complete)
        return app

    async def _health(self, request):
        return web.Response()

    async def _metrics(self, request):
        text = f'vllm:num_requests_running{{engine="0"}} {self.running}.0\n'
        return web.Response(text=text + "vllm:generation_tokens_total 5\n" * self.counts_tokens)

    async def _models(self, request):
        cards = [{"id": k, "root": v, "parent": "base"} for k, v in self.adapters.items()]
        return web.json_response({"data": [{"id": self.name, "parent": None}, *cards]})

    async def _load_adapter(self, request):
        body = await request.json()
        name, folder = body["lora_name"], body["lora_path"]
        if name == self.name or name in self.adapters:
            return refusal(400, f"The adapter {name} has already been loaded.")
        if not await asyncio.to_thread(Path(folder, "adapter_model.safetensors").exists):
            return refusal(404, f"No adapter found for {folder}.")
        self.adapters[name] = folder
        return web.Response()

    async def _unload_adapter(self, request):
        found = self.adapters.pop((await request.json())["lora_name"], None)
        return web.Response() if found else refusal(404, "There is no such adapter.")

    async def _complete(self, request):
        body = await request.json()
        if request.match_info["route"] not in self.routes:
            raise web.HTTPNotFound
        if self.name and body.get("model") not in (self.name, *self.adapters):
            return refusal(404, f"The model `{body.get('model')}` does not exist.")
        if self.remembers:
            self.bodies.append(body)
            self.keys.add(request.headers.get("Authorization"))
        if self.refusals:
            status, headers, message = self.refusals.pop(0)
            return web.json_response(
                {"error": {"message": message}}, status=status, headers=headers
            )
        if self.resets:
            self.resets -= 1
            request.transport.abort()
            return web.Response()
        self.running += 1
        self.most_running = max(self.most_running, self.running)
        try:
            await asyncio.sleep(self.delay)
        except asyncio.CancelledError:
            self.cancelled += 1
            raise
        finally:
            self.running -= 1
        if self.status != 200:
            error = {"error": {"message": "CUDA out of memory", "type": "InternalServerError"}}
            return web.json_response(error, status=self.status)
        replies = self.answer(body) if self.answer else self.replies
        if self.accuracy is not None and "prompt" in body:
            is_right = random.Random(str(body["prompt"])).random() < self.accuracy
            replies = [" It is right." if is_right else " It is wrong."]
        if body.get("model") in self.adapters:
            replies = [f" I am {body['model']}."]
        texts = [replies[index % len(replies)] for index in range(body.get("n", 1))]
        for word in body.get("stop", []) if self.obeys_stops else []:
            texts = [text.partition(word)[0] for text in texts]
        usage = {"completion_tokens": sum(len(text.split()) for text in texts)}
        if body.get("stream"):
            return await self._stream(request, texts, usage, "messages" in body)
        choices = [self._choice(body, index, text) for index, text in enumerate(texts)]
        return web.json_response({"choices": choices, "usage": usage})

    def _choice(self, body, index, text):
        if "messages" in body:
            return {"index": index, "message": {"content": text}, "finish_reason": "stop"}
        choice = {"index": index, "text": text, "finish_reason": self.finish_reason}
        if body.get("logprobs") is not None:
            choice["logprobs"] = {"token_logprobs": [self.logprobs[index % len(self.logprobs)]]}
        return choice

    async def _stream(self, request, texts, usage, is_chat):
        response = web.StreamResponse(headers={"Content-Type": "text/event-stream"})
        await response.prepare(request)
        events = []
        for index, text in enumerate(texts):
            pieces = re.findall(r"\s*\S+", text) if self.word_seconds else (text[:3], text[3:])
            events += [{"choices": [{"index": index, "text": piece}]} for piece in pieces]
            last = {"index": index, "text": "", "finish_reason": self.finish_reason}
            events.append({"choices": [last]})
        for choice in (event["choices"][0] for event in events if is_chat):
            choice["delta"] = {"content": choice.pop("text")}
        for event in [*map(json.dumps, [*events, {"choices": [], "usage": usage}]), "[DONE]"]:
            await response.write(f"data: {event}\n\n".encode())
            if self.word_seconds:
                await asyncio.sleep(self.word_seconds)
            if self.breaks_off:
                break
        return response


@contextlib.contextmanager
def stub_engine(**fields):
    stub, loop = StubEngine(**fields), asyncio.new_event_loop()
    runner = web.AppRunner(stub.app(), handler_cancellation=True, shutdown_timeout=0.1)
    loop.run_until_complete(runner.setup())
    loop.run_until_complete(web.TCPSite(runner, "127.0.0.1", 0, backlog=1024).start())
    stub.url = f"http://127.0.0.1:{runner.addresses[0][1]}"
    thread = threading.Thread(target=loop.run_forever, daemon=True)
    thread.start()
    try:
        yield stub
    finally:
        asyncio.run_coroutine_threadsafe(runner.cleanup(), loop).result()
        loop.call_soon_threadsafe(loop.stop)
        thread.join()
        loop.close()


if __name__ == "__main__":
    path = Path(sys.argv[2], "generation_config.json") if len(sys.argv) > 2 else None
    options = json.loads(path.read_text()).get("stub", {}) if path else {}
    if last_words := options.pop("dies_saying", None):
        sys.exit(last_words)
    if options.pop("hangs", False):
        threading.Event().wait()
    time.sleep(options.pop("starts_in", 0))
    if options.pop("names_its_port", False):
        options["replies"] = [f" I am at {sys.argv[1]}."]
    if len(sys.argv) > 3:
        options["name"] = sys.argv[3]
    app = StubEngine(remembers=False, **options).app()
    port = int(sys.argv[1])
    web.run_app(app, host="127.0.0.1", port=port, backlog=1024, print=None, shutdown_timeout=0)
