"""The request: what a developer asks Paddock to deploy."""

import json
import re
from collections.abc import Callable
from datetime import date
from math import inf
from typing import Annotated, Any, Literal, Self, get_args

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    FieldSerializationInfo,
    field_serializer,
    field_validator,
    model_validator,
)

from paddock.submission.blend import Blend
from paddock.submission.documents import parse_literal
from paddock.submission.fields import shown
from paddock.submission.hub_url import HubUrl, is_hub_url, parse_hub_url
from paddock.submission.names import FILE, S3
from paddock.submission.schema import ONE_IS_A_LIST, Document, FieldError, did_you_mean, field_fault
from paddock.submission.templates import Templates

MAX_REQUEST_BYTES = 64 * 1024
# As `base_model`: use the whole weights that lie beside an adapter, as they are.
NO_ADAPTER = "none"
QuantizationMode = Literal["auto", "fp8", "fp8_block", "w4a16", "none", "q8_0", "q4_k_m"]
AdapterMode = Literal["merge", "serve"]
FormatterName = Literal["auto", "plain", "chatml"]

# The default lengths, where the model's context has room: a reply, and a prompt with its reply.
_OUTPUT_TOKENS, _CONTEXT_TOKENS = 1024, 8192
_NAME = r"[A-Za-z0-9][A-Za-z0-9._-]{0,95}"
_HUB_TOKEN = re.compile(r"(?<![A-Za-z0-9])hf_[A-Za-z0-9]{30,}")
_TOKEN_KEY = re.compile(r"((hf|hub|hugging_?face)_?)*((use_)?(auth|access|api)_?)?(token|key)")


def _not_boolean(value: object) -> object:
    if isinstance(value, bool):
        raise ValueError("must be a number")
    if isinstance(value, str) and re.fullmatch(r"\s*-?\d*,\d+\s*", value):
        raise ValueError("must be written without a comma, as 0.7 or 1000")
    return value


def unpaste(value: object) -> object:
    if not isinstance(value, str):
        return value
    try:
        return parse_literal(value)
    except ValueError as error:
        raise ValueError(f"is neither JSON nor a Python dict: {error}") from None


def _one_line(text: str) -> str:
    if re.search(r"[\x00-\x1f\x7f-\x9f]", text):
        raise ValueError("must be one line, without control characters")
    return text.strip()


def _check_repo(repo: str) -> str:
    if not re.fullmatch(f"{_NAME}/{_NAME}", repo) or ".." in repo:
        raise ValueError("must be `org/name`, or the URL of a model on the Hub")
    return repo


def _check_folder(source: str) -> str:
    if not re.fullmatch(r"file://(/(?!\.\.?(/|$))[^/\x00-\x1f]+)+", source) or len(source) > 1000:
        raise ValueError("must be `file:///absolute/folder`")
    return source


def _check_source(source: str) -> str:
    if source.startswith(FILE):
        return _check_folder(source)
    if not source.startswith(S3):
        return _check_repo(source)
    parts = source.removeprefix(S3).split("/")
    # Some servers resolve dots, which would lead out of an allowed prefix.
    is_odd = {"", ".", ".."} & set(parts[1:]) or re.search(r"[\\\x00-\x1f]", source)
    if is_odd or len(parts) < 2 or len(source) > 1000 or not re.fullmatch(r"[\w.-]+", parts[0]):
        raise ValueError("must be `s3://bucket/folder`")
    return source


def clean_subfolder(typed: str) -> str | None:
    parts = [part for part in re.split(r"[/\\]", typed.strip()) if part not in ("", ".")]
    if ".." in parts:
        raise ValueError("must be a folder inside the repo")
    return "/".join(parts) or None


RepoName = Annotated[str, AfterValidator(_check_repo)]
Real = Annotated[float, BeforeValidator(_not_boolean)]
Whole = Annotated[int, BeforeValidator(_not_boolean)]
Length = Annotated[int, Field(gt=0, le=2**24), BeforeValidator(_not_boolean)]
Word = Annotated[str, Field(min_length=1)]
Label = Annotated[str, Field(max_length=200), AfterValidator(_one_line)]
TAG_KEY = r"[A-Za-z0-9][A-Za-z0-9_./-]{0,62}"


def _check_tags(tags: dict[str, str]) -> dict[str, str]:
    for key in tags:
        if not re.fullmatch(TAG_KEY, key):
            raise ValueError(
                f"a key is up to 63 letters, digits and `_./-`, which {key[:70]!r} is not"
            )
    return tags


def _read_tags(value: object) -> object:
    """YAML reads `true` and dates as other things than text."""
    if isinstance(value, str) and not value.lstrip().startswith("{"):
        pairs = [re.fullmatch(r"\s*([^=:\s]+)[=:](.*)", each) for each in value.split(",")]
        if not all(pairs):
            raise ValueError("must be written as `key=value, key=value`")
        return {pair[1]: pair[2] for pair in pairs if pair}
    tags = unpaste(value)
    if not isinstance(tags, dict):
        return tags
    return {
        key: str(v).lower() if isinstance(v, bool) else str(v) if isinstance(v, date) else v
        for key, v in tags.items()
    }


Tags = Annotated[
    dict[str, Label], BeforeValidator(_read_tags), Field(max_length=20), AfterValidator(_check_tags)
]


class Tagged(Document):
    tags: Tags


class GenerationParams(Document):
    """How replies are sampled.

    The lengths follow the model's context unless they are given, and `best_of` the reward model.
    Until that is settled they are written as null, and read as for a model with a long context.
    """

    temperature: Real = shown(1.0, "Sampling", "Temperature", "0 to 2", ge=0, le=2)
    top_p: Real = shown(1.0, "Sampling", "Top p", "Above 0, to 1", gt=0, le=1)
    min_p: Real = shown(0.0, "Sampling", "Min p", "0 to 1", ge=0, le=1)
    top_k: Whole = shown(40, "Sampling", "Top k", "0 is off", ge=-1, lt=2**31)
    presence_penalty: Real = shown(0.0, "Sampling", "Presence penalty", "-2 to 2", ge=-2, le=2)
    frequency_penalty: Real = shown(0.0, "Sampling", "Frequency penalty", "-2 to 2", ge=-2, le=2)
    repetition_penalty: Real = shown(1.0, "Sampling", "Repetition penalty", "1 is off", gt=0, le=2)
    stopping_words: Annotated[list[Word], ONE_IS_A_LIST] = shown(
        [],
        "Prompt",
        "Stop words",
        "A JSON list. If empty, the formatter's own.",
        'e.g. ["\\n", "</s>"]',
        max_length=32,
    )
    max_input_tokens: Length = shown(
        None,
        "Prompt",
        "Max input tokens",
        "If empty, the rest of the model's context, up to 8,192 in all.",
        stand_in=_CONTEXT_TOKENS - _OUTPUT_TOKENS,
    )
    max_output_tokens: Length = shown(
        None,
        "Prompt",
        "Max output tokens",
        "If empty, 1,024, or a quarter of a shorter context.",
        stand_in=_OUTPUT_TOKENS,
    )
    best_of: Annotated[int, Field(ge=1, le=64), BeforeValidator(_not_boolean)] = shown(
        None, "Sampling", "Best of", "1 to 64. If empty, 1, or 8 with a reward model.", stand_in=1
    )

    @field_serializer("max_input_tokens", "max_output_tokens", "best_of")
    def _null_until_settled(self, value: int, field: FieldSerializationInfo) -> int | None:
        return value if field.field_name in self.model_fields_set else None

    @property
    def context_tokens(self) -> int:
        return self.max_input_tokens + self.max_output_tokens

    def for_context(self, context: int | None) -> Self:
        """Fill in the lengths that were not given. `context` is None if the model's is unknown."""
        given = self.model_dump()
        reads, writes, room = given["max_input_tokens"], given["max_output_tokens"], context or inf
        writes = writes or max(min(_OUTPUT_TOKENS, room / 4, room - (reads or 0)), 1)
        # A long reply, as a model that thinks needs, must not leave the prompt without room.
        usual = max(_CONTEXT_TOKENS - writes, _CONTEXT_TOKENS // 2)
        reads = reads or max(min(usual, room - int(writes)), 1)
        return self.model_copy(update={"max_input_tokens": reads, "max_output_tokens": int(writes)})


class Request(Document):
    # A blend and an endpoint get one made up, from which their ids and versions follow.
    model_repo: Annotated[str, AfterValidator(_check_source)] = shown(
        "",
        "Model",
        "Model repo",
        "org/name on Hugging Face, the URL of its page, or s3://bucket/folder. "
        "Never put a token here: a private repo is read with the installation's HF_TOKEN.",
        "HuggingFaceTB/SmolLM2-135M-Instruct",
    )
    revision: Label = shown("main", "Model", "Revision", "A branch, a tag or a commit.")
    subfolder: Label | None = shown(
        None, "Model", "Subfolder", "If the checkpoint is not at the top.", "e.g. checkpoint-500"
    )
    base_model: Label | None = shown(
        None, "Model", "Base model", "For an adapter, in place of the one that it names."
    )
    model_name: Label | None = shown(
        None, "Model", "Display name", "If empty, the submission's id."
    )
    developer_uid: Label | None = shown(
        None, "Model", "Developer", "Who owns it. If empty, you do."
    )
    tags: Tags = shown(
        {},
        "Model",
        "Tags",
        "Up to 20 pairs of texts, to find it by.",
        "e.g. run=sft-12, team=search",
    )
    system_prompt: str | None = shown(
        None, "Prompt", "System prompt", "It is put before each conversation's memory."
    )
    formatter: FormatterName | Templates = shown(
        "auto", "Prompt", "Formatter", "auto is the model's own chat template."
    )
    generation_params: GenerationParams = shown(
        GenerationParams(),
        "Sampling",
        "Generation parameters",
        "best_of replies are sampled, and the reward model picks one. "
        "Add stopping_words as a list; plain and object formatters stop at a newline.",
    )
    reward_model: Label = shown("default", "Sampling", "Reward model", "Picks among the replies.")
    engine: Label | None = shown(None, "Serving", "Engine", "The program that serves the model.")
    quantization_mode: QuantizationMode = shown(
        "auto",
        "Serving",
        "Quantization",
        "auto passes quantized weights through, and else picks fp8, or q8_0 for llama.cpp.",
    )
    gpus: Whole | None = shown(None, "Serving", "GPUs", "If empty, as many as it needs.", gt=0)
    adapter_mode: AdapterMode | None = shown(
        None,
        "Serving",
        "Adapter mode",
        "For a LoRA repo: merge it, or serve it on its base's service.",
    )
    min_replicas: Whole = shown(
        0, "Serving", "Min replicas", "Above 0, it never sleeps.", ge=0, le=1000
    )
    max_replicas: Whole | None = shown(
        None, "Serving", "Max replicas", "Up to this many follow the load.", gt=0, le=1000
    )
    dedicated: bool = shown(False, "Serving", "Dedicated", "Never share its service.")
    endpoint: Label | None = shown(
        None, "In place of a repo", "Endpoint", "An outside model that an admin has declared."
    )
    blend: Annotated[Blend, BeforeValidator(unpaste)] | None = shown(
        None,
        "In place of a repo",
        "Blend",
        "2 to 8 deployed submissions, and a strategy: random or best. It needs a display name.",
        'e.g. {"members": [{"submission_id": "a"}, {"submission_id": "b", "weight": 2}]}',
    )

    @property
    def is_hosted(self) -> bool:
        """It has weights, and a service."""
        return not (self.blend or self.endpoint)

    def for_context(self, context: int | None) -> Self:
        """Fill in the lengths that were not given, for a model with this context."""
        params = self.generation_params.for_context(context)
        return self.model_copy(update={"generation_params": params})

    @model_validator(mode="wrap")
    @classmethod
    def _name_its_source(cls, data: Any, validate: Callable[[Any], Self]) -> Self:
        if not isinstance(data, dict) or not (data.get("blend") or data.get("endpoint")):
            request = validate(data)
            if not request.model_repo:
                raise field_fault("model_repo", "field required, or else `blend` or `endpoint`")
            return request
        request = validate(data | {"model_repo": None})
        if request.blend and not request.model_name:
            raise field_fault("model_name", "a blend needs one")
        name = f"blend/{request.model_name}" if request.blend else f"endpoint/{request.endpoint}"
        if (request.blend and request.endpoint) or data.get("model_repo") not in (None, name):
            raise field_fault("model_repo", "give only one of `model_repo`, `blend` and `endpoint`")
        return request.model_copy(update={"model_repo": name})

    @classmethod
    def _advise(cls, unknown: str) -> str:
        for parent, model in (("generation_params", GenerationParams), ("formatter", Templates)):
            if unknown in model.model_fields:
                return f"it belongs inside `{parent}`"
        return super()._advise(unknown)

    @field_validator("revision")
    @classmethod
    def _check_revision(cls, revision: str) -> str:
        if re.search(r"[\s~^:?*\[\\]|\.\.", revision):
            raise ValueError("must be a branch, a tag or a commit")
        return revision

    @field_validator("subfolder")
    @classmethod
    def _read_subfolder(cls, subfolder: str) -> str | None:
        return clean_subfolder(subfolder)

    @field_validator("base_model")
    @classmethod
    def _read_base_model(cls, base: str) -> str:
        if base.lower() == NO_ADAPTER:
            return NO_ADAPTER
        if base.startswith(FILE):
            return _check_folder(base)
        repo, revision, folder = (
            parse_hub_url(base) if is_hub_url(base) else HubUrl(*base.split("@", 1))
        )
        if folder:
            raise ValueError("must be a whole repo, not a folder of one")
        pin = f"@{cls._check_revision(revision)}" if revision and revision != "main" else ""
        return _check_repo(repo) + pin

    @field_validator("generation_params", mode="before")
    @classmethod
    def _read_params(cls, value: object) -> object:
        return unpaste(value)

    @field_validator("formatter", mode="before")
    @classmethod
    def _read_formatter(cls, value: object) -> object:
        names = list(get_args(FormatterName))
        if isinstance(value, str) and not value.lstrip().startswith("{"):
            if (name := value.strip().lower()) not in names:
                raise ValueError(
                    f"must be {', '.join(names)} or an object; {did_you_mean(name, names)}"
                )
            return name
        # Validated here, so that a fault is reported once and not for each side of the union.
        return Templates.model_validate(unpaste(value))

    @model_validator(mode="after")
    def _check_replicas(self) -> Self:
        if self.max_replicas and self.min_replicas > self.max_replicas:
            raise field_fault("min_replicas", f"must be at most max_replicas, {self.max_replicas}")
        return self

    @model_validator(mode="after")
    def _default_stopping_words(self) -> Self:
        params = self.generation_params
        is_transcript = self.formatter not in ("auto", "chatml")
        if is_transcript and "stopping_words" not in params.model_fields_set:
            params = params.model_copy(update={"stopping_words": ["\n"]})
            self.__dict__["generation_params"] = params
        return self


def parse_request(data: object, *, stored_by_airflow: bool = False) -> Request:
    if not isinstance(data, dict):
        raise FieldError({"": "a request must be an object with a `model_repo`"})
    _check_size(data)
    _refuse_tokens(data, stored_by_airflow)
    fields = {key: _blank_to_none(value) for key, value in data.items()}
    is_hosted = not (fields.get("blend") or fields.get("endpoint"))
    repo = fields.get("model_repo")
    if isinstance(repo, str) and is_hosted and not repo.startswith(FILE):
        if is_hub_url(repo):
            try:
                repo, revision, subfolder = parse_hub_url(repo)
            except ValueError as error:
                raise FieldError({"model_repo": str(error)}) from None
            if revision and fields.get("revision") in (None, "main"):
                fields["revision"] = revision
            fields["subfolder"] = fields.get("subfolder") or subfolder
        fields["model_repo"] = re.sub(r"\s*/\s*", "/", repo).strip("/")
    request = Request.parse(fields)
    _refuse_nul(request)
    return request


def _refuse_nul(request: Request) -> None:
    """Airflow keeps a conf as JSONB, in which PostgreSQL has no way to write one."""
    texts = [
        ("generation_params.stopping_words", w) for w in request.generation_params.stopping_words
    ]
    texts.append(("system_prompt", request.system_prompt or ""))
    if isinstance(request.formatter, Templates):
        texts += [(f"formatter.{name}", str(text)) for name, text in request.formatter]
    if problems := {name: "must not hold a NUL character" for name, text in texts if "\0" in text}:
        raise FieldError(problems)


def _blank_to_none(value: object) -> object:
    return (value.strip().strip("\u200b\ufeff") or None) if isinstance(value, str) else value


def _check_size(data: dict[str, Any]) -> None:
    size = 0
    # Counted piece by piece, because YAML aliases can make a small file a huge document.
    encoder = json.JSONEncoder(ensure_ascii=False, default=str, separators=(",", ":"))
    for chunk in encoder.iterencode(data):
        size += len(chunk.encode(errors="replace"))
        if size > MAX_REQUEST_BYTES:
            raise FieldError({"": "a request may be at most 64 KiB"})


def _refuse_tokens(data: dict[str, Any], stored_by_airflow: bool) -> None:
    for key, value in data.items():
        if _TOKEN_KEY.fullmatch(str(key).lower()) or _HUB_TOKEN.search(f"{key} {value}"):
            hint = (
                "Set HF_TOKEN in the environment of Paddock's tasks, or in its Kubernetes secret."
            )
            if stored_by_airflow:
                hint += (
                    " Airflow has stored this run's conf, so revoke the token at"
                    " https://huggingface.co/settings/tokens."
                )
            field = _HUB_TOKEN.sub("hf_...", str(key))
            raise FieldError({field: "a Hub token does not belong in a request"}, hint)
