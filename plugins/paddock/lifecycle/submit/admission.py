"""Check a request against this installation's settings, before anything is downloaded."""

from dataclasses import replace

from paddock.engines.registry import available_engines, get_engine
from paddock.ledger.state import Submission
from paddock.responders.reward import LOGPROB, reward_model_name
from paddock.settings import Settings
from paddock.submission.fields import FormField, form_fields
from paddock.submission.names import FILE, REFUSED, S3
from paddock.submission.request import GenerationParams, Request, parse_request
from paddock.submission.schema import FieldError

_FOR_EVERY_KIND = (
    "model_repo",
    "blend",
    "endpoint",
    "model_name",
    "developer_uid",
    "tags",
    "system_prompt",
)


def request_fields(settings: Settings) -> dict[str, FormField]:
    """With the defaults and the choices of this installation."""
    fields, engines = form_fields(Request), tuple(available_engines(settings))
    return fields | {
        "reward_model": replace(fields["reward_model"], choices=tuple(settings.reward_choices)),
        "engine": replace(fields["engine"], choices=engines, default=settings.default_engine),
        "adapter_mode": replace(fields["adapter_mode"], default=settings.adapter_mode),
    }


def _default_best_of(request: Request, settings: Settings) -> int:
    has_reward_model = reward_model_name(request.reward_model, settings) != LOGPROB
    return 8 if request.is_hosted and has_reward_model else 1


def without_defaults(submission: Submission, settings: Settings) -> Request:
    """Its request, with each length and `best_of` left open where the default gives the same.

    In a new version these then follow another model, length or reward model.
    """
    request, context = submission.request, (submission.checkpoint or {}).get("context_length")
    # A blend's members have their own, whatever was stored with it.
    stored = GenerationParams() if request.blend else request.generation_params
    params = stored.model_dump()
    for name in ("max_input_tokens", "max_output_tokens"):
        if GenerationParams.parse(params | {name: None}).for_context(context) == stored:
            params[name] = None
    if stored.best_of == _default_best_of(request, settings):
        params["best_of"] = None
    return request.model_copy(update={"generation_params": GenerationParams.parse(params)})


def _why_not_a_source(source: str, settings: Settings) -> str | None:
    if source == REFUSED:
        return "stands for a refused conf, and is no model"
    if source.startswith(FILE) and not settings.reads_folders:
        return "may be a folder only for an admin of the local stack"
    if source.startswith(S3) and not f"{source}/".startswith(tuple(settings.source_prefixes)):
        allowed = ", ".join(settings.source_prefixes) or "none"
        return f"must be under one of PADDOCK_SOURCE_PREFIXES, which lists {allowed}"
    if f"{source.removeprefix(FILE)}/".startswith(f"{settings.store_uri}/artifacts/"):
        return "is in Paddock's own store, from which a teardown deletes"
    return None


def _admit_without_weights(request: Request, settings: Settings) -> Request:
    own = ["reward_model"] if request.blend else ["generation_params"]
    # Forms fill in the last two by themselves.
    allowed = {*_FOR_EVERY_KIND, *own, "engine", "adapter_mode"}
    kind = "a blend, whose members keep their own" if request.blend else "an endpoint"
    problems = {
        name: f"does not apply to {kind}"
        for name, field in Request.model_fields.items()
        if name not in allowed and getattr(request, name) != field.default
    }
    if request.endpoint and request.endpoint not in settings.endpoints:
        listed = ", ".join(settings.endpoints) or "none"
        problems["endpoint"] = f"must be in PADDOCK_ENDPOINTS, which lists {listed}"
    if request.blend and request.blend.strategy == "best":
        is_listed = request.reward_model in ("default", *settings.reward_models)
        if not (settings.reward_models and is_listed):
            problems["reward_model"] = "the strategy `best` needs one of PADDOCK_REWARD_MODELS"
    if problems:
        raise FieldError(problems)
    # Each sample of an outside model would be paid for.
    params = request.generation_params.for_context(None).model_copy(update={"best_of": 1})
    return request.model_copy(
        update={"engine": None, "adapter_mode": None, "generation_params": params}
    )


def admit(data: object, settings: Settings, *, stored_by_airflow: bool = False) -> Request:
    request = parse_request(data, stored_by_airflow=stored_by_airflow)
    if not request.is_hosted:
        return _admit_without_weights(request, settings)
    name = request.engine or settings.default_engine
    modes = get_engine(name, settings).quantization_modes
    rewards = settings.reward_choices
    problems = {}
    for field in ("model_repo", "base_model"):
        if problem := _why_not_a_source(getattr(request, field) or "", settings):
            problems[field] = problem
    if request.model_repo.startswith(FILE) and request.revision != "main":
        problems["revision"] = "a folder has no revisions"
    if request.quantization_mode not in modes:
        problems["quantization_mode"] = f"the engine {name} takes {', '.join(modes)}"
    if request.reward_model not in rewards:
        problems["reward_model"] = f"must be one of {', '.join(rewards)} (PADDOCK_REWARD_MODELS)"
    limits = {"MAX_GPUS": settings.max_gpus, "MAX_GPUS_PER_MODEL": settings.max_gpus_per_model}
    for setting, limit in limits.items():
        if request.gpus and limit and request.gpus > limit:
            problems["gpus"] = f"may be at most {limit} (PADDOCK_{setting})"
    if problems:
        raise FieldError(problems)
    adapter_mode = request.adapter_mode or settings.adapter_mode
    params = request.generation_params
    if "best_of" not in params.model_fields_set:
        params = params.model_copy(update={"best_of": _default_best_of(request, settings)})
    return request.model_copy(
        update={"engine": name, "adapter_mode": adapter_mode, "generation_params": params}
    )
