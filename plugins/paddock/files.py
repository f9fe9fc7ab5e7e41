"""Read the text files that people give us, and write our own so that a crash cannot tear them."""

import os
import tempfile
from pathlib import Path

from paddock.errors import InputError

# Among all the encodings that exist, a short file with one accent fits too many.
_ENCODINGS = ["ascii", "cp1252", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32"]


def decode(data: bytes, name: str) -> str:
    """Turn a file's bytes into text with `\\n` line ends, whichever way an editor saved it."""
    import chardet

    found = chardet.detect(data, include_encodings=_ENCODINGS, max_bytes=len(data) + 1)
    refusal = InputError(f"{name} is not a text file.", "Save it as UTF-8, without control codes.")
    if found["encoding"] is None:
        raise refusal
    try:
        return data.decode(found["encoding"]).replace("\r\n", "\n").replace("\r", "\n")
    except UnicodeDecodeError:
        raise refusal from None


def read_bytes(path: Path) -> bytes:
    try:
        return path.read_bytes()
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from error


def read_text(path: Path) -> str:
    return decode(read_bytes(path), str(path))


def write_private(path: Path, text: str) -> None:
    """Replace `path` in one step, with a file that only its owner can read."""
    path.parent.mkdir(parents=True, exist_ok=True)
    descriptor, temporary = tempfile.mkstemp(dir=path.parent, prefix=f".{path.name}.")
    with os.fdopen(descriptor, "w", encoding="utf-8") as file:
        file.write(text)
    Path(temporary).replace(path)


def dags_folder() -> Path:
    """A wheel carries the DAGs inside the package, and a checkout keeps them beside `plugins`."""
    package = Path(__file__).parent
    return package / "dags" if (package / "dags").is_dir() else package.parents[1] / "dags"
