"""The server's life: claim the port, load the model, serve until SIGTERM."""

import gc
import logging
import os
import signal
import socket
import time
from pathlib import Path
from typing import TYPE_CHECKING

from paddock.errors import InputError, PermanentError
from paddock.processes.daemon import share_cores

if TYPE_CHECKING:
    from fastapi import FastAPI

log = logging.getLogger(__name__)

# Longer than clients keep idle connections, so that none is closed just as it is reused.
KEEP_ALIVE_SECONDS = 120


def serve(
    model_dir: Path,
    *,
    name: str,
    port: int,
    host: str,
    max_model_len: int | None = None,
    enable_lora: bool = False,
) -> None:
    """Serve until SIGTERM or SIGINT, and then until the running requests have finished."""
    started = time.monotonic()
    if not (model_dir / "config.json").is_file():
        raise InputError(f"{model_dir} is not a model folder: it has no config.json.")
    if max_model_len is not None and max_model_len < 2:
        raise InputError(f"--max-model-len must be at least 2, not {max_model_len}.")
    _show_logs()
    _configure_libraries()
    with _bind(host, port) as listener:
        # These import torch, which reads its settings once.
        from paddock.model_server.api import create_app
        from paddock.model_server.model import load_model
        from paddock.model_server.scheduler import Scheduler

        try:
            model = load_model(model_dir, max_model_len)
            model.warm_up()
        except InputError:
            raise
        except Exception as error:
            log.exception("The model did not load")
            raise PermanentError(
                f"Could not load the model in {model_dir}: {type(error).__name__}: {error}"
            ) from error
        # What is loaded now lives as long as the process, so the collector need not walk it.
        gc.freeze()
        gc.enable()
        with Scheduler(model.runner, model.cache_tokens) as scheduler:
            seconds = time.monotonic() - started
            log.info("Serving %s at http://%s:%d after %.1fs", name, host, port, seconds)
            _listen(create_app(name, model, scheduler, enable_lora), listener)


def _show_logs() -> None:
    logging.basicConfig(format="%(asctime)s %(levelname)s %(message)s")
    logging.getLogger("paddock").setLevel(logging.INFO)


def _configure_libraries() -> None:
    os.environ.update(HF_HUB_OFFLINE="1", HF_HUB_DISABLE_PROGRESS_BARS="1")
    share_cores()
    # Importing torch and transformers makes millions of objects and almost no garbage.
    gc.disable()


def _bind(host: str, port: int) -> socket.socket:
    """Find a taken port before the long load. Callers are refused until the socket listens."""
    listener = socket.socket(socket.AF_INET6 if ":" in host else socket.AF_INET)
    listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    try:
        listener.bind((host, port))
    except (OSError, OverflowError) as error:
        listener.close()
        raise InputError(
            f"Cannot listen on {host}:{port}: {error}.", hint="Choose another --port or --host."
        ) from error
    return listener


def _listen(app: "FastAPI", listener: socket.socket) -> None:
    import uvicorn

    server = uvicorn.Server(
        uvicorn.Config(
            app,
            log_config=None,
            access_log=False,
            lifespan="off",
            ws="none",
            timeout_keep_alive=KEEP_ALIVE_SECONDS,
        )
    )
    # After draining, uvicorn raises the signal again for the handler that it found. The default
    # one would turn an orderly stop into a death by signal.
    for stop in (signal.SIGTERM, signal.SIGINT):
        signal.signal(stop, server.handle_exit)
    server.run(sockets=[listener])
