"""An artifact's name: a hash of what it is made from, and how."""

import hashlib
import json

from paddock.store.manifest import FORMAT_VERSION, Recipe
from paddock.submission.names import S3
from paddock.weights.checkpoint.adapter import changes_shared_weights
from paddock.weights.checkpoint.read import Checkpoint
from paddock.weights.source import contents
from paddock.weights.source.repo import Repo


def artifact_key(checkpoint: Checkpoint, recipe: Recipe) -> str:
    weights = checkpoint.weights
    repos = [weights.repo]
    used = [(weights.repo, file) for file in (*weights.files, weights.index) if file]
    used += checkpoint.companions.values()
    if adapter := checkpoint.adapter:
        repos.append(repo := adapter.weights.repo)
        used += [(repo, f) for f in (repo.file(contents.ADAPTER_CONFIG), *adapter.weights.files)]

    def content(repo: Repo) -> object:
        files = sorted((f.name, f.size, f.modified_ns) for owner, f in used if owner is repo)
        # In S3 the commit is a digest of the content, which is the same wherever it lies.
        return [S3 if repo.label.startswith(S3) else repo.label, repo.commit or files]

    identity = [FORMAT_VERSION, recipe.model_dump(), list(map(content, repos))]
    text = json.dumps([*identity, *_departures(checkpoint)], sort_keys=True)
    return hashlib.sha256(text.encode()).hexdigest()[:32]


def _departures(checkpoint: Checkpoint) -> list[str]:
    """What sets the files apart from those that release 0.1.0 made of the same source.

    Each gives a new key. With none, an artifact of that release is right, and stays a cache hit.
    """
    weights = checkpoint.weights
    applies = {
        "repaired": weights.is_repaired,
        "shards": weights.index and contents.ONE_FILE in weights.repo.names,
        "untied": checkpoint.must_untie,
        "separated": changes_shared_weights(checkpoint),
        weights.files[0].name: checkpoint.gguf,
    }
    return [name for name, does in applies.items() if does]
