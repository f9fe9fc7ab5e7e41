"""`paddock fetch`, and the `paddock cache` commands that pods run."""

import logging
import os
import signal
import time
from collections.abc import Callable
from pathlib import Path
from typing import Annotated

import typer

from paddock.cli.output import JsonFlag, out, print_json
from paddock.cli.result_file import failure_reported

cache_app = typer.Typer(help="Keep the model cache.", no_args_is_help=True)

_Uri = Annotated[str, typer.Argument(help="The artifact: s3://bucket/prefix, or a folder.")]
_Root = Annotated[Path, typer.Argument(help="The cache's folder.")]
_ResultFile = Annotated[Path | None, typer.Option(hidden=True)]
_Capacity = Annotated[
    int | None, typer.Option(min=1, help="The most bytes that the cache may hold.")
]
_TOUCH_SECONDS = 60
_STEP_SECONDS, _REPEAT_SECONDS = 0.5, 300


def fetch(
    uri: _Uri,
    dest: Annotated[Path, typer.Argument(help="The folder to fill. A cut-off fetch resumes.")],
    as_json: JsonFlag = False,
    result_file: _ResultFile = None,
) -> None:
    """Copy a stored artifact to a folder, and check every file."""
    started = time.monotonic()
    _end_on_signals(lambda number: 128 + number)
    with failure_reported(result_file):
        from paddock.store import fetch as fetching
        from paddock.store.folder import FolderLocation
        from paddock.store.location import open_location

        folder = FolderLocation(dest).path
        artifact = fetching.find_artifact(open_location(uri))
        read = fetching.fetch(artifact, folder)
    if as_json:
        print_json(
            {
                "uri": artifact.location.uri,
                "path": str(folder),
                "key": artifact.manifest.key,
                "bytes": artifact.manifest.bytes,
                "bytes_read": read,
                "seconds": round(time.monotonic() - started, 3),
            }
        )
    else:
        out.print(str(folder))


@cache_app.command()
def hold(
    uri: _Uri,
    root: _Root,
    ready_file: Annotated[Path, typer.Option(help="Made once the files are there.")],
    capacity: _Capacity = None,
    result_file: _ResultFile = None,
) -> None:
    """Fetch an artifact into the cache, and keep it from eviction until SIGTERM."""
    _end_on_signals(lambda number: 0)
    with failure_reported(result_file):
        from paddock.store.cache import held
        from paddock.store.folder import explained
        from paddock.store.location import open_location

        with explained("write", ready_file):
            ready_file.parent.mkdir(parents=True, exist_ok=True)
            # A container that restarts finds the one that it made before.
            ready_file.unlink(missing_ok=True)
        with held(root, uri, open_location(uri), capacity=capacity) as entry:

            def leave(number: int) -> int:
                entry.touch()
                return 0

            _end_on_signals(leave)
            with explained("write", ready_file):
                ready_file.touch()
            while True:
                time.sleep(_TOUCH_SECONDS)
                entry.touch()


@cache_app.command()
def adapters(
    listing: Annotated[Path, typer.Argument(help="A folder with a file for each adapter.")],
    folder: Annotated[Path, typer.Argument(help="Where the server reads them.")],
    endpoint: Annotated[str, typer.Option(help="The server's address.")],
    ready_file: Annotated[Path, typer.Option(help="Made once the server has them all.")],
    root: Annotated[Path | None, typer.Option(help="The cache's folder.")] = None,
    capacity: _Capacity = None,
    result_file: _ResultFile = None,
) -> None:
    """Fetch the listed adapters and keep them loaded, until SIGTERM. Print how they fare."""
    _end_on_signals(lambda number: 0)
    with failure_reported(result_file):
        from paddock.platforms.adapter_loader import AdapterLoader
        from paddock.platforms.adapters import AdapterClient

        # The platform looks for the states among the log's last lines.
        logging.getLogger("paddock").setLevel(logging.WARNING)
        loader = AdapterLoader(listing, folder, AdapterClient(endpoint), ready_file, root, capacity)
        printed, printed_at = None, 0.0
        while True:
            is_due = time.monotonic() - printed_at > _REPEAT_SECONDS
            if (states := loader.step()) and (states != printed or is_due):
                print(states.model_dump_json(exclude_defaults=True), flush=True)
                printed, printed_at = states, time.monotonic()
            time.sleep(_STEP_SECONDS)


@cache_app.command()
def evict(uri: _Uri, root: _Root, result_file: _ResultFile = None) -> None:
    """Remove an artifact from the cache."""
    _end_on_signals(lambda number: 128 + number)
    with failure_reported(result_file):
        from paddock.store import cache

        cache.evict(root, uri)


@cache_app.command()
def sign(
    stores: Annotated[list[str], typer.Argument(help="Each s3://bucket/prefix that pods read.")],
    token: Annotated[str, typer.Option(envvar="STORE_SIGNER_TOKEN", help="What callers show.")],
    host: Annotated[str, typer.Option(help="Where to listen.")] = "127.0.0.1",
    port: Annotated[int, typer.Option(help="Its port.")] = 8000,
) -> None:
    """Give models' pods signed links to read the store with, until SIGTERM."""
    from paddock.store.signer import Signer

    _end_on_signals(lambda number: 0)
    Signer((host, port), stores, token).serve_forever()


def _end_on_signals(status: Callable[[int], int]) -> None:
    """A container's first process gets no signal that it has no handler for.

    These commands may be killed at any point, so they wait for no thread and no socket.
    """
    for each in (signal.SIGTERM, signal.SIGINT):
        signal.signal(each, lambda number, frame: os._exit(status(number)))
