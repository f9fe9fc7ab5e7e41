"""Lock files that may be deleted, on a local disk or NFS.

`filelock` has no shared lock on a plain file. A process may also open a lock file, and get its
lock only after the holder has deleted it, so a lock counts only if its file still has the name.
"""

import contextlib
import errno
import fcntl
import logging
import os
import time
from collections.abc import Callable, Iterator
from pathlib import Path

log = logging.getLogger(__name__)

POLL_SECONDS = 0.05


def make_public(folder: Path) -> None:
    """Make the folder and its missing parents, open to other users whatever the umask is."""
    if not folder.is_dir():
        make_public(folder.parent)
        try:
            folder.mkdir()
        except FileExistsError:
            if os.path.lexists(folder) and not folder.is_dir():
                raise
        else:
            folder.chmod(folder.stat().st_mode | 0o755)


def try_lock_file(path: Path, *, shared: bool = False) -> int | None:
    """The descriptor that holds the lock until it is closed, or None if this try failed."""
    with contextlib.ExitStack() as on_failure:
        try:
            make_public(path.parent)
            # NFS grants an exclusive lock only on a file that is open for writing.
            descriptor = os.open(path, os.O_RDWR | os.O_CREAT, 0o666)
            on_failure.callback(os.close, descriptor)
            fcntl.flock(descriptor, (fcntl.LOCK_SH if shared else fcntl.LOCK_EX) | fcntl.LOCK_NB)
            if os.path.samestat(os.fstat(descriptor), path.stat()):
                on_failure.pop_all()
                return descriptor
        except OSError as error:
            if error.errno not in (errno.EWOULDBLOCK, errno.ENOENT, errno.ESTALE):
                raise
    return None


def lock_file(
    path: Path, other: str, *, shared: bool = False, tick: Callable[[], None] = lambda: None
) -> int:
    """Wait for the lock. `other` is what the log calls its holder."""
    started, told = time.monotonic(), False
    while (descriptor := try_lock_file(path, shared=shared)) is None:
        if not told and time.monotonic() - started > 0.5:
            log.info("Waiting for %s", other)
            told = True
        tick()
        time.sleep(POLL_SECONDS)
    return descriptor


@contextlib.contextmanager
def turn(path: Path, other: str, tick: Callable[[], None] = lambda: None) -> Iterator[None]:
    """Hold an exclusive lock, and leave no file behind."""
    descriptor = lock_file(path, other, tick=tick)
    try:
        yield
    finally:
        with contextlib.suppress(OSError):
            path.unlink()
        os.close(descriptor)
