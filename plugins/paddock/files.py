"""Read the text files that people give us, and write our own so that a crash cannot tear them."""

import contextlib
import io
import os
import re
import tempfile
from collections.abc import Iterator
from pathlib import Path

from paddock.errors import InputError

# Among all the encodings that exist, a short file with one accent fits too many.
_READ = ["ascii", "cp1252", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32"]
# Windows's other code pages. They are too alike for a guess among them to be acted on.
_REFUSED = [
    *("cp874", "cp932", "cp949", "cp1250", "cp1251", "cp1253", "cp1254", "cp1255", "cp1256"),
    *("cp1257", "gb18030", "big5hkscs"),
]
# A few accents score about the same in several code pages, and are then taken as Western.
_CLEAR_LEAD = 0.01
# Long stretches of ASCII are left out of the sample, where they would outweigh a few Russian rows.
_LONG_ASCII = re.compile(rb"([\t-\r -~]{12})[\t-\r -~]+([\t-\r -~]{12})")
_SAMPLE_BYTES = 8 * 2**20
_HINT = "Save it as UTF-8, or name its encoding with `--encoding`."


def _choose_encoding(data: bytes, name: str, given: str | None) -> str:
    import chardet

    sample = _LONG_ASCII.sub(rb"\1\2", data)
    guesses = chardet.detect_all(
        sample,
        ignore_threshold=True,
        include_encodings=_READ + _REFUSED,
        max_bytes=len(sample) + 1,
        compat_names=False,
    )
    scores = {each["encoding"]: each["confidence"] for each in guesses}
    found = max(scores, key=lambda each: scores[each] + _CLEAR_LEAD * (each == "cp1252"))
    # A command's `--encoding` is for all of its files, of which some may be UTF-8.
    if given and found not in ("utf-8", "utf-8-sig"):
        return given
    if found is None:
        raise InputError(f"{name} is not a text file.", "Save it as UTF-8, without control codes.")
    if found in _REFUSED:
        hint = f"Save it as UTF-8, or give `--encoding {found}` (cp1252 for Western text)."
        raise InputError(f"{name} is not UTF-8, and its encoding looks like {found}.", hint)
    return "utf-8" if found == "ascii" else found


@contextlib.contextmanager
def _decoding(name: str, encoding: str) -> Iterator[None]:
    try:
        yield
    except LookupError:
        raise InputError(f"`{encoding}` is no encoding.", "Name one such as cp1251.") from None
    except UnicodeError:
        raise InputError(f"{name} is not a text file in {encoding}.", _HINT) from None


def decode(data: bytes, name: str, encoding: str | None = None) -> str:
    """Turn a file's bytes into text with `\\n` line ends, whichever way an editor saved it."""
    encoding = _choose_encoding(data, name, encoding)
    with _decoding(name, encoding):
        return io.TextIOWrapper(io.BytesIO(data), encoding).read().removeprefix("\ufeff")


def decode_lines(file: io.BufferedReader, name: str, encoding: str | None = None) -> Iterator[str]:
    """Yield the lines of a file from `open_bytes`. Its first 8 MiB decide the encoding."""
    encoding = _choose_encoding(file.peek(), name, encoding)
    with _decoding(name, encoding), io.TextIOWrapper(file, encoding) as lines:
        # Files joined end to end have a byte-order mark at each joint.
        yield from (line.removeprefix("\ufeff") for line in lines)


def open_bytes(path: Path) -> io.BufferedReader:
    try:
        return io.BufferedReader(io.FileIO(path), _SAMPLE_BYTES)
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from error


def read_bytes(path: Path) -> bytes:
    with open_bytes(path) as file:
        return file.read()


def read_text(path: Path, encoding: str | None = None) -> str:
    return decode(read_bytes(path), str(path), encoding)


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
