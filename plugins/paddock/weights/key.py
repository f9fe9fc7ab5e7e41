"""An artifact's name: a hash of what it is made from, and how."""

import hashlib
import json
from collections.abc import Iterable
from typing import NamedTuple

from paddock.store.location import Location
from paddock.store.manifest import FORMAT_VERSION, MANIFEST, Recipe, read_manifest
from paddock.store.reader import File
from paddock.submission.names import S3
from paddock.weights.checkpoint.adapter import changes_shared_weights
from paddock.weights.checkpoint.read import Checkpoint
from paddock.weights.source import contents
from paddock.weights.source.repo import Repo


class Keys(NamedTuple):
    """The keys that an artifact may have. They differ only for one that is made from a folder."""

    current: str
    earlier: str
    """That of releases up to 0.2.0, which misses a change that keeps a file's size and mtime."""
    changed_ns: int

    @classmethod
    def of(cls, identity: list[object], used: Iterable[tuple[Repo, File]]) -> "Keys":
        changes = sorted(file.changed_ns or 0 for repo, file in used if not repo.commit)
        earlier = _hashed(identity)
        return cls(_hashed([earlier, changes]) if changes else earlier, earlier, max([0, *changes]))

    def choose(self, location: Location) -> str:
        """The earlier key if `location` has its artifact, made since the source last changed."""
        manifest = read_manifest(location) if self.earlier != self.current else None
        if not (manifest and manifest.key == self.earlier):
            return self.current
        made = (f.modified_ns or f.changed_ns for f in location.objects() if f.name == MANIFEST)
        return self.earlier if (next(made, 0) or 0) >= self.changed_ns else self.current


def _hashed(identity: list[object]) -> str:
    return hashlib.sha256(json.dumps(identity, sort_keys=True).encode()).hexdigest()[:32]


def artifact_key(checkpoint: Checkpoint, recipe: Recipe) -> str:
    return artifact_keys(checkpoint, recipe).current


def artifact_keys(checkpoint: Checkpoint, recipe: Recipe) -> Keys:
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
    return Keys.of([*identity, *_departures(checkpoint)], used)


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
