"""The model cache: artifacts on a disk that several processes, or pods, share.

What moves files is imported when it is needed, since every pod spec needs `entry_path`.
"""

import contextlib
import hashlib
import logging
import os
import threading
import time
from collections.abc import Iterator
from concurrent.futures import Future
from pathlib import Path
from typing import TYPE_CHECKING

from paddock.errors import PaddockError, PermanentError
from paddock.store.cache_entry import MODEL, CacheEntry
from paddock.store.locks import POLL_SECONDS, lock_file, turn

if TYPE_CHECKING:
    from paddock.store.fetch import StoredArtifact
    from paddock.store.location import Location

log = logging.getLogger(__name__)

HOLDER_PATIENCE_SECONDS = 10.0
STORE_PATIENCE_SECONDS = 5.0


def entry_path(uri: str) -> str:
    """The folder that holds the artifact's files, relative to the cache's root."""
    name = hashlib.sha256(uri.rstrip("/").encode()).hexdigest()[:24]
    return f"{name}/{MODEL}"


def _entry(root: Path, uri: str) -> CacheEntry:
    return CacheEntry((root / entry_path(uri)).parent)


def fill(root: Path, location: "Location") -> Path:
    """Fetch the artifact unless the cache has it, and return its folder. Nothing is evicted."""
    with held(root, location.uri, location, evicts=False) as entry:
        return entry.model


@contextlib.contextmanager
def held(
    root: Path, uri: str, location: "Location", *, evicts: bool = True, capacity: int | None = None
) -> Iterator[CacheEntry]:
    """The complete entry for `uri`, which nothing evicts meanwhile."""
    from paddock.store.cache_room import claim_room, free_spare_room
    from paddock.store.fetch import complete_manifest, fetch, find_artifact
    from paddock.store.folder import explained

    entry = _entry(root, uri)
    with contextlib.ExitStack() as holding:
        with explained("write", entry.path):
            if evicts and not complete_manifest(entry.model):
                free_spare_room(entry)
            # An entry that never got a file leaves no folder.
            holding.callback(_remove_if_bare, entry)
            holding.callback(os.close, lock_file(entry.holders, "an eviction", shared=True))
            cached = complete_manifest(entry.model)
            artifact = _find_if_reachable(location) if cached else find_artifact(location)
            if artifact and artifact.manifest != cached:
                with turn(entry.claim, f"another fetch of {uri}"):
                    # A fetch that was killed has left its claim.
                    entry.claim.write_text("")
                    if evicts and complete_manifest(entry.model) != artifact.manifest:
                        claim_room(entry, artifact.manifest.bytes, capacity, uri)
                    fetch(artifact, entry.model, all_ours=True)
            else:
                log.info("%s is in the cache already", uri)
        entry.touch()
        yield entry


def _find_if_reachable(location: "Location") -> "StoredArtifact | None":
    """S3's own retries take minutes on a silent network, and would hold up a restart."""
    from paddock.store.fetch import find_artifact

    answer: Future[StoredArtifact] = Future()

    def ask() -> None:
        try:
            answer.set_result(find_artifact(location))
        except Exception as error:
            answer.set_exception(error)

    threading.Thread(target=ask, daemon=True).start()
    try:
        return answer.result(STORE_PATIENCE_SECONDS)
    except PermanentError:
        raise
    except (PaddockError, TimeoutError) as error:
        log.warning("Going on with the cached files. %s", str(error) or "The store is silent.")
        return None


def _remove_if_bare(entry: CacheEntry) -> None:
    with contextlib.suppress(OSError):
        if not entry.model.exists():
            entry.try_remove(only_if_bare=True)


def evict(root: Path, uri: str) -> None:
    """Remove all that the cache has of `uri`. A holder gets a short while to leave."""
    from paddock.store.folder import explained

    entry, deadline = _entry(root, uri), time.monotonic() + HOLDER_PATIENCE_SECONDS
    with explained("delete", entry.path):
        while not entry.try_remove():
            if time.monotonic() > deadline:
                raise PaddockError(
                    f"{uri} cannot leave the model cache, because a service still uses it.",
                    "Try again once that service has stopped.",
                )
            time.sleep(POLL_SECONDS)
