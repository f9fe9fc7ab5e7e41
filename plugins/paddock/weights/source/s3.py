"""A checkpoint where training wrote it in S3. Nothing here can write."""

import hashlib
import itertools
import json
import threading
from collections.abc import Callable, Iterable
from typing import Any

from paddock.errors import InputError
from paddock.store.reader import File
from paddock.store.s3 import open_s3
from paddock.submission.names import S3
from paddock.weights.source import contents
from paddock.weights.source.repo import Repo

MAX_OBJECTS = 20_000
# Optimizer states and logs may change or go, and the model stays the same.
MODEL_FILES = (
    *contents.TOKENIZER,
    *contents.CHAT_TEMPLATES,
    *contents.EXTRAS,
    *("*config.json", "*.index.json", "*.safetensors", "*/*.safetensors", "*model*.bin", "*.gguf"),
)


class S3Repo(Repo):
    def __init__(self, uri: str, s3_client: Callable[[], Any] | None) -> None:
        self._location = open_s3(uri.removeprefix(S3), s3_client)
        self.label = self._location.uri.rstrip("/")
        listed = itertools.islice(self._location.objects(), MAX_OBJECTS + 1)
        self._files = {file.name: file for file in listed}
        if not 0 < len(self._files) <= MAX_OBJECTS:
            amount = f"over {MAX_OBJECTS:,}" if self._files else "no"
            raise InputError(
                f"{self.label} holds {amount} objects.", "Name the folder that holds config.json."
            )
        self.names = frozenset(self._files)

    def files(self, names: Iterable[str]) -> list[File]:
        return [self._files[name] for name in names]

    def read_into(self, file: File, start: int, buffer: memoryview, stop: threading.Event) -> None:
        self._location.read_into(file, start, buffer, stop)


def content_digest(checkpoint: Repo, revision: str) -> str:
    """What stands for a commit. A `revision` other than `main` is an earlier one, and must hold."""
    files = checkpoint.files(contents.matching(checkpoint, MODEL_FILES))
    listing = json.dumps([(file.name, file.size, file.etag) for file in files])
    digest = hashlib.sha256(listing.encode()).hexdigest()[:40]
    if revision not in ("main", digest):
        raise InputError(
            f"{checkpoint.label} now has the content {digest}, and not {revision}.",
            "To try what is there now, submit it without a revision.",
        )
    return digest
