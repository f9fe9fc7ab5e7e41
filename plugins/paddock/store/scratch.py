"""Disk space for the few steps that need whole files."""

import contextlib
import os
import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path

from filelock import FileLock

from paddock.settings import Settings
from paddock.store.folder import explained, try_lock

_PREFIX = "paddock-scratch-"
_OWNER = ".owner"


@contextlib.contextmanager
def scratch_folder(settings: Settings) -> Iterator[Path]:
    """A folder that is removed afterwards, or by the next user if this process is killed."""
    root = settings.scratch_dir or settings.home / "scratch"
    with explained("write", root):
        root.mkdir(parents=True, exist_ok=True)
        with FileLock(root / ".lock"):
            for owner in root.glob(f"{_PREFIX}*/{_OWNER}"):
                with contextlib.suppress(OSError), owner.open("r+") as file:
                    if try_lock(file.fileno()):
                        shutil.rmtree(owner.parent, ignore_errors=True)
            folder = Path(tempfile.mkdtemp(prefix=_PREFIX, dir=root))
            descriptor = os.open(folder / _OWNER, os.O_RDWR | os.O_CREAT, 0o600)
            try_lock(descriptor)
    try:
        yield folder
    finally:
        shutil.rmtree(folder, ignore_errors=True)
        os.close(descriptor)
