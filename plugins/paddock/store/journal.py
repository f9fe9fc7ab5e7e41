"""Which files in a destination are ours, and which of them are finished.

The journal is the first file written and gives way to the manifest. It is what tells a killed
prepare's files from someone else's.
"""

import contextlib
from collections.abc import Iterator, Sequence

from pydantic import BaseModel, ValidationError

from paddock.errors import InputError
from paddock.store.integrity import damaged_files
from paddock.store.location import Location, Tick
from paddock.store.manifest import MANIFEST, FileName, Manifest, StoredFile, read_manifest

JOURNAL = "paddock-unfinished.json"


class _Entries(BaseModel):
    key: str
    installation: str | None
    names: list[FileName] = []
    finished: dict[FileName, StoredFile] = {}


class Journal:
    def __init__(
        self, dest: Location, key: str, installation: str | None, manifest: Manifest | None
    ) -> None:
        """Look at `dest` without changing it, and refuse it if it holds anything else."""
        self._dest = dest
        self._had_manifest = manifest is not None
        sizes = dest.sizes()
        earlier = self._earlier(key, installation, manifest, sizes)
        self._present = set(sizes) - {MANIFEST, JOURNAL}
        if others := sorted(self._present - set(earlier.names)):
            more = f" and {len(others) - 1} more" if len(others) > 1 else ""
            raise _occupied(dest, f"other files ({others[0]}{more})")
        finished = earlier.finished if earlier.key == key else {}
        self._entries = _Entries(
            key=key,
            installation=installation,
            finished={
                name: file for name, file in finished.items() if sizes.get(name) == file.size
            },
        )

    def _earlier(
        self, key: str, installation: str | None, manifest: Manifest | None, sizes: dict[str, int]
    ) -> _Entries:
        entries = _Entries(key=key, installation=installation)
        if manifest:
            if manifest.key != key:
                what = f"{manifest.source}, {manifest.quantization_mode}"
                raise _occupied(self._dest, f"another artifact ({what})")
            entries.names, entries.finished = list(manifest.files), manifest.files
        elif JOURNAL in sizes:
            try:
                entries = _Entries.model_validate_json(self._dest.read_bytes(JOURNAL) or b"")
            except ValidationError:
                raise _occupied(self._dest, f"a damaged {JOURNAL}") from None
            if entries.key != key and entries.installation != installation:
                raise _occupied(self._dest, "the unfinished work of another installation")
        elif self._dest.uri.rstrip("/").endswith(f"/artifacts/{key}"):
            # Only a deletion that was cut short leaves bare files under an artifact's own key.
            entries.names = list(sizes)
        return entries

    @property
    def finished(self) -> dict[str, StoredFile]:
        return self._entries.finished

    def begin(self, files: Sequence[tuple[str, int]]) -> None:
        """Claim these names, and drop whatever an earlier try left that is not among them."""
        wanted = dict(files)
        self._entries.finished = {
            name: file for name, file in self.finished.items() if wanted.get(name) == file.size
        }
        self._entries.names = sorted({*wanted, *self._present})
        # First, while the earlier journal still says which files were on their way.
        self._dest.abort_uploads()
        self._save()
        if self._had_manifest:
            self._dest.delete([MANIFEST])
        if stale := sorted(self._present - set(self.finished)):
            self._dest.delete(stale)

    def record(self, name: str, file: StoredFile) -> None:
        self.finished[name] = file
        self._save()

    def complete(self, manifest: Manifest) -> None:
        self._dest.write_bytes(MANIFEST, manifest.model_dump_json(indent=2).encode())
        self._dest.delete([JOURNAL])

    def discard(self) -> None:
        self._dest.delete(self._entries.names)
        self._dest.delete([JOURNAL])

    def _save(self) -> None:
        self._dest.write_bytes(JOURNAL, self._entries.model_dump_json().encode())


@contextlib.contextmanager
def writing(
    dest: Location, key: str, installation: str | None, tick: Tick
) -> Iterator[Manifest | Journal]:
    """The artifact's manifest if it is there intact, or else its journal, under the lock.

    A cache hit needs no lock, so it needs no right to write.
    """

    def look() -> tuple[Manifest | None, list[str] | None]:
        found = read_manifest(dest)
        return found, damaged_files(dest, found, tick) if found and found.key == key else None

    manifest, damaged = look()
    if manifest and damaged == [] and JOURNAL not in dest.sizes():
        yield manifest
        return
    with dest.lock(tick):
        manifest, damaged = look()
        if manifest and damaged == []:
            dest.delete([JOURNAL])
            yield manifest
            return
        journal = Journal(dest, key, installation, manifest)
        for name in damaged or ():
            journal.finished.pop(name, None)
        yield journal


def unfinished_names(dest: Location) -> list[str]:
    """The files that a prepare may have begun here, and has not finished."""
    try:
        entries = _Entries.model_validate_json(dest.read_bytes(JOURNAL) or b"")
    except ValidationError:
        return []
    return [name for name in entries.names if name not in entries.finished]


def _occupied(dest: Location, what: str) -> InputError:
    return InputError(
        f"{dest.uri} is not empty: it holds {what}. Nothing in it was changed.",
        "Choose a new or empty destination.",
    )
