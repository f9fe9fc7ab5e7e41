"""A location in S3, or on a server that speaks its protocol."""

import contextlib
import logging
import re
import threading
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from paddock.errors import InputError, PaddockError
from paddock.store.journal import unfinished_names
from paddock.store.location import LOCK, Location, Tick, Writer
from paddock.store.manifest import MANIFEST
from paddock.store.reader import MIB, File
from paddock.store.s3_bucket import UNSUPPORTED, Bucket, error_code
from paddock.store.s3_lock import S3Lock
from paddock.store.s3_retries import body_of, rereading, rounds
from paddock.store.s3_upload import S3Writer

log = logging.getLogger(__name__)

_BATCH = 1000
_DELETE_ROUNDS = 5

Target = dict[str, str]


def open_s3(path: str, make_client: Callable[[], Any] | None) -> "S3Location":
    bucket, _, prefix = path.partition("/")
    if not re.fullmatch(r"[\w.-]{3,255}", bucket):
        # The text is left out, because a URI of the form user:key@host would hold a secret.
        raise InputError("The S3 location has no valid bucket name.", "Write s3://bucket/prefix.")
    parts = [part for part in prefix.split("/") if part]
    return S3Location(Bucket(bucket, make_client), "".join(f"{part}/" for part in parts))


class S3Location(Location):
    def __init__(self, bucket: Bucket, prefix: str) -> None:
        # The prefix ends with a slash, or `m-v1` would also match `m-v10`.
        self._bucket, self._prefix = bucket, prefix
        self.uri = self.label = f"s3://{bucket.name}/{prefix}"
        self._lock: S3Lock | None = None

    def _child(self, name: str) -> "S3Location":
        return S3Location(self._bucket, f"{self._prefix}{name}/")

    def _pages(self, operation: str, name: str = "") -> Iterator[dict[str, Any]]:
        from botocore.exceptions import ClientError

        paginator = self._bucket.client.get_paginator(operation)
        try:
            yield from paginator.paginate(Bucket=self._bucket.name, Prefix=self._prefix + name)
        except ClientError as error:
            if error_code(error) != "NoSuchBucket":
                raise

    def children(self) -> list[str]:
        # Some servers go on listing a folder as a common prefix after its last object is gone.
        return sorted({name.partition("/")[0] for name in self.sizes() if "/" in name})

    def objects(self) -> Iterator[File]:
        with self._bucket.explained("list", self.uri):
            for page in self._pages("list_objects_v2"):
                for entry in page.get("Contents", ()):
                    if entry["Key"].rpartition("/")[2] not in ("", LOCK):
                        name = entry["Key"].removeprefix(self._prefix)
                        written = int(entry["LastModified"].timestamp() * 1e9)
                        yield File(name, entry["Size"], etag=entry.get("ETag"), changed_ns=written)

    def read_bytes(self, name: str) -> bytes | None:
        from botocore.exceptions import ClientError

        def read() -> bytes:
            answer = self._bucket.call("get_object", Key=self._prefix + name)
            with body_of(answer, self.uri + name) as body:
                return bytes(body.read())

        with self._bucket.explained("read", self.uri + name):
            try:
                return rereading(threading.Event())(read)
            except ClientError as error:
                if error_code(error) in ("NoSuchKey", "NoSuchBucket", "404"):
                    return None
                raise

    def read_into(self, file: File, start: int, buffer: memoryview, stop: threading.Event) -> None:
        uri, done = self.uri + file.name, 0

        def read_the_rest() -> None:
            nonlocal done
            while done < len(buffer) and not stop.is_set():
                wanted = f"bytes={start + done}-{start + len(buffer) - 1}"
                answer = self._bucket.call("get_object", Key=self._prefix + file.name, Range=wanted)
                with body_of(answer, uri) as body, contextlib.closing(body):
                    if not answer.get("ContentRange", "").endswith(f"/{file.size}"):
                        raise PaddockError(f"{uri} has changed in size.")
                    if file.etag and answer["ETag"].strip('"') != file.etag.strip('"'):
                        raise PaddockError(f"{uri} was overwritten while it was being read.")
                    while not stop.is_set() and (chunk := body.read(MIB)):
                        buffer[done : done + len(chunk)] = chunk
                        done += len(chunk)

        with self._bucket.explained("read", uri):
            rereading(stop, lambda: done)(read_the_rest)

    @contextlib.contextmanager
    def lock(self, tick: Tick) -> Iterator[None]:
        lock = S3Lock(self._bucket, self._prefix)
        lock.acquire(tick)
        self._lock = lock
        try:
            yield
        finally:
            self._lock = None
            if lock.release():
                self._drop_lock_versions()

    def _drop_lock_versions(self) -> None:
        with contextlib.suppress(PaddockError), self._bucket.explained("unlock", self.uri):
            pages = list(self._pages("list_object_versions", LOCK))
            for kind in ("Versions", "DeleteMarkers"):
                self._delete(
                    [
                        {"Key": entry["Key"], "VersionId": entry["VersionId"]}
                        for page in pages
                        for entry in page.get(kind, ())
                        if entry["Key"] == self._prefix + LOCK
                        # The latest version is the next holder's.
                        and not (kind == "Versions" and entry["IsLatest"])
                    ]
                )

    def _confirm_lock(self) -> None:
        """A writer that was paused, or cut off, must not write over its successor's work."""
        if lock := self._lock:
            lock.confirm()

    def write_bytes(self, name: str, data: bytes) -> None:
        self._confirm_lock()
        with self._bucket.explained("write", self.uri + name):
            self._bucket.put(self._prefix + name, data)

    def open_writer(self, name: str, size: int) -> Writer:
        self._confirm_lock()
        return S3Writer(self._bucket, self._prefix + name, size, self._confirm_lock)

    def delete(self, names: Iterable[str]) -> None:
        self._confirm_lock()
        self._delete([{"Key": self._prefix + name} for name in names])

    def _delete_batch(self, targets: list[Target]) -> list[dict[str, str]]:
        """The keys that were refused. The answer is a 200 even so, and botocore retries none."""
        batch = {"Objects": targets, "Quiet": True}
        errors: list[dict[str, str]] = rounds(
            _DELETE_ROUNDS,
            lambda errors: any(e.get("Code") in ("InternalError", "SlowDown") for e in errors),
        )(lambda: self._bucket.call("delete_objects", Delete=batch).get("Errors", []))
        return [e for e in errors if e.get("Code") not in ("NoSuchKey", "NoSuchVersion")]

    def _delete(self, targets: list[Target]) -> None:
        refused = []
        with self._bucket.explained("delete from", self.uri):
            for start in range(0, len(targets), _BATCH):
                refused += self._delete_batch(targets[start : start + _BATCH])
        if refused:
            first = refused[0]
            raise PaddockError(
                f"Cannot delete {len(refused)} of the objects in {self.uri}. "
                f"{first.get('Key')}: {first.get('Code')} ({first.get('Message')}).",
                "Check the bucket's policy and object locks, then try again.",
            )

    def _uploads(self) -> list[Target]:
        from botocore.exceptions import ClientError

        names = unfinished_names(self)
        with self._bucket.explained("list the uploads in", self.uri):
            try:
                pages = list(self._pages("list_multipart_uploads"))
                if not any(page.get("Uploads") for page in pages):
                    # MinIO lists an upload only when it is asked for that very key.
                    pages = [p for n in names for p in self._pages("list_multipart_uploads", n)]
            except ClientError as error:
                # This is a right of its own, which many policies for writers leave out.
                if error_code(error) not in UNSUPPORTED:
                    raise
                if names:
                    log.warning(
                        "A killed prepare may have left an upload open in %s. Allow "
                        "s3:ListBucketMultipartUploads, so that Paddock can abort it.",
                        self.uri,
                    )
                return []
        return [
            {"Key": upload["Key"], "UploadId": upload["UploadId"]}
            for page in pages
            for upload in page.get("Uploads", ())
            if upload["Key"].startswith(self._prefix)
        ]

    def children_with_uploads(self) -> list[str]:
        names = (upload["Key"].removeprefix(self._prefix) for upload in self._uploads())
        return sorted({name.partition("/")[0] for name in names if "/" in name})

    def abort_uploads(self) -> None:
        self._confirm_lock()
        for upload in self._uploads():
            with self._bucket.explained("abort an upload in", self.uri):
                self._bucket.abort(upload["Key"], upload["UploadId"])

    def delete_all(self) -> None:
        from botocore.exceptions import ClientError

        versioned = False
        with self._bucket.explained("delete", self.uri + MANIFEST):
            try:
                answer = self._bucket.call("delete_object", Key=self._prefix + MANIFEST)
                versioned = bool(answer.get("DeleteMarker"))
            except ClientError as error:
                if error_code(error) not in ("NoSuchBucket", "NoSuchKey"):
                    raise
        found_any = rounds(_DELETE_ROUNDS + 1, bool)(self._delete_what_is_listed, versioned)
        if found_any:
            raise PaddockError(
                f"{self.uri} is still not empty after {_DELETE_ROUNDS} rounds of deleting.",
                "Something may still be writing there. Try again.",
            )

    def _delete_what_is_listed(self, versioned: bool) -> bool:
        """Whether there was anything."""
        objects, markers = self._everything(versioned)
        if not (versioned or markers) and {o.get("VersionId") for o in objects} == {"null"}:
            # Naming even this version takes a right that a plain bucket does not need.
            objects = [{"Key": target["Key"]} for target in objects]
        if not objects and not markers and not self._uploads():
            return False
        self.abort_uploads()
        self._delete(objects)
        # Markers go last, since removing one brings back the version under it.
        self._delete(markers)
        return True

    def _everything(self, versioned: bool) -> tuple[list[Target], list[Target]]:
        """Every version of every object, and the delete markers."""
        from botocore.exceptions import ClientError

        def targets(kind: str) -> list[Target]:
            entries = [entry for page in pages for entry in page.get(kind, ())]
            return [{f: e[f] for f in ("Key", "VersionId") if e.get(f)} for e in entries]

        with self._bucket.explained("list", self.uri):
            try:
                pages = list(self._pages("list_object_versions"))
            except ClientError as error:
                # Listing versions is a right of its own, which a plain bucket does not need.
                if versioned or error_code(error) not in UNSUPPORTED:
                    raise
                pages = []
            if not targets("Versions"):
                pages += self._pages("list_objects_v2")
        return targets("Versions") + targets("Contents"), targets("DeleteMarkers")
