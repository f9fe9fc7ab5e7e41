"""Turn a typed folder into a source that the gateway's installation can read."""

import hashlib
import os
import socket
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from paddock.cli.client import GatewayClient
from paddock.cli.output import err
from paddock.cli.prepare import progress_bar
from paddock.errors import InputError
from paddock.submission.hub_url import is_hub_url
from paddock.submission.names import FILE
from paddock.submission.request import NO_ADAPTER


def name_source(typed: str) -> str:
    """`file:///absolute/path` for a folder, and anything else as it was typed."""
    if "://" in typed or is_hub_url(typed) or not typed.strip():
        return typed
    try:
        path = Path(typed).expanduser()
        if path.is_dir():
            return f"{FILE}{path.resolve()}"
    except (OSError, RuntimeError) as error:
        raise InputError(f"Cannot read {typed}: {getattr(error, 'strerror', error)}") from None
    parts = typed.partition("@")[0].strip("/").split("/")
    if path.exists() or typed.startswith((".", "/", "~")) or len(parts) > 2:
        problem = "is a file, not a model's folder" if path.exists() else "does not exist"
        raise InputError(f"{typed} {problem}.", "Name the folder that holds config.json.")
    if len(parts) == 2 and path.parent.is_dir():
        err.print(f"The folder {typed} does not exist, so it is taken for a repo on the Hub.")
    return typed


def with_folders_named(request: Any) -> Any:
    """The request, with `name_source` applied to its model and its base."""
    if not isinstance(request, dict) or request.get("blend") or request.get("endpoint"):
        return request
    typed = {field: request.get(field) for field in ("model_repo", "base_model")}
    return request | {
        field: name_source(text)
        for field, text in typed.items()
        if isinstance(text, str) and text != NO_ADAPTER
    }


def submittable(client: GatewayClient, typed: str, subfolders: Sequence[str | None] = ()) -> str:
    """The `model_repo` for what was typed. A folder that cannot be read in place is uploaded.

    `subfolders` are the checkpoints in it that will be submitted, with None for its top.
    """
    if not (source := name_source(typed)).startswith(FILE):
        return source
    folder = Path(source.removeprefix(FILE))
    files = sorted({file for each in subfolders or [None] for file in _model_files(folder, each)})
    sources = client.call("GET", "/models/sources")
    if sources["reads_folders_on"] == socket.gethostname():
        return source
    if not sources["upload_prefix"]:
        raise InputError(
            f"{folder} has to be uploaded, and the installation has no place for that.",
            "Ask an admin to set PADDOCK_SOURCE_PREFIXES. "
            "Only for an admin does the local stack read a folder in place.",
        )
    return _upload(folder, files, sources["upload_prefix"])


def _model_files(folder: Path, subfolder: str | None) -> list[str]:
    """A checkpoint's files, relative to `folder`, without optimizer states and logs."""
    from paddock.weights.source import contents
    from paddock.weights.source.repo import FolderRepo
    from paddock.weights.source.s3 import MODEL_FILES
    from paddock.weights.source.subfolder import Subfolder

    top = FolderRepo(folder)
    repo = Subfolder(top, subfolder) if subfolder else top
    if not contents.has_model(repo):
        raise contents.no_checkpoint(repo, f"{folder} has no config.json.")

    def is_wanted(name: str) -> bool:
        parent = name.rpartition("/")[0]
        marks = {f"{parent}/{contents.CONFIG}", f"{parent}/{contents.ADAPTER_CONFIG}"}
        is_of_another_checkpoint = bool(marks & repo.names)
        return not (is_of_another_checkpoint or name.startswith("optimizer"))

    names = filter(is_wanted, contents.matching(repo, MODEL_FILES))
    return [Path(str(repo.local_path(name))).relative_to(top.path).as_posix() for name in names]


def _upload(folder: Path, names: list[str], prefix: str) -> str:
    """The place is named by the content, so nothing is overwritten, and a retry sends the rest."""
    from paddock.store.location import open_location
    from paddock.store.progress import ByteMeter
    from paddock.store.stream import copy_job, stream
    from paddock.weights.source.repo import FolderRepo

    repo, digest = FolderRepo(folder), hashlib.sha256()
    files = repo.files(names)
    with err.status(f"Reading {folder.name}"):
        for name in names:
            try:
                with (folder / name).open("rb") as file:
                    digest.update(os.fsencode(name) + hashlib.file_digest(file, "sha256").digest())
            except OSError as error:
                raise InputError(f"Cannot read {folder / name}: {error.strerror}.") from None
    # A submission's id is made from the last two parts.
    uri = f"{prefix}uploads/{digest.hexdigest()[:32]}/{'/'.join(folder.parts[1:][-2:])}"
    location = open_location(uri)
    present = location.sizes()
    missing = [file for file in files if present.get(file.name) != file.size]
    err.print(f"Uploading {len(missing)} of {len(files)} files to {uri}")
    with progress_bar(folder.name) as progress:
        meter = ByteMeter(progress, size := sum(file.size for file in missing))
        meter.start("Uploading", size)
        stream([copy_job(repo, file) for file in missing], location, meter.advance)
    return uri
