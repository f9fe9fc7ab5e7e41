"""One artifact's folder in the model cache, and its lock files."""

import contextlib
import os
import re
import shutil
from dataclasses import dataclass
from pathlib import Path

from paddock.store.locks import try_lock_file

MODEL = "model"


@dataclass(frozen=True)
class CacheEntry:
    path: Path

    @property
    def model(self) -> Path:
        return self.path / MODEL

    @property
    def holders(self) -> Path:
        """Locked shared by all who use or fill the entry, and exclusively to remove it."""
        return self.path / ".holders"

    @property
    def claim(self) -> Path:
        """Locked by the one who fetches. Its text is the size that the entry will reach."""
        return self.path / ".claim"

    def claimed_bytes(self) -> int:
        with contextlib.suppress(FileNotFoundError):
            return int(self.claim.read_text() or 0)
        return 0

    def size(self) -> int:
        total = 0
        for folder, _, names in os.walk(self.model):
            for name in names:
                with contextlib.suppress(FileNotFoundError):
                    total += Path(folder, name).lstat().st_size
        return total

    def touch(self) -> None:
        with contextlib.suppress(OSError):
            os.utime(self.model)

    def last_used(self) -> float:
        with contextlib.suppress(FileNotFoundError):
            return self.model.stat().st_mtime
        return 0

    def try_remove(self, *, only_if_bare: bool = False) -> bool:
        """Remove the entry unless someone holds it, and return whether it is gone."""
        if self.path.exists() and (descriptor := try_lock_file(self.holders)) is not None:
            try:
                if not (only_if_bare and self.model.exists()):
                    self.remove()
            finally:
                os.close(descriptor)
            self.remove_if_empty()
        return not self.path.exists()

    def remove(self) -> None:
        """The caller has the exclusive lock, and calls `remove_if_empty` after closing it."""
        for path in self.path.iterdir():
            if path.is_dir():
                shutil.rmtree(path)
            elif path != self.holders:
                path.unlink(missing_ok=True)
        # Last, since from here on a newcomer can lock a new file of this name.
        self.holders.unlink()

    def remove_if_empty(self) -> None:
        """NFS keeps a deleted file under another name for as long as it is open."""
        with contextlib.suppress(OSError):
            self.path.rmdir()


def entries(root: Path) -> list[CacheEntry]:
    """Whatever has another name or other contents is not the cache's."""
    found = []
    for path in root.iterdir():
        if re.fullmatch("[0-9a-f]{24}", path.name) and not path.is_symlink():
            with contextlib.suppress(FileNotFoundError, NotADirectoryError, PermissionError):
                names = {child.name for child in path.iterdir() if child.name[0] != "."}
                if names <= {MODEL}:
                    found.append(CacheEntry(path))
    return found
