"""Carry out a plan: make the artifact in a destination, unless it is there already."""

import contextlib
import logging
import time
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from pydantic import BaseModel, ConfigDict

from paddock.errors import InputError, PaddockError
from paddock.settings import Settings
from paddock.store.journal import Journal, writing
from paddock.store.location import Location
from paddock.store.manifest import Manifest
from paddock.store.progress import ByteMeter, human_bytes
from paddock.store.stream import FileJob, copy_job, stream
from paddock.weights.convert.engine_command import EngineCommand
from paddock.weights.key import artifact_keys
from paddock.weights.plan import WeightsPlan, needs_loading

log = logging.getLogger(__name__)


class Prepared(BaseModel):
    model_config = ConfigDict(frozen=True, protected_namespaces=())

    uri: str
    key: str
    quantization_mode: str
    cache_hit: bool
    bytes: int
    """The artifact's size, however much of it this run wrote."""
    bytes_read: int
    bytes_written: int
    seconds: float
    model_architecture: str
    model_num_parameters: int
    warnings: tuple[str, ...] = ()


class _Work(NamedTuple):
    jobs: list[FileJob]
    quantization_mode: str
    bytes_read: int | None = None
    """Set where the jobs read from scratch space and not from the source."""
    resumes: bool = True
    """False where another run may make other bytes, so that two runs' files must not mix."""


def prepare(
    plan: WeightsPlan,
    dest: Location,
    *,
    settings: Settings,
    installation: str | None = None,
    progress: Callable[[int, int], None] | None = None,
    step: EngineCommand | Path | None = None,
) -> Prepared:
    """`progress` gets the bytes done and their total. Its exception stops the work.

    `step` makes a custom engine's own format, or is the folder in which it has done so.
    """
    started = time.monotonic()
    meter = ByteMeter(progress, plan.estimated_bytes)
    read = written = 0
    plan = replace(plan, key=artifact_keys(plan.checkpoint, plan.recipe).choose(dest))
    with writing(dest, plan.key, installation, meter.advance) as found:
        if isinstance(found, Manifest):
            manifest, cache_hit = found, True
        else:
            journal, cache_hit = found, False
            with _work(plan, step, settings, meter) as work:
                read, written = _write(work, dest, journal, meter)
            manifest = _manifest(plan, installation, work.quantization_mode, journal)
            # The caller's last chance to stop this before the artifact counts as complete.
            meter.advance()
            journal.complete(manifest)
    seconds = time.monotonic() - started
    log.info(
        "%s %s (%s, %s) at %s in %.1fs",
        "Found" if cache_hit else "Prepared",
        plan.source,
        manifest.quantization_mode,
        human_bytes(manifest.bytes),
        dest.uri,
        seconds,
    )
    return Prepared(
        uri=dest.uri,
        key=plan.key,
        quantization_mode=manifest.quantization_mode,
        cache_hit=cache_hit,
        bytes=manifest.bytes,
        bytes_read=read,
        bytes_written=written,
        seconds=round(seconds, 3),
        model_architecture=plan.checkpoint.architecture,
        model_num_parameters=plan.checkpoint.num_parameters,
        warnings=plan.warnings,
    )


@contextlib.contextmanager
def _work(
    plan: WeightsPlan, step: EngineCommand | Path | None, settings: Settings, meter: ByteMeter
) -> Iterator[_Work]:
    if settings.mirror_org:
        from paddock.weights.mirror import find_mirrored

        if mirrored := find_mirrored(plan, settings):
            repo, manifest = mirrored
            log.info("Copying %s, which was made from this commit with this recipe", repo.label)
            jobs = [copy_job(repo, file) for file in manifest.listing()]
            yield _Work(jobs, manifest.quantization_mode, resumes=not plan.recipe.calibration)
            return

    # Each way imports its own libraries, which a cache hit and the other ways can do without.
    from paddock.weights.quantize import outputs

    if plan.recipe.weight_format != "safetensors":
        from paddock.weights.convert import engine_format

        with engine_format.convert(plan, step, settings, meter) as jobs:
            yield _Work(jobs, plan.quantization_mode, meter.done, resumes=False)
        return
    checkpoint = plan.checkpoint
    if needs_loading(checkpoint) or plan.recipe.quantizer == "llmcompressor":
        from paddock.weights.convert import whole_model

        with whole_model.convert(plan, settings, meter) as (jobs, mode):
            jobs = outputs.with_companions(jobs, checkpoint.companions)
            yield _Work(jobs, mode, meter.done, resumes=not plan.recipe.calibration)
        return
    if plan.recipe.quantizer:
        jobs = outputs.quantized(checkpoint.weights, checkpoint.config, plan.recipe)
    else:
        jobs = outputs.unquantized(checkpoint)
    yield _Work(outputs.with_companions(jobs, checkpoint.companions), plan.quantization_mode)


def _write(work: _Work, dest: Location, journal: Journal, meter: ByteMeter) -> tuple[int, int]:
    """Return the bytes read and written."""
    if not work.resumes:
        journal.finished.clear()
    dest.require_room(sum(job.size for job in work.jobs if job.name not in journal.finished))
    journal.begin([(job.name, job.size) for job in work.jobs])
    jobs = [job for job in work.jobs if job.name not in journal.finished]
    if kept := len(work.jobs) - len(jobs):
        log.info("Resuming: %d of %d files are finished already", kept, len(work.jobs))
    to_read = sum(job.source_size for job in jobs)
    meter.start("Preparing", to_read, sum(job.source_size for job in work.jobs) - to_read)
    try:
        stream(jobs, dest, meter.advance, journal.record)
    except InputError:
        # This source will never get further, so there is nothing to resume.
        with contextlib.suppress(PaddockError):
            journal.discard()
        raise
    return work.bytes_read or to_read, sum(job.size for job in jobs)


def _manifest(plan: WeightsPlan, installation: str | None, mode: str, journal: Journal) -> Manifest:
    return Manifest(
        key=plan.key,
        installation=installation,
        source=plan.source,
        commit=plan.commit,
        subfolder=plan.subfolder,
        base_model=plan.base_model,
        base_commit=plan.base_commit,
        recipe=plan.recipe,
        quantization_mode=mode,
        architecture=plan.checkpoint.architecture,
        num_parameters=plan.checkpoint.num_parameters,
        files=dict(sorted(journal.finished.items())),
    )
