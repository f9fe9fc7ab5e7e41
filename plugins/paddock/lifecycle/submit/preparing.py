"""The `prepare` stage: check the repo, then have its artifact in the store."""

import logging
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from paddock.checks.conversations import varied_conversations
from paddock.engines.blocks import block_facts
from paddock.engines.registry import get_engine
from paddock.engines.shape import Shape
from paddock.engines.sizing import ModelSize
from paddock.engines.spec import PrepareSpec
from paddock.errors import PaddockError
from paddock.installation import Installation
from paddock.ledger.leases import leasing
from paddock.ledger.runs import Run
from paddock.ledger.state import Json, Submission
from paddock.lifecycle import artifacts
from paddock.lifecycle.stages import Progress
from paddock.lifecycle.submit import adapters
from paddock.lifecycle.submit.templating import service_for
from paddock.lifecycle.teardown.last_copy import require_same_folder
from paddock.prompts.formatter import Formatter
from paddock.prompts.tokenizer import ChatTokenizer, TokenizerDefinition, read_json_object
from paddock.settings import Settings
from paddock.submission.request import Request
from paddock.submission.schema import FieldError
from paddock.weights.adapter_artifact import adapter_rank, plan_base, why_merged
from paddock.weights.checkpoint.architecture import attention_heads, context_length
from paddock.weights.key import artifact_keys
from paddock.weights.plan import OnlyGgufError, WeightsPlan, make_plan
from paddock.weights.prepare import prepare
from paddock.weights.source.find import fetch_tokenizer

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class PendingArtifact:
    """Weights that have yet to be written."""

    plan: WeightsPlan
    uri: str
    spec: PrepareSpec


def read_tokenizer(
    request: Request, revision: str, settings: Settings, s3_client: Callable[[], Any] | None = None
) -> tuple[TokenizerDefinition, int | None]:
    """The model's tokenizer, and the length of its context if its config gives one."""
    with tempfile.TemporaryDirectory(prefix="paddock-") as folder:
        fetch_tokenizer(
            request.model_repo,
            Path(folder),
            revision=revision,
            subfolder=request.subfolder,
            base_model=request.base_model,
            settings=settings,
            s3_client=s3_client,
        )
        config = read_json_object(Path(folder, "config.json"))
        return TokenizerDefinition.read(Path(folder)), context_length(config)


def plan_weights(
    request: Request, revision: str, settings: Settings, s3_client: Callable[[], Any] | None = None
) -> WeightsPlan:
    engine = get_engine(request.engine or settings.default_engine, settings)
    try:
        plan = make_plan(
            request.model_repo,
            revision=revision,
            subfolder=request.subfolder,
            base_model=request.base_model,
            mode=request.quantization_mode,
            weight_format=engine.weight_format,
            settings=settings,
            s3_client=s3_client,
        )
    except OnlyGgufError:
        if request.engine not in (None, settings.default_engine):
            raise
        request = request.model_copy(update={"engine": "llamacpp"})
        return plan_weights(request, revision, settings, s3_client)
    context = context_length(plan.checkpoint.config)
    params = request.generation_params.for_context(context)
    if context and (wanted := params.context_tokens) > context:
        reason = (
            f"max_input_tokens and max_output_tokens add up to {wanted}, "
            f"and the model's context is {context}"
        )
        is_output = params.max_output_tokens > wanted / 2
        larger = "max_output_tokens" if is_output else "max_input_tokens"
        raise FieldError({f"generation_params.{larger}": reason}, f"Lower {larger}.")
    return plan


def checkpoint_facts(plan: WeightsPlan) -> Json:
    checkpoint, config = plan.checkpoint, plan.checkpoint.config
    shape, tensors = Shape(config), checkpoint.weights.tensors.values()
    return {
        "architecture": checkpoint.architecture,
        "num_parameters": checkpoint.num_parameters,
        "warnings": list(plan.warnings),
        "context_length": context_length(config),
        "attention_heads": attention_heads(config),
        "quant_method": (checkpoint.quantization or {}).get("quant_method"),
        **shape.cache_facts(),
        **block_facts(shape, plan.quantization_mode, checkpoint.quantization, tensors),
    }


def split_adapter(
    request: Request,
    plan: WeightsPlan,
    settings: Settings,
    s3_client: Callable[[], Any] | None = None,
) -> tuple[WeightsPlan, Json]:
    """The plan of the weights that its service loads, and the checkpoint's facts.

    For an adapter that is served unmerged, that is its base's plan, and the facts have its rank.
    """
    facts = checkpoint_facts(plan)
    if request.adapter_mode != "serve" or not plan.base_model:
        return plan, facts
    engine = get_engine(request.engine or settings.default_engine, settings)
    size = ModelSize.of(request, facts, plan.estimated_bytes)
    if reason := engine.why_no_adapters(size) or why_merged(plan):
        facts["warnings"].append(f"{reason} So it is merged into whole weights.")
        return plan, facts
    return plan_base(plan, settings, s3_client=s3_client), facts | {
        "adapter_rank": adapter_rank(plan)
    }


def _moves(installation: Installation, submission: Submission, commit: str | None) -> list[str]:
    """A warning if the version before it found another commit under the same name."""
    request, before = submission.request, installation.ledger.submissions.version_before(submission)
    if not (before and before.revision and commit) or before.revision == commit:
        return []
    if (before.request.revision, before.request.subfolder) != (request.revision, request.subfolder):
        return []
    return [
        f"`{request.revision}` has moved since {before.id}, "
        f"from {before.revision[:7]} to {commit[:7]}."
    ]


def _inspect(
    installation: Installation, run: Run, submission: Submission
) -> tuple[WeightsPlan, WeightsPlan | None]:
    """Every check that needs no weights. Gives the service's weights, and any adapter for them."""
    ledger, request = installation.ledger, submission.request
    settings = installation.settings.acting_for(admin=submission.by_admin)
    revision = submission.revision or request.revision
    plan = plan_weights(request, revision, settings, installation.s3_client)
    if submission.artifact:
        require_same_folder(submission, plan.folder_digest)
    engine = get_engine(str(request.engine), settings)
    if engine.weight_format != plan.recipe.weight_format:
        logger.info("%s has only GGUF files, so llama.cpp will serve it", plan.source)
        request = request.model_copy(update={"engine": "llamacpp"})
    request = request.for_context(context_length(plan.checkpoint.config))
    served, facts = split_adapter(request, plan, settings, installation.s3_client)
    facts["folder_digest"] = plan.folder_digest
    facts["warnings"] += _moves(installation, submission, plan.commit)
    for warning in facts["warnings"]:
        logger.warning("%s", warning)
    with ledger.runs.owning(run) as change:
        # Its tags may have changed while the repo was read.
        settled = request.model_dump(mode="json") | {"tags": change.submission.request.tags}
        change.set(request=settled, revision=plan.commit, checkpoint=facts)
    submission = ledger.runs.check(run)
    # A model that can never fit, or has no server to run it, is refused before its weights move.
    uri = installation.store_of(request.engine).child(served.key).uri
    installation.platform.render(service_for(installation, submission, uri, served.estimated_bytes))
    definition, _ = read_tokenizer(
        request, plan.commit or revision, settings, installation.s3_client
    )
    formatter = Formatter(request, ChatTokenizer(definition))
    for conversation in varied_conversations(
        2, min(request.generation_params.context_tokens, 4096)
    ):
        formatter.format(conversation)
    ledger.runs.update(run, tokenizer=ledger.tokenizers.put(definition.pack()))
    return served, None if served is plan else plan


def record_artifact(installation: Installation, run: Run, uri: str, *, cache_hit: bool) -> bool:
    """Put the artifact in the record, if it is complete and has lost no file."""
    if (manifest := artifacts.intact_manifest(installation, uri)) is None:
        return False
    installation.ledger.artifacts.mark_complete(uri)
    artifact = {
        "uri": uri,
        "bytes": manifest.bytes,
        "quantization_mode": manifest.quantization_mode,
        "cache_hit": cache_hit,
        "adapter_uri": installation.ledger.runs.check(run).adapter_reference,
    }
    installation.ledger.runs.update(run, artifact=artifact)
    if cache_hit:
        logger.info("%s is in the store already, so no weights are moved", uri)
    return True


def begin(installation: Installation, run: Run) -> PendingArtifact | None:
    """None if a redeploy still has its weights, so that it needs nothing of the Hub."""
    if not (submission := installation.ledger.runs.check(run)).request.is_hosted:
        logger.info("It has no weights of its own, and needs no service")
        return None
    uri = submission.artifact_reference
    has_both = uri and submission.artifact and adapters.is_in_store(installation, submission)
    if has_both and record_artifact(installation, run, str(uri), cache_hit=True):
        return None
    plan, adapter = _inspect(installation, run, submission)
    adapters.store(installation, run, adapter)
    engine = str(installation.ledger.runs.check(run).request.engine)
    spec = get_engine(engine, installation.settings).prepare_spec()
    keys = artifact_keys(plan.checkpoint, plan.recipe)
    return PendingArtifact(plan, artifacts.refer(installation, run, keys), spec)


def prepare_here(installation: Installation, run: Run) -> None:
    ledger = installation.ledger
    if (job := begin(installation, run)) is None:
        return
    report = Progress(ledger, run, "bytes")
    with leasing(ledger.artifacts.leases, job.uri, lambda: ledger.runs.check(run)) as lease:
        assert lease is not None
        if record_artifact(installation, run, job.uri, cache_hit=True):
            return

        def progress(done: int, total: int) -> None:
            lease.check()
            report(done, total)

        prepare(
            job.plan,
            installation.location(job.uri),
            settings=installation.settings,
            installation=ledger.installation,
            progress=progress,
            step=job.spec.step,
        )
        if not record_artifact(installation, run, job.uri, cache_hit=False):
            raise PaddockError(f"{job.uri} has no manifest, although it has just been written.")
