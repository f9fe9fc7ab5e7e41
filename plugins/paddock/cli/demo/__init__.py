"""`paddock demo`: the whole story, on a stack that shares nothing with real models."""

import os
import shutil
import signal
import socket
import subprocess
import sys
import time
from typing import Annotated

import typer

from paddock.cli.output import JsonFlag, err, print_json
from paddock.processes.daemon import port_is_free
from paddock.settings import load_settings


def _port(preferred: int) -> str:
    """The real stack may be running, so the demo steps aside."""
    if port_is_free(preferred):
        return str(preferred)
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return str(probe.getsockname()[1])


def demo(
    exit_: Annotated[bool, typer.Option("--exit", help="Stop the stack at the end.")] = False,
    as_json: JsonFlag = False,
) -> None:
    """Take a real model through its whole life, on a stack of its own."""
    from paddock.cli.demo import story
    from paddock.cli.stack.commands import print_access
    from paddock.cli.stack.control import Stack

    real = load_settings()
    for name in [name for name in os.environ if name.upper().startswith("PADDOCK_")]:
        del os.environ[name]
    os.environ.update(story.SETTINGS, PADDOCK_HOME=str(home := real.home / "demo"))
    # In a process of its own, since this one would keep the old ledger open.
    subprocess.run([sys.executable, "-m", "paddock", "down"], check=True, stdout=subprocess.DEVNULL)
    shutil.rmtree(home)
    os.environ["PADDOCK_AIRFLOW_PORT"] = _port(real.airflow_port)
    os.environ["PADDOCK_GATEWAY_PORT"] = _port(real.gateway_port)
    stack = Stack(settings := load_settings())
    for ending in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(ending, signal.default_int_handler)
    try:
        started = time.monotonic()
        story.chapter("Starting Airflow and the gateway on 127.0.0.1")
        access = stack.up()
        summary = story.tell(access)
        story.chapter(f"Done in {time.monotonic() - started:.0f} s")
        if as_json:
            print_json(summary)
        elif sys.stdin.isatty() and sys.stdout.isatty() and not exit_:
            print_access(settings, access)
            err.print(f"To use this stack from another terminal: export PADDOCK_HOME={home}")
            err.print("Ctrl-C stops it.")
            try:
                signal.pause()
            except KeyboardInterrupt:
                err.print()
    finally:
        signal.signal(signal.SIGINT, signal.SIG_IGN)
        stack.down()
        err.print("The demo's stack is stopped.")
