"""Find the model that a name stands for, and the base of an adapter."""

import contextlib
import hashlib
import re
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from paddock.errors import InputError
from paddock.settings import Settings
from paddock.store.folder import FolderLocation
from paddock.store.stream import copy_job, literal_job, stream
from paddock.submission.hub_url import is_hub_url, parse_hub_url
from paddock.submission.names import FILE, S3
from paddock.submission.request import NO_ADAPTER
from paddock.weights.source import contents
from paddock.weights.source.companions import find_companions
from paddock.weights.source.gguf import choose_gguf, read_gguf, tokenizer_files
from paddock.weights.source.repo import FolderRepo, Repo
from paddock.weights.source.s3 import S3Repo, content_digest
from paddock.weights.source.subfolder import Subfolder

_REPO_NAME = re.compile(r"\w[\w.-]*/\w[\w.-]*", re.ASCII)
# Older adapters name bases from before the Hub had organizations, such as `gpt2`.
_BASE_NAME = re.compile(r"(\w[\w.-]*/)?\w[\w.-]*", re.ASCII)
_NAME_THE_BASE = "Name the base model's `org/name` in `base_model` (`--base-model`)."


@dataclass(frozen=True)
class Source:
    repo: Repo
    """What was named, from its top."""
    model: Repo
    """Where the whole weights are."""
    adapter: Repo | None = None
    adapter_config: dict[str, Any] = field(default_factory=dict)
    may_be_merged: bool = False
    """The adapter lies beside the weights, and nobody has said whether they hold it."""
    named_base: Repo | None = None
    """The base that such an adapter names, if it is at hand."""
    warnings: tuple[str, ...] = ()

    def folder_digest(self) -> str:
        """Stands for the weights that lie in folders, which have no commit. Raises if any lack."""
        parts = [(self.model, contents.gguf_models(self.model))]
        if not contents.has_only_gguf(self.model):
            parts = [(self.model, contents.find_weights(self.model)[0])]
        if self.adapter:
            parts.append((self.adapter, contents.matching(self.adapter, contents.ADAPTER_WEIGHTS)))
        files = [file for repo, names in parts if not repo.commit for file in repo.files(names)]
        listing = [(file.name, file.size, file.modified_ns) for file in files]
        return hashlib.sha256(ascii(listing).encode()).hexdigest()


def parse_argument(text: str) -> tuple[str | Path, str | None, str | None]:
    """Read a typed folder, repo or Hub URL. The URL may name a revision and a subfolder."""
    typed = text.strip()
    if is_hub_url(typed) or re.match("https?://", typed):
        try:
            return parse_hub_url(typed)
        except ValueError as error:
            raise InputError(f"The source {error}.") from None
    if typed.startswith(S3):
        return typed, None, None
    if not typed:
        raise InputError("The source is empty.", "Give `org/name`, a Hub URL or a folder.")
    try:
        path = Path(text if Path(text).exists() else typed).expanduser()
        exists = path.exists()
    except (OSError, RuntimeError) as error:
        raise InputError(f"Cannot read {typed}: {getattr(error, 'strerror', error)}") from None
    is_name = _REPO_NAME.fullmatch(typed.partition("@")[0]) and not exists
    name, _, revision = typed.partition("@")
    return (name, revision or None, None) if is_name else (path, None, None)


def find_source(
    name: str | Path,
    *,
    revision: str = "main",
    subfolder: str | None = None,
    base_model: str | Path | None = None,
    settings: Settings,
    s3_client: Callable[[], Any] | None = None,
) -> Source:
    """A folder is named by a `Path`, or as `file:///folder` where the settings allow that."""
    name = _as_folder(name, settings)
    base_model = base_model and _as_folder(base_model, settings)
    repo = open_repo(name, revision, settings, s3_client)
    here = Subfolder(repo, subfolder) if subfolder else repo
    if isinstance(repo, S3Repo):
        repo.commit = here.commit = content_digest(here, revision)
    source = _with_base(Source(repo, here), base_model, settings, isinstance(name, Path))
    warnings = [
        f"{each.label} has been renamed to {each.renamed_to}."
        for each in dict.fromkeys((repo, source.model))
        if each.renamed_to
    ]
    if isinstance(here, Subfolder) and here.borrows_tokenizer:
        warnings.append(f"{here.label} has no tokenizer, so that of {repo.label} is used.")
    return replace(source, warnings=tuple(warnings))


def open_repo(
    name: str | Path, revision: str, settings: Settings, s3_client: Callable[[], Any] | None
) -> Repo:
    name = _as_folder(name, settings)
    if isinstance(name, str) and name.startswith(S3):
        return S3Repo(name, s3_client)
    if isinstance(name, str) and not _REPO_NAME.fullmatch(name):
        raise InputError(f"{name!r} is not a repo's name.", "Write it as `org/name`.")
    return _open(name, revision, settings)


def _as_folder(name: str | Path, settings: Settings) -> str | Path:
    is_folder = isinstance(name, str) and name.startswith(FILE) and settings.reads_folders
    return Path(str(name).removeprefix(FILE)) if is_folder else name


def _open(name: str | Path, revision: str, settings: Settings) -> Repo:
    if isinstance(name, Path):
        return FolderRepo(name)
    if not _BASE_NAME.fullmatch(name):
        raise InputError(f"{name!r} is not a repo's name.", "Write it as `org/name`.")
    if settings.models_dir and (settings.models_dir / name).is_dir():
        return FolderRepo(settings.models_dir / name, name)
    from paddock.weights.source.hub import HubRepo
    from paddock.weights.source.hub_refusals import RepoUnavailableError

    repo = HubRepo(name, revision)
    if (repo.private or repo.gated) and not settings.may_read_private(repo.renamed_to or name):
        raise RepoUnavailableError(
            f"{name} is {'private' if repo.private else 'gated'}, and not open to developers.",
            "Ask an admin to list it in PADDOCK_PRIVATE_REPOS, or to submit it.",
        )
    return repo


def _with_base(
    source: Source, chosen: str | Path | None, settings: Settings, may_be_folder: bool
) -> Source:
    here, is_whole = source.model, contents.has_whole_weights(source.model)
    has_tensors = not here.names.isdisjoint(contents.ADAPTER_WEIGHTS)
    has_adapter = contents.ADAPTER_CONFIG in here.names and (has_tensors or not is_whole)
    if chosen and not (is_whole if chosen == NO_ADAPTER else has_adapter):
        lacks = "whole weights" if chosen == NO_ADAPTER else "adapter"
        raise InputError(f"`base_model` is {chosen}, and {here.label} has no {lacks}.", "Drop it.")
    if not has_adapter or chosen == NO_ADAPTER:
        return source
    config = _read_adapter_config(here)
    source = replace(source, adapter=here, adapter_config=config)
    if chosen is None and is_whole:
        base = None
        with contextlib.suppress(InputError):
            base = _named_base(here, config, settings, may_be_folder)
        # One with an adapter of its own may be these very weights, and would prove nothing.
        is_another = base and contents.ADAPTER_CONFIG not in base.names
        return replace(source, may_be_merged=True, named_base=base if is_another else None)
    if chosen is None:
        base = _named_base(here, config, settings, may_be_folder)
    elif isinstance(chosen, Path):
        base = FolderRepo(chosen)
    else:
        name, _, revision = chosen.partition("@")
        base = _open(name, revision or "main", settings)
    if chosen and is_whole and base.label in (source.repo.label, here.label):
        return source
    if contents.ADAPTER_CONFIG in base.names and not contents.has_whole_weights(base):
        message = f"The base of {here.label}, {base.label}, is itself an adapter."
        raise InputError(message, _NAME_THE_BASE)
    return replace(source, model=base)


def _read_adapter_config(adapter: Repo) -> dict[str, Any]:
    where = adapter.describe(contents.ADAPTER_CONFIG)
    config = adapter.read_json(adapter.file(contents.ADAPTER_CONFIG))
    if (kind := config.get("peft_type", "LORA")) != "LORA":
        raise InputError(
            f"{where} has the peft_type {kind!r}, and only 'LORA' can be merged.",
            f"If the weights beside it hold it already, set `base_model` to `{NO_ADAPTER}`."
            if contents.has_whole_weights(adapter)
            else "Merge it yourself and submit the result.",
        )
    for key, kinds in (("r", (int,)), ("lora_alpha", (int, float))):
        if key in config and type(config[key]) not in kinds:
            raise InputError(
                f"{where} gives {key} as {config[key]!r}, and peft needs a whole number.",
                "Write it without quotes or a decimal point.",
            )
    return config


def _named_base(
    adapter: Repo, config: dict[str, Any], settings: Settings, may_be_folder: bool
) -> Repo:
    where = adapter.describe(contents.ADAPTER_CONFIG)
    name = str(config.get("base_model_name_or_path") or "")
    if may_be_folder and name and Path(name).is_dir():
        return FolderRepo(Path(name))
    if not _BASE_NAME.fullmatch(name):
        message = f"{where} gives {name!r} as the base model, which is not a repo."
        raise InputError(message, _NAME_THE_BASE)
    try:
        return _open(name, str(config.get("revision") or "main"), settings)
    except InputError as error:
        message = f"The base model that {where} names is out of reach. {error.message}"
        raise InputError(message, f"{error.hint or ''} {_NAME_THE_BASE}".strip()) from error


def fetch_tokenizer(
    name: str | Path,
    folder: Path,
    *,
    revision: str,
    subfolder: str | None = None,
    base_model: str | None = None,
    settings: Settings,
    s3_client: Callable[[], Any] | None = None,
) -> None:
    """Copy what it takes to format and count a prompt into `folder`, and no weights."""
    source = find_source(
        name,
        revision=revision,
        subfolder=subfolder,
        base_model=base_model,
        settings=settings,
        s3_client=s3_client,
    )
    if contents.has_only_gguf(model := source.model):
        gguf = read_gguf(model, choose_gguf(model, "auto"))
        files = tokenizer_files(gguf, model.describe(gguf.file.name))
        jobs = [literal_job(*entry) for entry in files.items()]
    else:
        companions = find_companions(model, source.adapter, extras=False)
        jobs = [copy_job(*entry) for entry in companions.values()]
    stream(jobs, FolderLocation(folder))
