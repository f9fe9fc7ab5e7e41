"""`paddock prepare`."""

import contextlib
import functools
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
from paddock.cli.result_file import RESULT_BYTES, failure_reported
from paddock.errors import InputError

if TYPE_CHECKING:
    from paddock.settings import Settings
    from paddock.weights.plan import WeightsPlan

SourceArgument = Annotated[
    str, typer.Argument(help="A Hub repo (org/name or its URL), or a folder.")
]
ModeOption = Annotated[
    str,
    typer.Option(
        help="fp8, fp8_block, w4a16 or none; for llamacpp q8_0, q4_k_m or none. "
        "auto is the first of them, unless the model is quantized already."
    ),
]
EngineOption = Annotated[
    str | None, typer.Option(help="The engine that will serve it, which sets the format.")
]
RevisionOption = Annotated[
    str | None, typer.Option(help="A branch, tag or commit.", show_default="main")
]
SubfolderOption = Annotated[
    str | None, typer.Option(help="The folder of the source that holds the checkpoint.")
]
BaseModelOption = Annotated[
    str | None, typer.Option(help="For an adapter: the base to use in place of the one it names.")
]


def prepare(
    source: SourceArgument,
    dest: Annotated[str, typer.Argument(help="A new or empty folder, or s3://bucket/prefix.")],
    quantization_mode: ModeOption = "auto",
    engine: EngineOption = None,
    revision: RevisionOption = None,
    subfolder: SubfolderOption = None,
    base_model: BaseModelOption = None,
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
    with failure_reported(result_file):
        from paddock.settings import load_settings
        from paddock.store.location import open_location
        from paddock.weights.prepare import prepare as carry_out

        settings = load_settings()
        location = open_location(dest)
        plan, engine = plan_typed(
            source,
            revision,
            subfolder,
            base_model,
            quantization_mode,
            engine,
            settings,
            weight_format,
        )
        for warning in plan.warnings:
            err.print(f"Warning: {warning}", style="yellow")
        step = None
        if engine:
            from paddock.engines.registry import get_engine

            step = get_engine(engine, settings).prepare_spec().step
        if expect_key:
            plan.require_key(expect_key)
        if installation:
            # This is a prepare pod, whose log Airflow reads.
            from paddock.store.progress import log_as_json

            log_as_json()
        with progress_bar(plan.source) as progress:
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
        fits = len(json.dumps(result)) < RESULT_BYTES
        result_file.write_text(json.dumps(result if fits else {**result, "warnings": []}))
    if as_json:
        print_json(result)
    else:
        out.print(prepared.uri)


def plan_typed(
    source: str,
    revision: str | None,
    subfolder: str | None,
    base_model: str | None,
    mode: str,
    engine: str | None,
    settings: "Settings",
    weight_format: str | None = None,
) -> "tuple[WeightsPlan, str | None]":
    """The plan and its engine. A pod is told only the format: it lacks the file of engines."""
    from paddock.submission.request import NO_ADAPTER, clean_subfolder
    from paddock.weights.plan import OnlyGgufError, make_plan
    from paddock.weights.source.find import parse_argument

    model, url_revision, url_subfolder = parse_argument(source)
    if isinstance(model, Path) and revision not in (None, "main"):
        raise InputError(f"{model} is a folder, which has no revisions.", "Drop --revision.")
    try:
        subfolder = clean_subfolder(subfolder or url_subfolder or "")
    except ValueError as error:
        raise InputError(f"--subfolder {error}.") from None
    base: str | Path | None = base_model or None
    if base_model and base_model != NO_ADAPTER:
        base, base_revision, base_folder = parse_argument(base_model)
        if base_folder:
            raise InputError("--base-model must be a whole repo, not a folder of one.")
        base = f"{base}@{base_revision}" if base_revision else base
    mode = mode.strip().lower().replace("-", "_")
    plan = functools.partial(
        make_plan,
        model,
        revision=revision or url_revision or "main",
        subfolder=subfolder,
        base_model=base,
        mode=mode,
        settings=settings,
    )
    if weight_format:
        return plan(weight_format=weight_format), None
    try:
        name = engine or settings.default_engine
        return plan(weight_format=_format(name, mode, settings)), name
    except OnlyGgufError:
        if engine:
            raise
        return plan(weight_format="gguf"), "llamacpp"


def _format(name: str, mode: str, settings: "Settings") -> str:
    from paddock.engines.registry import get_engine

    engine = get_engine(name, settings)
    if mode not in engine.quantization_modes:
        raise InputError(
            f"{mode!r} is not a quantization mode of the engine {name}.",
            f"Choose one of: {', '.join(engine.quantization_modes)}.",
        )
    return engine.weight_format


@contextlib.contextmanager
def progress_bar(name: str) -> Iterator[Callable[[int, int], None] | None]:
    if not err.is_terminal:
        yield None
        return
    from rich import progress

    logging.getLogger("paddock.store.progress").setLevel(logging.WARNING)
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
