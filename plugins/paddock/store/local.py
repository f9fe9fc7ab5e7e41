"""Read files of this machine."""

import os
from pathlib import Path

from paddock.errors import InputError, PaddockError
from paddock.store.reader import File


def local_threads() -> int:
    """Past eight, threads spend their time waiting for the interpreter's lock."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return min(cores or 2, 8)


def local_file(name: str, status: os.stat_result) -> File:
    return File(name, status.st_size, modified_ns=status.st_mtime_ns, changed_ns=status.st_ctime_ns)


def read_local(path: Path, file: File, start: int, buffer: memoryview) -> None:
    try:
        with path.open("rb") as opened:
            opened.seek(start)
            count = opened.readinto(buffer)
            now = os.fstat(opened.fileno())
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from error
    touched = file.changed_ns not in (None, now.st_ctime_ns)
    if count != len(buffer) or now.st_size != file.size or touched:
        raise PaddockError(
            f"{path} changed while it was being read.", "Try again once it is fully written."
        )
