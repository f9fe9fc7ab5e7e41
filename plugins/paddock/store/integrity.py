"""Whether an artifact's files are still those that its manifest lists."""

import hashlib
import logging

from paddock.store.location import Location, Tick
from paddock.store.manifest import MANIFEST, Manifest
from paddock.store.reader import MIB, File

log = logging.getLogger(__name__)

_ALWAYS_HASHED_BYTES = 16 * MIB


def damaged_files(location: Location, manifest: Manifest, tick: Tick = lambda: None) -> list[str]:
    """The files that are missing, or have another size or content.

    Reading all weights would take as long as a prepare. So a large file is hashed only if it was
    written after the manifest, which a prepare writes last.
    """
    found = {file.name: file for file in location.objects()}
    completed_ns = (found[MANIFEST].changed_ns or 0) if MANIFEST in found else 0

    def is_intact(file: File) -> bool:
        if (stored := found.get(file.name)) is None or stored.size != file.size:
            return False
        if file.size > _ALWAYS_HASHED_BYTES and (stored.changed_ns or 0) <= completed_ns:
            return True
        digest = hashlib.sha256()
        for start in range(0, file.size, location.block_bytes):
            digest.update(location.read_range(file, start, location.block_bytes))
            tick()
        return digest.hexdigest() == file.sha256

    damaged = [file.name for file in manifest.listing() if not is_intact(file)]
    if damaged:
        log.warning("%s is missing or damaged", location.describe(damaged[0]))
    return damaged
