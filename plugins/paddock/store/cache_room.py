"""Make room in the model cache."""

import contextlib
import logging
import math
import os
import shutil
from pathlib import Path

from paddock.errors import PermanentError
from paddock.store.cache_entry import CacheEntry, entries
from paddock.store.locks import try_lock_file, turn
from paddock.store.progress import human_bytes

log = logging.getLogger(__name__)

_LOCK = ".paddock-room"
# Kept free for folders, lock files and manifests: this much, or a hundredth of a small volume.
_SPARE_BYTES = 64 << 20


def free_spare_room(entry: CacheEntry) -> None:
    """On a volume that is quite full, not even the folder for a lock can be made."""
    root = entry.path.parent
    if root.is_dir() and _volume_is_full(root):
        for other in sorted(entries(root), key=CacheEntry.last_used):
            if other != entry and _volume_is_full(root) and other.try_remove():
                log.info("Evicted %s, since the volume is full", other.path.name)


def _volume_is_full(root: Path) -> bool:
    usage = shutil.disk_usage(root)
    return usage.free < _spare(usage.total) // 2


def _spare(total: int) -> int:
    return min(_SPARE_BYTES, total // 100)


def claim_room(entry: CacheEntry, size: int, capacity: int | None, uri: str) -> None:
    """Evict until `entry` can grow to `size`, and keep other fetches off that room."""
    root = entry.path.parent
    with turn(root / _LOCK, "another fetch to make room"), contextlib.ExitStack() as locks:
        sizes = {other: other.size() for other in entries(root) if other != entry}
        unused = []
        for other in sizes:
            if (descriptor := try_lock_file(other.holders)) is not None:
                locks.callback(other.remove_if_empty)
                locks.callback(os.close, descriptor)
                unused.append(other)
        held = sizes.keys() - unused
        promised = sum(max(0, other.claimed_bytes() - sizes[other]) for other in held)
        present = entry.size()
        free = _free_bytes(root, capacity, present + sum(sizes.values()))
        room = present + free - promised
        if (most := room + sum(sizes[other] for other in unused)) < size:
            in_use = promised + sum(sizes[other] for other in held)
            raise PermanentError(
                f"The model cache is too full for {uri}: it needs {human_bytes(size)}, and at "
                f"most {human_bytes(max(most, 0))} can be made free. Other services use "
                f"{human_bytes(in_use)}.",
                "Enlarge the volume (PADDOCK_MODEL_CACHE_CLAIM), or deactivate other models.",
            )
        for other in sorted(unused, key=CacheEntry.last_used):
            if room < size:
                log.info("Evicting %s (%s)", other.path.name, human_bytes(sizes[other]))
                other.remove()
                room += sizes[other]
        entry.claim.write_text(str(size))


def _free_bytes(root: Path, capacity: int | None, used: int) -> float:
    usage = shutil.disk_usage(root)
    # Mounts of object stores report a size of zero.
    free = usage.free - _spare(usage.total) if usage.total else math.inf
    return free if capacity is None else min(free, capacity - used)
