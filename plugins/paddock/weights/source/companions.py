"""The files that go with a model's weights."""

from collections.abc import Mapping

from paddock.errors import InputError
from paddock.store.reader import File, refuse_lfs_pointer
from paddock.weights.source import contents
from paddock.weights.source.repo import Repo

Companions = Mapping[str, tuple[Repo, File]]


def find_companions(model: Repo, adapter: Repo | None, *, extras: bool) -> Companions:
    """The tokenizer, chat templates and generation config, each from the adapter if it has one."""
    repos = [adapter, model] if adapter and adapter is not model else [model]
    owner = next((repo for repo in repos if contents.matching(repo, contents.VOCABULARY)), None)
    if owner is None and not contents.has_model(model):
        raise contents.no_checkpoint(model, f"{model.label} has no tokenizer.")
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
