"""Writers of one S3 prefix take turns, by conditional writes of one object.

The holder rewrites the object every few seconds. One that has stopped changing is taken over. No
step compares two machines' clocks. Where a server refuses or ignores conditions, a writer reads the
object back after a pause, and the last one to have written it has the lock (Fischer's algorithm).
"""

import contextlib
import logging
import threading
import time
import uuid
from email.utils import parsedate_to_datetime
from typing import NamedTuple

from paddock.errors import PaddockError
from paddock.store.location import LOCK, Tick
from paddock.store.s3_bucket import Bucket, content_md5, error_code

log = logging.getLogger(__name__)

EXPIRY_SECONDS = 10.0
_POLL_SECONDS = 0.25
_NO_CONDITIONS = ("NotImplemented", "MethodNotAllowed")
_OUTRUN = ("PreconditionFailed", "ConditionalRequestConflict", "NoSuchKey")


class _LockState(NamedTuple):
    etag: str
    owner: str | None
    age: float
    """By the server's clock."""


class S3Lock:
    def __init__(self, bucket: Bucket, prefix: str) -> None:
        self._bucket, self._key = bucket, prefix + LOCK
        self._uri = f"s3://{bucket.name}/{prefix}"
        self._owner = uuid.uuid4().hex
        self._etag: str | None = None
        self._written_at = 0.0
        self._has_conditions = True
        self._writing, self._released = threading.Lock(), threading.Event()

    def acquire(self, tick: Tick) -> None:
        with self._bucket.explained("lock", self._uri):
            self._wait_for_turn(tick)
        threading.Thread(target=self._keep, name="paddock-lock", daemon=True).start()

    def _wait_for_turn(self, tick: Tick) -> None:
        first_seen: dict[str, float] = {}
        while True:
            now, state = time.monotonic(), self._look()
            if state is None or state.owner == self._owner:
                is_free = True
            else:
                if not first_seen:
                    log.info("Waiting for another prepare of %s", self._uri)
                watched = now - first_seen.setdefault(state.etag, now)
                is_free = max(state.age, watched) > EXPIRY_SECONDS
            if is_free and self._write(state.etag if state else None) and self._is_ours(now):
                return
            tick()
            time.sleep(_POLL_SECONDS)

    def _is_ours(self, looked_at: float) -> bool:
        """Whether the write that followed a look at the object has won the lock."""
        took = time.monotonic() - looked_at
        # The object exists, so only a server that ignores conditions takes this write.
        if self._has_conditions and not self._write(None) and self._has_conditions:
            return True
        self._has_conditions = False
        # By then, a rival that also found the lock free has written it.
        time.sleep(max(EXPIRY_SECONDS / 5, 2 * took))
        state = self._look()
        return state is not None and state.etag == self._etag

    def _look(self) -> _LockState | None:
        from botocore.exceptions import ClientError

        try:
            answer = self._bucket.call("get_object", Key=self._key)
        except ClientError as error:
            if error_code(error) not in ("NoSuchKey", "NoSuchBucket"):
                raise
            return None
        answer["Body"].close()
        headers = answer["ResponseMetadata"]["HTTPHeaders"]
        owner, date = headers.get("x-amz-meta-owner"), headers.get("date")
        # Both times are in whole seconds.
        age = (parsedate_to_datetime(date) - answer["LastModified"]).total_seconds() if date else 0
        return _LockState(answer["ETag"], owner, age - 1)

    def _write(self, replacing: str | None) -> bool:
        """Write the object if its ETag is `replacing`, or for None if it does not exist."""
        from botocore.exceptions import ClientError

        try:
            if self._has_conditions and replacing:
                # Ceph and DigitalOcean Spaces match an ETag only without its quotes.
                return self._put(IfMatch=replacing) or self._put(IfMatch=replacing.strip('"'))
            if self._has_conditions:
                return self._put(IfNoneMatch="*")
        except ClientError as error:
            if error_code(error) not in _NO_CONDITIONS:
                raise
            self._has_conditions = False
        state = self._look()
        return (state.etag if state else None) == replacing and self._put()

    def _put(self, **condition: str) -> bool:
        from botocore.exceptions import ClientError

        body, started = uuid.uuid4().hex.encode(), time.monotonic()
        try:
            answer = self._bucket.call_creating(
                "put_object",
                Key=self._key,
                Body=body,
                ContentMD5=content_md5(body),
                Metadata={"owner": self._owner},
                **condition,
            )
        except ClientError as error:
            if error_code(error) not in _OUTRUN:
                raise
            return False
        self._etag, self._written_at = answer["ETag"], started
        return True

    def _keep(self) -> None:
        while not self._released.wait(EXPIRY_SECONDS / 10):
            # The next write to the prefix asks again, and reports what is wrong.
            with contextlib.suppress(PaddockError):
                self.confirm()

    def confirm(self) -> None:
        """Renew the lock if that is due, and fail if it is no longer ours."""
        with self._writing, self._bucket.explained("keep the lock on", self._uri):
            is_due = time.monotonic() - self._written_at > EXPIRY_SECONDS / 5
            if self._etag and is_due and not self._write(self._etag):
                # A write whose answer was lost is sent again, and then conflicts with itself.
                state = self._look()
                self._etag = state.etag if state and state.owner == self._owner else None
            if self._etag is None:
                raise PaddockError(
                    f"Another prepare, or a teardown, has taken over {self._uri}.", "Try again."
                )

    def release(self) -> bool:
        """Whether the bucket keeps versions. A lock that cannot be deleted expires."""
        self._released.set()
        with contextlib.suppress(PaddockError), self._bucket.explained("unlock", self._uri):
            self.confirm()
            with self._writing:
                self._etag = None
                return bool(self._bucket.call("delete_object", Key=self._key).get("DeleteMarker"))
        return False
