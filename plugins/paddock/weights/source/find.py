"""Find the repo that a name stands for, and the files that go with its weights."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from paddock.errors import InputError
from paddock.settings import Settings
from paddock.submission.hub_url import is_hub_url, parse_hub_url
from paddock.weights.source import contents
from paddock.weights.source.repo import FolderRepo, Repo
from paddock.weights.store.folder import FolderLocation
from paddock.weights.store.reader import File, refuse_lfs_pointer
from paddock.weights.store.stream import copy_job, stream

_REPO_NAME = re.compile(r"\w[\w.-]*/\w[\w.-]*", re.ASCII)
# Older adapters name bases from before the Hub had organizations, such as `gpt2`.
_BASE_NAME = re.compile(r"(\w[\w.-]*/)?\w[\w.-]*", re.ASCII)

Companions = Mapping[str, tuple[Repo, File]]


class Source(NamedTuple):
    model: Repo
    adapter: Repo | None = None


def parse_argument(text: str) -> tuple[str | Path, str | None]:
    """Read what someone typed as a folder, a repo or a Hub URL. The URL may name a revision."""
    typed = text.strip()
    if is_hub_url(typed) or re.match("https?://", typed):
        try:
            return parse_hub_url(typed)[:2]
        except ValueError as error:
            raise InputError(f"The source {error}.") from None
    if not typed:
        raise InputError("The source is empty.", "Give `org/name`, a Hub URL or a folder.")
    try:
        path = Path(text if Path(text).exists() else typed).expanduser()
        exists = path.exists()
    except (OSError, RuntimeError) as error:
        raise InputError(f"Cannot read {typed}: {getattr(error, 'strerror', error)}") from None
    if exists or not _REPO_NAME.fullmatch(typed):
        return path, None
    return typed, None


def find_source(source: str | Path, revision: str, settings: Settings) -> Source:
    """Only a `Path` is read as a folder, so that a submission cannot name one."""
    if isinstance(source, Path):
        repo: Repo = FolderRepo(source)
    elif _REPO_NAME.fullmatch(source):
        repo = _open_named(source, revision, settings)
    else:
        raise InputError(f"{source!r} is not a repo's name.", "Write it as `org/name`.")
    if not contents.is_adapter(repo):
        return Source(repo)
    return Source(_open_base(repo, settings, may_be_folder=isinstance(source, Path)), repo)


def _open_named(name: str, revision: str, settings: Settings) -> Repo:
    if settings.models_dir and (settings.models_dir / name).is_dir():
        return FolderRepo(settings.models_dir / name, name)
    from paddock.weights.source.hub import HubRepo

    return HubRepo(name, revision)


def _open_base(adapter: Repo, settings: Settings, *, may_be_folder: bool) -> Repo:
    """The model that a LoRA adapter was trained on."""
    where = adapter.describe(contents.ADAPTER_CONFIG)
    config = adapter.read_json(adapter.file(contents.ADAPTER_CONFIG))
    if (kind := config.get("peft_type", "LORA")) != "LORA":
        raise InputError(
            f"{where} has the peft_type {kind!r}, and only 'LORA' can be merged.",
            "Merge it yourself and submit the result.",
        )
    for key, kinds in (("r", (int,)), ("lora_alpha", (int, float))):
        if key in config and type(config[key]) not in kinds:
            raise InputError(
                f"{where} gives {key} as {config[key]!r}, and peft needs a whole number.",
                "Write it without quotes or a decimal point.",
            )
    name = str(config.get("base_model_name_or_path") or "")
    if may_be_folder and name and Path(name).is_dir():
        base: Repo = FolderRepo(Path(name))
    elif _BASE_NAME.fullmatch(name):
        try:
            base = _open_named(name, str(config.get("revision") or "main"), settings)
        except InputError as error:
            message = f"The base model that {where} names is out of reach. {error.message}"
            raise InputError(message, error.hint) from error
    else:
        raise InputError(
            f"{where} gives {name!r} as the base model, which is not a repo.",
            "Set base_model_name_or_path to the base model's `org/name`.",
        )
    if contents.is_adapter(base):
        raise InputError(f"{where} names {name} as its base, which is itself an adapter.")
    return base


def find_companions(source: Source, *, extras: bool) -> Companions:
    """The tokenizer, chat templates and generation config, each from the adapter if it has one."""
    model, adapter = source
    repos = [adapter, model] if adapter else [model]
    owner = next((repo for repo in repos if contents.matching(repo, contents.VOCABULARY)), None)
    if owner is None:
        raise InputError(
            f"{repos[0].label} has no tokenizer: no tokenizer.json, tokenizer.model or vocab.json.",
            "Save the tokenizer beside the weights, with `tokenizer.save_pretrained`.",
        )
    # Tokenizers are often large enough for Git LFS, so a clone may hold only their pointers.
    for file in owner.files(contents.matching(owner, contents.VOCABULARY)):
        if not file.size:
            raise InputError(f"{owner.describe(file.name)} is empty, so there is no tokenizer.")
        if file.size < 256:
            refuse_lfs_pointer(owner.read_range(file, 0, file.size), owner.describe(file.name))
    chosen = dict.fromkeys(contents.matching(owner, contents.TOKENIZER), owner)
    if adapter and "tokenizer_config.json" in adapter.names:
        chosen["tokenizer_config.json"] = adapter
    groups = [contents.CHAT_TEMPLATES, contents.GENERATION]
    for patterns in groups:
        for repo in repos:
            names = contents.matching(repo, patterns)
            chosen.update(dict.fromkeys(names, repo))
            # The base's template file would win over a template in the adapter's config.
            inline = patterns is contents.CHAT_TEMPLATES and repo is adapter
            if names or (inline and _has_inline_template(repo)):
                break
    for repo in reversed(repos if extras else []):
        chosen.update(dict.fromkeys(contents.matching(repo, contents.EXTRAS), repo))
    if contents.CONFIG in model.names:
        chosen[contents.CONFIG] = model
    return {
        file.name: (repo, file)
        for repo in repos
        for file in repo.files(sorted(name for name in chosen if chosen[name] is repo))
    }


def _has_inline_template(repo: Repo) -> bool:
    name = "tokenizer_config.json"
    return name in repo.names and bool(repo.read_json(repo.file(name)).get("chat_template"))


def fetch_tokenizer(source: str | Path, folder: Path, *, revision: str, settings: Settings) -> None:
    """Copy what it takes to format and count a prompt into `folder`, and no weights."""
    companions = find_companions(find_source(source, revision, settings), extras=False)
    stream([copy_job(*entry) for entry in companions.values()], FolderLocation(folder))
