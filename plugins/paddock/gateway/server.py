"""Run the gateway, in one process or in several that share a port."""

import gc
import os
import sys
import tempfile

import uvicorn
from fastapi import FastAPI

from paddock.gateway.app import create_app
from paddock.gateway.traffic.metrics import WORKERS_FOLDER
from paddock.settings import Settings, load_settings


def tuned_app() -> FastAPI:
    app = create_app(load_settings())
    # With hundreds of requests open, the collector would keep walking objects that are all alive.
    gc.freeze()
    gc.set_threshold(50_000)
    # While a thread is at work, the event loop waits this long after each system call.
    sys.setswitchinterval(0.0002)
    return app


def run(settings: Settings, host: str, workers: int) -> None:
    # Each prompt is encoded alone, so handing it to a pool of threads only costs time.
    os.environ.setdefault("TOKENIZERS_PARALLELISM", "false")
    with tempfile.TemporaryDirectory(prefix="paddock-metrics-") as folder:
        if workers > 1:
            os.environ[WORKERS_FOLDER] = folder
        uvicorn.run(
            f"{__name__}:tuned_app",
            factory=True,
            workers=workers,
            host=host,
            port=settings.gateway_port,
            access_log=False,
            # Longer than clients and load balancers keep an idle connection, so they close first.
            timeout_keep_alive=75,
            timeout_graceful_shutdown=int(settings.request_timeout),
            timeout_worker_healthcheck=30,
        )
