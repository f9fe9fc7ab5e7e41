"""The slow way: put whole files on disk, and hand them to transformers, peft and llmcompressor."""

import contextlib
import logging
import re
from collections.abc import Iterator
from pathlib import Path

from paddock.settings import Settings
from paddock.store.folder import FolderLocation
from paddock.store.progress import ByteMeter
from paddock.store.scratch import scratch_folder
from paddock.store.stream import FileJob, literal_job, stream
from paddock.weights.calibration.samples import tokenize
from paddock.weights.checkpoint.adapter import saved_rows
from paddock.weights.checkpoint.architecture import with_values
from paddock.weights.checkpoint.read import Checkpoint
from paddock.weights.checkpoint.weights import read_weights
from paddock.weights.child import ask_child, require_packages
from paddock.weights.plan import WeightsPlan, needs_loading
from paddock.weights.quantize import outputs
from paddock.weights.quantize.recipe import to_json
from paddock.weights.source import contents
from paddock.weights.source.repo import FolderRepo

log = logging.getLogger(__name__)

# llmcompressor's progress bar, with a step for each layer.
_CALIBRATING = re.compile(r"\((\d+)/(\d+)\): Calibrating")


@contextlib.contextmanager
def convert(
    plan: WeightsPlan, settings: Settings, meter: ByteMeter
) -> Iterator[tuple[list[FileJob], str]]:
    """Give the jobs that store the converted weights, and the mode that they turned out to have."""
    checkpoint, compresses = plan.checkpoint, plan.recipe.quantizer == "llmcompressor"
    needed = ["llmcompressor"] * compresses + ["peft"] * bool(checkpoint.adapter)
    require_packages(f"Preparing {plan.source}", *needed)
    # First, so that a broken chat template is found before any weight moves.
    samples = tokenize(plan.conversations, checkpoint) if plan.recipe.calibration else []
    with scratch_folder(settings) as scratch:
        _stage(checkpoint, scratch, plan.estimated_bytes, meter)
        meter.start("Quantizing" if compresses else "Converting", plan.estimated_bytes)
        log.info("Loading %s%s", plan.source, " for llmcompressor" if compresses else "")
        if samples:
            tokens = sum(map(len, samples))
            log.info("Calibrating on %d conversations, of %d tokens in all", len(samples), tokens)
        adapter = checkpoint.adapter
        task = {
            "label": plan.source,
            "model": checkpoint.weights.repo.label,
            "renamed": {} if checkpoint.weights.shards else checkpoint.weights.renamed,
            "adapter": adapter and adapter.weights.where,
            "vocab_size": adapter and saved_rows(adapter),
            "rewrite": needs_loading(checkpoint),
            "recipe": plan.recipe.model_dump() if compresses else None,
            "samples": samples,
        }

        def show(line: str) -> None:
            if step := _CALIBRATING.search(line):
                meter.start(f"Calibrating, step {step[1]} of {step[2]}", plan.estimated_bytes)

        answer = ask_child(f"{__name__}_child", task, scratch, meter.advance, show)
        weights = read_weights(FolderRepo(Path(answer["folder"]), plan.source))
        config = with_values(checkpoint.config, answer["config"])
        mode = plan.quantization_mode
        if plan.recipe.quantizer == "streaming":
            jobs = outputs.quantized(weights, config, plan.recipe)
        elif any(tensor.leaf == "weight_scale" for tensor in weights.tensors.values()):
            jobs = outputs.rewritten(weights, config, plan.recipe, answer["ignore"])
        else:
            mode, jobs = "none", outputs.copied(weights)
            if config != checkpoint.config:
                jobs.append(literal_job(contents.CONFIG, to_json(config)))
        yield jobs, mode


def _stage(checkpoint: Checkpoint, scratch: Path, result_bytes: int, meter: ByteMeter) -> None:
    """Only chosen files get here, so the libraries never see a repo's code or its duplicates."""
    weights = checkpoint.weights
    config = checkpoint.companions[contents.CONFIG][1]
    parts = [(weights, config, scratch / "model")]
    if adapter := checkpoint.adapter:
        config = adapter.weights.repo.file(contents.ADAPTER_CONFIG)
        parts.append((adapter.weights, config, scratch / "adapter"))
    size = sum(file.size for part, _, _ in parts for file in part.files)
    is_local = weights.repo.local_path(weights.files[0].name) is not None
    copies = (weights.is_repaired or not is_local) + needs_loading(checkpoint)
    FolderLocation(scratch).require_room(copies * size + result_bytes)
    meter.start("Downloading", size + result_bytes)
    for part, config, folder in parts:
        jobs = [outputs.loadable(part.repo, config)]
        for job in outputs.copied(part):
            path = part.repo.local_path(job.name) if job.verbatim else None
            if path is None:
                jobs.append(job)
                continue
            (folder / job.name).parent.mkdir(parents=True, exist_ok=True)
            (folder / job.name).symlink_to(path)
            meter.advance(job.size)
        stream(jobs, FolderLocation(folder), meter.advance)
