"""The HTTP routes. They hand the model's work to the scheduler's thread, and only wait."""

import asyncio
import json
import time
from collections.abc import AsyncIterator

from fastapi import FastAPI, Request, Response
from fastapi.responses import JSONResponse, PlainTextResponse, StreamingResponse

from paddock.model_server import answers
from paddock.model_server.generation import Delta, Generation
from paddock.model_server.lora import Adapters
from paddock.model_server.model import LoadedModel
from paddock.model_server.protocol import AdapterRequest, ApiError, parse_request
from paddock.model_server.scheduler import Scheduler

Inbox = asyncio.Queue[list[Delta] | Exception]


def create_app(
    name: str, model: LoadedModel, scheduler: Scheduler, enable_lora: bool = False
) -> FastAPI:
    app = FastAPI(openapi_url=None)
    created, adapters = int(time.time()), model.runner.adapters
    if enable_lora:
        adapters.switch_on()
        _add_adapter_routes(app, name, adapters)

    @app.exception_handler(ApiError)
    async def refuse(_: Request, error: ApiError) -> Response:
        # JSONResponse cannot encode half a surrogate pair, which a message may quote.
        return Response(json.dumps(error.body()), error.status, media_type="application/json")

    @app.get("/health")
    async def health() -> Response:
        return Response(status_code=200 if scheduler.alive else 503)

    @app.get("/v1/models")
    async def models() -> Response:
        card = {
            "id": name,
            "object": "model",
            "created": created,
            "owned_by": "paddock",
            "max_model_len": model.context,
        }
        others = [
            card | {"id": each, "root": lora.folder, "parent": name}
            for each, lora in adapters.loaded.items()
        ]
        return JSONResponse({"object": "list", "data": [card, *others]})

    @app.get("/metrics")
    async def metrics() -> Response:
        return PlainTextResponse(_metrics(name, scheduler), media_type="text/plain; version=0.0.4")

    @app.post("/v1/completions")
    async def completions(caller: Request) -> Response:
        loop, inbox = asyncio.get_running_loop(), Inbox()

        def emit(news: list[Delta] | Exception) -> None:
            if not loop.is_closed():
                loop.call_soon_threadsafe(inbox.put_nowait, news)

        def accept(body: bytes) -> Generation:
            request = parse_request(body, model.defaults)
            lora = adapters.loaded.get(request.model or name)
            if request.model and request.model != name and not lora:
                raise ApiError(404, f"The model `{request.model}` does not exist.", "model")
            return Generation(request, model, emit, lora)

        # Tokenizing a long text takes a while too.
        generation = await asyncio.to_thread(accept, await caller.body())
        deltas = _generate(generation, scheduler, inbox, caller)
        if generation.request.stream:
            events = answers.events(name, generation, deltas)
            return StreamingResponse(events, media_type="text/event-stream")
        return JSONResponse(await answers.whole(name, generation, deltas))

    return app


def _add_adapter_routes(app: FastAPI, name: str, adapters: Adapters) -> None:
    @app.post("/v1/load_lora_adapter")
    async def load(wanted: AdapterRequest) -> Response:
        if wanted.lora_name in (name, *adapters.loaded):
            raise ApiError(400, f"The name `{wanted.lora_name}` is taken.", "lora_name")
        adapters.loaded[wanted.lora_name] = await asyncio.to_thread(adapters.read, wanted.lora_path)
        return Response()

    @app.post("/v1/unload_lora_adapter")
    async def unload(wanted: AdapterRequest) -> Response:
        if adapters.loaded.pop(wanted.lora_name, None) is None:
            raise ApiError(404, f"The adapter `{wanted.lora_name}` is not loaded.", "lora_name")
        return Response()


async def _generate(
    generation: Generation, scheduler: Scheduler, inbox: Inbox, caller: Request
) -> AsyncIterator[Delta]:
    async def cancel_on_disconnect() -> None:
        while (await caller.receive())["type"] != "http.disconnect":
            pass
        generation.cancelled = True
        inbox.put_nowait(ConnectionError("the caller has gone"))

    watcher = asyncio.create_task(cancel_on_disconnect())
    scheduler.submit(generation)
    try:
        unfinished = generation.request.n
        while unfinished:
            news = await inbox.get()
            if isinstance(news, Exception):
                raise ApiError(500, f"Generation failed: {type(news).__name__}: {news}")
            for delta in news:
                unfinished -= delta.finish_reason is not None
                yield delta
    finally:
        generation.cancelled = True
        watcher.cancel()


def _metrics(name: str, scheduler: Scheduler) -> str:
    # vLLM counts each of a request's `n` replies as a request.
    running = sum(len(generation.unfinished) for generation in list(scheduler.running))
    waiting = sum(len(generation.unfinished) for generation in list(scheduler.waiting))
    label = name.replace("\\", r"\\").replace('"', r"\"").replace("\n", r"\n")
    return "".join(
        f"# HELP vllm:{metric} {meaning}\n"
        f"# TYPE vllm:{metric} {kind}\n"
        f'vllm:{metric}{{engine="0",model_name="{label}"}} {value:.1f}\n'
        for metric, kind, meaning, value in (
            ("num_requests_running", "gauge", "Replies being generated.", running),
            ("num_requests_waiting", "gauge", "Replies waiting for room.", waiting),
            ("prompt_tokens_total", "counter", "Prompt tokens read.", scheduler.prompt_tokens),
            ("generation_tokens_total", "counter", "Tokens generated.", scheduler.generated_tokens),
        )
    )
