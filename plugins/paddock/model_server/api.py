"""The HTTP routes. They hand the model's work to the scheduler's thread, and only wait."""

import asyncio
import json
import time
from collections.abc import AsyncIterator

from fastapi import FastAPI, Request, Response
from fastapi.responses import JSONResponse, PlainTextResponse, StreamingResponse

from paddock.model_server import answers
from paddock.model_server.generation import Delta, Generation
from paddock.model_server.model import LoadedModel
from paddock.model_server.protocol import ApiError, parse_request
from paddock.model_server.scheduler import Scheduler

Inbox = asyncio.Queue[list[Delta] | Exception]


def create_app(name: str, model: LoadedModel, scheduler: Scheduler) -> FastAPI:
    app = FastAPI(openapi_url=None)
    created = int(time.time())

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
        return JSONResponse({"object": "list", "data": [card]})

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
            if request.model and request.model != name:
                raise ApiError(404, f"The model `{request.model}` does not exist.", "model")
            return Generation(request, model, emit)

        # Tokenizing a long text takes a while too.
        generation = await asyncio.to_thread(accept, await caller.body())
        deltas = _generate(generation, scheduler, inbox, caller)
        if generation.request.stream:
            events = answers.events(name, generation, deltas)
            return StreamingResponse(events, media_type="text/event-stream")
        return JSONResponse(await answers.whole(name, generation, deltas))

    return app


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
