"""Prometheus metrics of one copy of the gateway."""

import os
import time

from prometheus_client import (
    CollectorRegistry,
    Counter,
    Gauge,
    Histogram,
    ProcessCollector,
    generate_latest,
)
from prometheus_client.multiprocess import MultiProcessCollector
from starlette.types import ASGIApp, Message, Receive, Scope, Send

# Where the workers of one gateway keep their counts, so that any of them can report all.
WORKERS_FOLDER = "PROMETHEUS_MULTIPROC_DIR"
_BUCKETS = (0.005, 0.025, 0.1, 0.25, 0.5, 1, 2, 4, 8, 16, 32, 64, 128)


class Metrics:
    def __init__(self) -> None:
        self.registry = registry = CollectorRegistry()
        ProcessCollector(registry=registry)
        self.requests = Counter(
            "paddock_requests", "Requests answered.", ["route", "status"], registry=registry
        )
        self.seconds = Histogram(
            "paddock_request_seconds",
            "Time until the answer began.",
            ["route"],
            buckets=_BUCKETS,
            registry=registry,
        )
        self.engine_calls = Counter(
            "paddock_engine_calls", "Calls to engines.", ["model", "outcome"], registry=registry
        )
        self.engine_seconds = Histogram(
            "paddock_model_seconds",
            "Time until a model's answer was whole.",
            ["model"],
            buckets=_BUCKETS,
            registry=registry,
        )
        self.tokens = Counter(
            "paddock_tokens",
            "Tokens in prompts and in replies.",
            ["model", "caller", "direction"],
            registry=registry,
        )
        self.open_calls = Gauge(
            "paddock_open_engine_calls",
            "Calls under way.",
            registry=registry,
            multiprocess_mode="livesum",
        )

    def text(self) -> bytes:
        if WORKERS_FOLDER not in os.environ:
            return generate_latest(self.registry)
        registry = CollectorRegistry()
        MultiProcessCollector(registry)  # type: ignore[no-untyped-call]
        return generate_latest(registry)


class MetricsMiddleware:
    def __init__(self, app: ASGIApp, metrics: Metrics) -> None:
        self._app, self._metrics = app, metrics

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        start = time.perf_counter()

        async def observe(message: Message) -> None:
            if message["type"] == "http.response.start":
                # The route's pattern and not the path, so that callers cannot add series.
                route = getattr(scope.get("route"), "path", "other")
                self._metrics.requests.labels(route, message["status"]).inc()
                self._metrics.seconds.labels(route).observe(time.perf_counter() - start)
            await send(message)

        await self._app(scope, receive, observe)
