"""A LoRA adapter as an artifact of its own, for an engine to load beside its base.

Each function takes the plan that would merge the adapter.
"""

import json
import re
import statistics
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

from paddock.errors import InputError
from paddock.settings import Settings
from paddock.store.journal import writing
from paddock.store.location import Location
from paddock.store.manifest import FORMAT_VERSION, Manifest, Recipe
from paddock.store.progress import ByteMeter
from paddock.store.stream import FileJob, literal_job, stream
from paddock.submission.request import NO_ADAPTER
from paddock.weights.checkpoint.adapter import factors, peft_name
from paddock.weights.checkpoint.read import Adapter
from paddock.weights.checkpoint.unmerged import largest_rank, obstacle, rank_and_alpha
from paddock.weights.key import Keys
from paddock.weights.plan import WeightsPlan, make_plan
from paddock.weights.source import contents

_RECIPE = Recipe(weight_format="lora", quantization_mode="none")


def _adapter(plan: WeightsPlan) -> Adapter:
    if (adapter := plan.checkpoint.adapter) is None:
        raise InputError(f"{plan.source} is not a LoRA adapter.")
    return adapter


def why_merged(plan: WeightsPlan) -> str | None:
    """A sentence, unless it can be served unmerged. The plan must have a `base_model`."""
    adapter, base = _adapter(plan), plan.checkpoint.weights.repo
    if base.label == adapter.weights.repo.label:
        return "The adapter lies beside its own whole weights, so it has no base to share."
    if "/" not in base.label:
        return f"The adapter names its base as `{base.label}`, not as `org/name`."
    reason = obstacle(adapter, plan.checkpoint)
    return f"The adapter {reason}." if reason else None


def adapter_rank(plan: WeightsPlan) -> int:
    return largest_rank(_adapter(plan))


def plan_base(plan: WeightsPlan, settings: Settings, **options: Any) -> WeightsPlan:
    """The plan that a submission of the base itself gets. `options` go to `make_plan`."""
    base = plan.checkpoint.weights.repo
    has_adapter = contents.ADAPTER_CONFIG in base.names
    return make_plan(
        Path(base.label) if Path(base.label).is_absolute() else base.label,
        revision=base.commit or "main",
        base_model=NO_ADAPTER if has_adapter else None,
        mode=plan.chosen_mode,
        weight_format=plan.recipe.weight_format,
        settings=settings,
        **options,
    )


def adapter_keys(plan: WeightsPlan) -> Keys:
    weights = _adapter(plan).weights
    repo = weights.repo
    files = (repo.file(contents.ADAPTER_CONFIG), *weights.files)
    content = repo.commit or [(file.name, file.size, file.modified_ns) for file in files]
    identity = [FORMAT_VERSION, "lora", repo.label, content, plan.base_model, plan.base_commit]
    return Keys.of(identity, [(repo, file) for file in files])


def store_adapter(
    plan: WeightsPlan,
    location: Location,
    *,
    settings: Settings,
    installation: str | None = None,
    progress: Callable[[int, int], None] | None = None,
) -> Manifest:
    """Store it, unless it is there whole. An exception from `progress` stops the work."""
    if reason := why_merged(plan):
        raise InputError(reason, "Set `adapter_mode` to `merge`.")
    adapter, key = _adapter(plan), adapter_keys(plan).choose(location)
    meter = ByteMeter(progress, size := adapter.weights.files[0].size)
    with writing(location, key, installation, meter.advance) as journal:
        if isinstance(journal, Manifest):
            return journal
        jobs = _jobs(adapter, plan)
        location.require_room(size)
        journal.begin([(job.name, job.size) for job in jobs])
        meter.start("Storing the adapter", size)
        stream(jobs, location, meter.advance, journal.record)
        manifest = Manifest(
            key=key,
            installation=installation,
            source=plan.source,
            commit=plan.commit,
            base_model=plan.base_model,
            base_commit=plan.base_commit,
            recipe=_RECIPE,
            quantization_mode="none",
            architecture=plan.checkpoint.architecture,
            num_parameters=sum(tensor.elements for tensor in adapter.weights.tensors.values()),
            files=dict(sorted(journal.finished.items())),
        )
        meter.advance()
        journal.complete(manifest)
    return manifest


def _jobs(adapter: Adapter, plan: WeightsPlan) -> list[FileJob]:
    # This brings in numpy, which a cache hit can do without.
    from paddock.weights.quantize.shard import UNEDITED, shard_job

    [shard] = adapter.weights.shards
    tensors = tuple(tensor._replace(name=peft_name(tensor.name)) for tensor in shard.tensors)
    renamed = replace(shard, tensors=tensors, is_renamed=tensors != shard.tensors)
    config = json.dumps(_plain_config(adapter, plan.base_model), indent=2)
    return [
        literal_job(contents.ADAPTER_CONFIG, config.encode()),
        shard_job(adapter.weights.repo, renamed, UNEDITED),
    ]


def _plain_config(adapter: Adapter, base: str | None) -> dict[str, Any]:
    """Only what inference needs, so that nothing else of a stranger's reaches a shared server."""
    found = {module: rank_and_alpha(adapter.config, module) for module in sorted(factors(adapter))}
    rank, alpha = statistics.mode(found.values())
    return {
        "peft_type": "LORA",
        "task_type": "CAUSAL_LM",
        "base_model_name_or_path": base,
        "target_modules": list(found),
        "r": rank,
        "lora_alpha": alpha,
        "use_rslora": bool(adapter.config.get("use_rslora")),
        "rank_pattern": {re.escape(name): r for name, (r, _) in found.items() if r != rank},
        "alpha_pattern": {re.escape(name): a for name, (_, a) in found.items() if a != alpha},
    }
