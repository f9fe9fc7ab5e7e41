"""The file in which an operator declares custom engines."""

import re
from pathlib import Path
from typing import Annotated, ClassVar, Literal

from pydantic import AfterValidator, BeforeValidator, Field, field_validator

from paddock.errors import InputError
from paddock.redaction import is_secret
from paddock.submission.documents import read_document
from paddock.submission.schema import Document, FieldError, did_you_mean
from paddock.weights.convert.placeholders import placeholders

BUILT_IN = ("transformers", "vllm", "llamacpp")
_NAME = re.compile(r"[a-z0-9][a-z0-9_-]{0,39}")
_HINT = "Correct the file that PADDOCK_ENGINES_FILE names."

# What a request can do without. The engine then goes by its own default.
OptionalField = Literal[
    "add_special_tokens",
    "frequency_penalty",
    "ignore_eos",
    "logprobs",
    "min_p",
    "presence_penalty",
    "repetition_penalty",
    "seed",
    "skip_special_tokens",
    "stop_token_ids",
    "stream_options",
    "top_k",
    "user",
]


def _as_text(value: object) -> object:
    if isinstance(value, bool):
        return str(value).lower()
    # YAML reads an unquoted {port} as an object with that key.
    if isinstance(value, dict) and list(value.values()) == [None]:
        return f"{{{next(iter(value))}}}"
    return value


def _passable(text: str) -> str:
    if "\0" in text:
        raise ValueError("must not hold a NUL character")
    return text


def _trimmed(text: str) -> str:
    if not text.strip():
        raise ValueError("must not be empty")
    return text.strip()


def _variable(name: str) -> str:
    if not re.fullmatch(r"[A-Za-z_]\w*", name, re.ASCII):
        raise ValueError(f"`{name}` is not a variable's name")
    return name


Word = Annotated[str, BeforeValidator(_as_text), AfterValidator(_passable)]
Trimmed = Annotated[Word, AfterValidator(_trimmed)]


class _Program(Document):
    KNOWN: ClassVar[tuple[str, ...]]
    NEEDED: ClassVar[str]

    image: Trimmed | None = None
    command: list[Word] = Field(min_length=1)
    environment: dict[str, Word] = Field(default_factory=dict)
    secrets: tuple[Annotated[str, AfterValidator(_variable)], ...] = ()

    @field_validator("command", mode="before")
    @classmethod
    def _listed(cls, command: object) -> object:
        if isinstance(command, str):
            raise ValueError("must be a list of the program and its arguments, as no shell runs it")
        return command

    @field_validator("command")
    @classmethod
    def _check_command(cls, command: list[str]) -> list[str]:
        if not command[0].strip() or placeholders(command[:1]):
            raise ValueError("must start with a program")
        used = placeholders(command)
        if unknown := sorted(used - set(cls.KNOWN)):
            advice = did_you_mean(unknown[0], list(cls.KNOWN))
            raise ValueError(f"{{{unknown[0]}}} is not a placeholder here; {advice}")
        if cls.NEEDED not in used:
            raise ValueError(f"must use {{{cls.NEEDED}}}")
        return command

    @field_validator("environment")
    @classmethod
    def _check_environment(cls, environment: dict[str, str]) -> dict[str, str]:
        for name, value in environment.items():
            if is_secret(_variable(name)) and not value.isdecimal():
                raise ValueError(
                    f"{name} looks like a secret, and these values are shown in manifests and "
                    "logs; name it in `secrets`"
                )
            if placeholders([value]) & set(cls.KNOWN):
                raise ValueError(f"{name} has a placeholder, and only `command` may")
        return environment


class Serve(_Program):
    KNOWN = ("model", "host", "port", "name", "gpus", "context_tokens", "best_of")
    NEEDED = "port"

    health_path: Trimmed = "/health"
    omit_fields: tuple[OptionalField, ...] = ()

    @field_validator("secrets")
    @classmethod
    def _has_no_store_keys(cls, secrets: tuple[str, ...]) -> tuple[str, ...]:
        if any(name.startswith("AWS_") for name in secrets):
            raise ValueError("must not name AWS_ variables, as those can write to the store")
        return secrets

    @field_validator("health_path")
    @classmethod
    def _is_path(cls, path: str) -> str:
        if not re.fullmatch(r"/[!-~]*", path):
            raise ValueError("must be a path such as /health")
        return path


class Prepare(_Program):
    KNOWN = ("model", "source", "commit", "destination", "quantization_mode")
    NEEDED = "destination"


class Declaration(Document):
    serve: Serve
    prepare: Prepare | None = None
    store: Trimmed | None = None

    @field_validator("store")
    @classmethod
    def _is_place(cls, store: str) -> str:
        # Each of Paddock's processes has another working directory.
        if not re.match(r"s3://[^/]|/|~/", store):
            raise ValueError("must be s3://bucket/prefix or a folder's full path")
        return store


def read_declarations(path: Path | None) -> dict[str, Declaration]:
    if path is None:
        return {}
    try:
        document = read_document(path)
    except InputError as error:
        raise InputError(error.message, _HINT) from None
    return {name: _parse(path, name, fields) for name, fields in document.items()}


def _parse(path: Path, name: str, fields: object) -> Declaration:
    if name in BUILT_IN:
        problem = "is built in, so yours needs another name"
    elif name in Declaration.model_fields:
        problem = "cannot be an engine's name: put each declaration under a name of its own"
    elif not _NAME.fullmatch(name):
        problem = "needs a name of up to 40 lower-case letters, digits, `-` and `_`"
    else:
        try:
            return Declaration.parse(fields)
        except FieldError as error:
            problem = f"is declared wrongly: {error.message}"
    end = "" if problem.endswith("?") else "."
    raise InputError(f"In {path}, `{name}` {problem}{end}", _HINT)
