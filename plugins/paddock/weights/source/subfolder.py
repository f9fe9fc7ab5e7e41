"""One folder of a repo, seen as a repo of its own."""

import threading
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

from paddock.errors import InputError
from paddock.store.reader import File, stays_inside
from paddock.weights.source import contents
from paddock.weights.source.repo import Repo


class SubfolderError(InputError):
    pass


class Subfolder(Repo):
    def __init__(self, repo: Repo, folder: str) -> None:
        if not stays_inside(folder):
            raise InputError(f"The subfolder {folder!r} is not a path inside the repo.")
        self._repo, self.label = repo, f"{repo.label}/{folder}"
        self.commit, self.parallel_reads = repo.commit, repo.parallel_reads
        self._paths = {name: f"{folder}/{name}" for name in repo.names_in(folder)}
        self.names = frozenset(self._paths)
        if not contents.has_model(self):
            fault = contents.no_checkpoint(repo, f"{repo.label} has no checkpoint in {folder!r}.")
            raise SubfolderError(fault.message, fault.hint)
        # A trainer often saves the tokenizer only once, above its checkpoints.
        self.borrows_tokenizer = bool(
            contents.matching(repo, contents.VOCABULARY)
            and not contents.matching(self, contents.VOCABULARY)
        )
        borrowed = (*contents.TOKENIZER, *contents.CHAT_TEMPLATES) * self.borrows_tokenizer
        for name in contents.matching(repo, (*borrowed, *contents.LICENCES)):
            self._paths.setdefault(name, name)
        self.names = frozenset(self._paths)

    def files(self, names: Iterable[str]) -> list[File]:
        names = list(names)
        found = self._repo.files(self._paths[name] for name in names)
        return [replace(file, name=name) for name, file in zip(names, found, strict=True)]

    def read_into(self, file: File, start: int, buffer: memoryview, stop: threading.Event) -> None:
        self._repo.read_into(replace(file, name=self._paths[file.name]), start, buffer, stop)

    def local_path(self, name: str) -> Path | None:
        return self._repo.local_path(self._paths[name])
