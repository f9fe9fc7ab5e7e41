"""Disk space for the few steps that need whole files."""

import contextlib
import os
import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path

from filelock import FileLock

from paddock.settings import Settings
from paddock.store.folder import explained
from paddock.store.locks import lock_file, try_lock_file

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
                with contextlib.suppress(OSError):
                    if (abandoned := try_lock_file(owner)) is not None:
                        shutil.rmtree(owner.parent, ignore_errors=True)
                        os.close(abandoned)
            folder = Path(tempfile.mkdtemp(prefix=_PREFIX, dir=root))
            descriptor = lock_file(folder / _OWNER, str(folder))
    try:
        yield folder
    finally:
        shutil.rmtree(folder, ignore_errors=True)
        os.close(descriptor)
