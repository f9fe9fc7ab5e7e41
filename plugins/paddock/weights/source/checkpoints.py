"""The `checkpoint-*` folders that a trainer leaves in its output."""

import re
from collections.abc import Callable
from typing import Any

from paddock.settings import Settings
from paddock.weights.source import contents
from paddock.weights.source.find import open_repo
from paddock.weights.source.repo import Repo


def training_step(folder: str) -> int | None:
    found = re.search(r"(?:^|/)checkpoint-(\d{1,18})$", folder)
    return int(found[1]) if found else None


def checkpoints_in(repo: Repo) -> list[str | None]:
    """By step. If there are any, a model at the top comes last, as None."""
    marks = (contents.CONFIG, contents.ADAPTER_CONFIG)
    paths = (name.rpartition("/") for name in repo.names_below())
    folders = {folder for folder, _, name in paths if name in marks and "checkpoint-" in folder}
    found = sorted(folders, key=lambda folder: (training_step(folder) or 0, folder))
    return [*found, *[None] * bool(found and contents.has_model(repo))]


def checkpoint_folders(
    name: str, revision: str, settings: Settings, s3_client: Callable[[], Any] | None
) -> list[str | None]:
    return checkpoints_in(open_repo(name, revision, settings, s3_client))
