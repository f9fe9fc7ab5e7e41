"""Make room in the model cache."""

import contextlib
import logging
import math
import os
import shutil
from pathlib import Path

from paddock.errors import PermanentError
from paddock.weights.progress import human_bytes
from paddock.weights.store.cache_entry import CacheEntry, entries
from paddock.weights.store.locks import try_lock_file, turn

log = logging.getLogger(__name__)

_LOCK = ".paddock-room"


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
    free = usage.free if usage.total else math.inf
    return free if capacity is None else min(free, capacity - used)
