"""Weights in an engine's own format, which a program makes from a plain copy in scratch space."""

import contextlib
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from paddock.settings import Settings
from paddock.store.folder import FolderLocation
from paddock.store.manifest import Recipe
from paddock.store.progress import ByteMeter
from paddock.store.scratch import scratch_folder
from paddock.store.stream import FileJob, copy_job, stream
from paddock.weights.convert import llamacpp, whole_model
from paddock.weights.convert.engine_command import EngineCommand, made_jobs
from paddock.weights.plan import WeightsPlan, needs_loading
from paddock.weights.quantize import outputs
from paddock.weights.source import contents

_PLAIN = Recipe(weight_format="safetensors", quantization_mode="none")


@contextlib.contextmanager
def convert(
    plan: WeightsPlan, step: EngineCommand | Path | None, settings: Settings, meter: ByteMeter
) -> Iterator[list[FileJob]]:
    """Give the jobs that store the result. Without a step, the format is GGUF."""
    if isinstance(step, Path):
        yield made_jobs(step)
        return
    if gguf := plan.checkpoint.gguf:
        job = replace(copy_job(plan.checkpoint.weights.repo, gguf.file), name=llamacpp.MODEL_FILE)
        yield outputs.with_companions([job], plan.checkpoint.companions)
        return
    if step:
        step.program()
    else:
        llamacpp.require_programs(plan.quantization_mode, settings)
    with scratch_folder(settings) as scratch:
        model, made = scratch / "model", scratch / "made"
        made.mkdir()
        if step is None or step.needs_model:
            _fetch(plan, model, settings, meter)
        meter.start("Converting", plan.estimated_bytes)
        if step:
            step.run(plan, model, made, meter.advance)
            yield made_jobs(made)
            return
        llamacpp.convert(model, made, plan.source, plan.quantization_mode, settings, meter.advance)
        # The licence and the tokenizer stay with the weights. The config describes other files.
        companions = dict(plan.checkpoint.companions)
        del companions[contents.CONFIG]
        yield outputs.with_companions(made_jobs(made), companions)


def _fetch(plan: WeightsPlan, folder: Path, settings: Settings, meter: ByteMeter) -> None:
    """What the mode `none` would store: checked safetensors, any adapter merged, and no code."""
    checkpoint = plan.checkpoint
    size = sum(file.size for file in checkpoint.weights.files)
    # Beside the result, a converter may need a 16-bit file of its own.
    FolderLocation(folder.parent).require_room(size + max(size, plan.estimated_bytes))
    with contextlib.ExitStack() as stack:
        if needs_loading(checkpoint):
            plain = replace(plan, recipe=_PLAIN, estimated_bytes=size)
            jobs, _ = stack.enter_context(whole_model.convert(plain, settings, meter))
        else:
            jobs = outputs.unquantized(checkpoint)
        jobs = outputs.with_companions(jobs, checkpoint.companions)
        meter.start("Downloading", sum(job.source_size for job in jobs) + plan.estimated_bytes)
        stream(jobs, FolderLocation(folder), meter.advance)
