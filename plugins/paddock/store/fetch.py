"""Bring an artifact from the store into a folder.

While a fetch is unfinished, its manifest waits in a work folder with the partial files. There it
says which of the folder's files are ours. Moving it up is the last step.
"""

import contextlib
import logging
import os
import time
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from paddock.errors import InputError, PermanentError
from paddock.store.folder import FolderLocation, explained
from paddock.store.location import Location
from paddock.store.locks import turn
from paddock.store.manifest import MANIFEST, Manifest, parse_manifest, read_manifest
from paddock.store.progress import ByteMeter, human_bytes
from paddock.store.transfer import Transfer, partial_name

log = logging.getLogger(__name__)

WORK = ".paddock-fetch"
_LOCK = "lock"


class StoredArtifact(NamedTuple):
    location: Location
    manifest: Manifest
    document: bytes
    """The manifest as it is stored, with any fields that this release does not know."""


def find_artifact(location: Location) -> StoredArtifact:
    try:
        document = location.read_bytes(MANIFEST)
    except PermanentError as error:
        if "AccessDenied" in error.message:
            error.hint = (
                f"{error.hint} Without s3:ListBucket, this is also S3's answer when the "
                "artifact does not exist."
            )
        raise
    if document is None:
        raise PermanentError(
            f"{location.uri} holds no complete artifact: it has no {MANIFEST}.",
            "Check the location, or prepare the model again.",
        )
    return StoredArtifact(location, parse_manifest(document, location.describe(MANIFEST)), document)


def complete_manifest(folder: Path) -> Manifest | None:
    """The folder's manifest, if its files are there at their sizes, and unchanged since it came."""
    with contextlib.suppress(PermanentError, OSError):
        if manifest := read_manifest(FolderLocation(folder)):
            completed = (folder / MANIFEST).stat().st_ctime_ns
            found = ((file, (folder / file.name).stat()) for file in manifest.listing())
            if all(now.st_size == f.size and now.st_mtime_ns <= completed for f, now in found):
                return manifest
    return None


def fetch(artifact: StoredArtifact, folder: Path, *, all_ours: bool = False) -> int:
    """Return the bytes read. With `all_ours`, whatever else the folder holds is deleted."""
    started, read = time.monotonic(), 0
    target, manifest = FolderLocation(folder), artifact.manifest
    folder = target.path
    with explained("write", folder):
        # A complete folder is not written to, so it may be read-only.
        if complete_manifest(folder) != manifest or (folder / WORK).exists():
            with _work_folder(folder) as work:
                if complete_manifest(folder) != manifest:
                    read = _complete(artifact, target, work, all_ours)
    log.info(
        "%s is in %s: read %s of %s in %.1fs",
        artifact.location.uri,
        folder,
        human_bytes(read),
        human_bytes(manifest.bytes),
        time.monotonic() - started,
    )
    return read


@contextlib.contextmanager
def _work_folder(folder: Path) -> Iterator[Path]:
    try:
        with turn(folder / WORK / _LOCK, f"another fetch into {folder}"):
            yield folder / WORK
    finally:
        # It stays if it holds something to resume, or the next fetch's lock.
        with contextlib.suppress(OSError):
            (folder / WORK).rmdir()


def _complete(artifact: StoredArtifact, target: FolderLocation, work: Path, all_ours: bool) -> int:
    folder, files = target.path, artifact.manifest.listing()
    if all_ours:
        ours = {name for name in target.sizes() if not name.startswith(f"{WORK}/")} - {MANIFEST}
    else:
        ours = _our_names(artifact, target, work)
    with contextlib.suppress(FileNotFoundError):
        (folder / MANIFEST).replace(work / MANIFEST)
    sizes, wanted = target.sizes(), {file.name: file.size for file in files}
    target.delete(name for name in ours & set(sizes) if sizes[name] != wanted.get(name))
    needed = {_LOCK, MANIFEST, *map(partial_name, files)}
    target.delete(f"{WORK}/{path.name}" for path in work.iterdir() if path.name not in needed)
    FolderLocation(work).write_bytes(MANIFEST, artifact.document)
    (work / MANIFEST).chmod(0o644)

    sizes = target.sizes()
    kept = sum(sizes.get(f.name) or sizes.get(f"{WORK}/{partial_name(f)}", 0) for f in files)
    target.require_room(artifact.manifest.bytes - kept)
    log.info("Fetching %s (%s)", artifact.location.uri, human_bytes(artifact.manifest.bytes))
    if kept:
        log.info("Resuming: %s are here already, and will be checked", human_bytes(kept))
    meter = ByteMeter(None, artifact.manifest.bytes)
    meter.start("Fetching", artifact.manifest.bytes - kept, kept)
    read = Transfer(artifact.location, folder, work).run(files, meter.advance)
    (work / MANIFEST).replace(folder / MANIFEST)
    return read


def _our_names(artifact: StoredArtifact, target: FolderLocation, work: Path) -> set[str]:
    """The files that an earlier fetch put here. Refuses a folder where others are in the way."""

    def occupied(what: str) -> InputError:
        return InputError(
            f"{target.uri} holds {what}. Nothing in it was changed.",
            "Choose a new or empty destination.",
        )

    source = artifact.location
    if isinstance(source, FolderLocation) and source.path.samefile(target.path):
        raise occupied("the stored artifact itself, which lacks some of its files")
    earlier = read_manifest(target)
    if earlier and earlier.key != artifact.manifest.key:
        raise occupied(f"another artifact ({earlier.source}, {earlier.quantization_mode})")
    earlier = earlier or read_manifest(FolderLocation(work))
    ours = set(earlier.files if earlier else ())
    for name in artifact.manifest.files:
        if name not in ours and os.path.lexists(target.path / name):
            raise occupied(f"a {name} that Paddock did not put there")
    return ours
