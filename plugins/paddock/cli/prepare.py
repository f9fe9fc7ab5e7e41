"""`paddock prepare`."""

import contextlib
import json
import logging
import signal
import sys
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from paddock.cli.output import JsonFlag, err, out, print_json
from paddock.errors import InputError, PaddockError, PermanentError

if TYPE_CHECKING:
    from paddock.settings import Settings
    from paddock.weights.convert.engine_command import EngineCommand

# Kubernetes keeps this much of a pod's termination message.
_RESULT_BYTES = 4096


def prepare(
    source: Annotated[str, typer.Argument(help="A Hub repo (org/name or its URL), or a folder.")],
    dest: Annotated[str, typer.Argument(help="A new or empty folder, or s3://bucket/prefix.")],
    quantization_mode: Annotated[
        str,
        typer.Option(
            help="fp8, fp8_block or none; for llamacpp q8_0, q4_k_m or none. "
            "auto is the first of them, unless the model is quantized already."
        ),
    ] = "auto",
    engine: Annotated[
        str | None, typer.Option(help="The engine that will serve it, which sets the format.")
    ] = None,
    revision: Annotated[
        str | None, typer.Option(help="A branch, tag or commit.", show_default="main")
    ] = None,
    as_json: JsonFlag = False,
    installation: Annotated[str | None, typer.Option(hidden=True)] = None,
    expect_key: Annotated[str | None, typer.Option(hidden=True)] = None,
    weight_format: Annotated[str | None, typer.Option(hidden=True)] = None,
    made: Annotated[Path | None, typer.Option(hidden=True)] = None,
    result_file: Annotated[Path | None, typer.Option(hidden=True)] = None,
) -> None:
    """Check, quantize and store a model's weights."""
    started = time.monotonic()
    # Ending by an exception lets open uploads be aborted when a pod is deleted.
    signal.signal(signal.SIGTERM, lambda number, frame: sys.exit(128 + number))
    with _failure_reported(result_file):
        from paddock.settings import load_settings
        from paddock.weights.plan import make_plan
        from paddock.weights.prepare import prepare as carry_out
        from paddock.weights.source.find import parse_argument
        from paddock.weights.store.location import open_location

        settings = load_settings()
        location = open_location(dest)
        model, url_revision = parse_argument(source)
        if isinstance(model, Path) and revision not in (None, "main"):
            raise InputError(f"{model} is a folder, which has no revisions.", "Drop --revision.")
        mode, step = quantization_mode.strip().lower().replace("-", "_"), None
        # A pod is told the format, because it lacks the file that declares the engines.
        if weight_format is None:
            weight_format, step = _format(engine or settings.default_engine, mode, settings)
        plan = make_plan(
            model,
            revision=revision or url_revision or "main",
            mode=mode,
            weight_format=weight_format,
            settings=settings,
        )
        if expect_key:
            plan.require_key(expect_key)
        with _progress_bar(plan.source) as progress:
            prepared = carry_out(
                plan,
                location,
                settings=settings,
                installation=installation,
                progress=progress,
                step=made or step,
            )
    result = {**prepared.model_dump(), "seconds": round(time.monotonic() - started, 3)}
    if result_file:
        result_file.write_text(json.dumps(result))
    if as_json:
        print_json(result)
    else:
        out.print(prepared.uri)


def _format(name: str, mode: str, settings: "Settings") -> "tuple[str, EngineCommand | None]":
    from paddock.engines.registry import get_engine

    engine = get_engine(name, settings)
    if mode not in engine.quantization_modes:
        raise InputError(
            f"{mode!r} is not a quantization mode of the engine {name}.",
            f"Choose one of: {', '.join(engine.quantization_modes)}.",
        )
    return engine.weight_format, engine.prepare_spec().step


@contextlib.contextmanager
def _failure_reported(result_file: Path | None) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        if result_file:
            # The error on its way up matters more than a failure to write it down.
            with contextlib.suppress(OSError):
                result_file.write_text(_error_document(error))
        raise


def _error_document(error: Exception) -> str:
    known = error if isinstance(error, PaddockError) else PaddockError(repr(error))
    limit = _RESULT_BYTES
    while True:
        fields = {
            "message": known.message[:limit],
            "hint": known.hint and known.hint[:limit],
            "permanent": isinstance(error, PermanentError),
        }
        if len(document := json.dumps({"error": fields})) < _RESULT_BYTES:
            return document
        limit = limit * 3 // 4


@contextlib.contextmanager
def _progress_bar(name: str) -> Iterator[Callable[[int, int], None] | None]:
    if not err.is_terminal:
        yield None
        return
    from rich import progress

    logging.getLogger("paddock.weights.progress").setLevel(logging.WARNING)
    with progress.Progress(
        progress.TextColumn("{task.description}", markup=False),
        progress.BarColumn(),
        progress.DownloadColumn(),
        progress.TransferSpeedColumn(),
        progress.TimeRemainingColumn(),
        console=err,
        transient=True,
    ) as bar:
        task = bar.add_task(name, total=None)
        yield lambda done, total: bar.update(task, completed=done, total=total)
