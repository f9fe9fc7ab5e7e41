"""Upload a file in parallel parts while it is still being made.

boto3's transfer manager pulls from a file object on its own thread, and can neither be stopped
between parts by our progress callback nor share one bound on memory between files.
"""

import contextlib
import io
from concurrent.futures import Future, ThreadPoolExecutor

from paddock.errors import PaddockError
from paddock.store.location import Tick, Writer
from paddock.store.reader import MIB
from paddock.store.s3_bucket import PARALLEL_UPLOADS, Bucket, content_md5, error_code

_SMALLEST_PART = 8 * MIB
_MOST_PARTS = 10_000


def part_size(file_size: int) -> int:
    return max(_SMALLEST_PART, -(-file_size // _MOST_PARTS))


class S3Writer(Writer):
    def __init__(self, bucket: Bucket, key: str, size: int, confirm_lock: Tick) -> None:
        self._confirm_lock = confirm_lock
        self._bucket, self._key, self._unsent = bucket, key, size
        self._wanted = (key, size)
        self._uri = f"s3://{bucket.name}/{key}"
        self._part_size = part_size(size)
        # Not a bytearray, which botocore would have to send whole within the time to connect.
        self._part = io.BytesIO()
        self._pool = ThreadPoolExecutor(PARALLEL_UPLOADS, "paddock-upload")
        self._parts: list[Future[dict[str, object]]] = []
        self._failure: BaseException | None = None
        self._upload_id: str | None = None
        if size > self._part_size:
            with bucket.explained("write", self._uri):
                answer = bucket.call_creating("create_multipart_upload", Key=key)
            self._upload_id = answer["UploadId"]

    def write(self, data: memoryview, tick: Tick) -> None:
        while data:
            room = min(self._unsent, self._part_size) - self._part.tell()
            assert room, "more was written than the size that was announced"
            count = self._part.write(data[:room])
            data = data[count:]
            if self._upload_id and count == room:
                self._send_part(tick)

    def _send_part(self, tick: Tick) -> None:
        if self._failure:
            raise self._failure
        while not self._bucket.upload_slots.acquire(timeout=0.1):
            tick()
        future = self._pool.submit(self._upload, len(self._parts) + 1, self._part.getvalue())
        future.add_done_callback(self._part_ended)
        self._parts.append(future)
        self._unsent -= self._part.tell()
        self._part = io.BytesIO()

    def _upload(self, number: int, body: bytes) -> dict[str, object]:
        with self._bucket.explained("write", self._uri):
            answer = self._bucket.call(
                "upload_part",
                Key=self._key,
                UploadId=self._upload_id,
                PartNumber=number,
                Body=body,
                ContentMD5=content_md5(body),
            )
        return {"PartNumber": number, "ETag": answer["ETag"]}

    def _part_ended(self, future: Future[dict[str, object]]) -> None:
        if not future.cancelled():
            self._failure = self._failure or future.exception()
        self._bucket.upload_slots.release()

    def commit(self) -> None:
        self._pool.shutdown()
        self._confirm_lock()
        with self._bucket.explained("write", self._uri):
            if self._upload_id is None:
                self._bucket.put(self._key, self._part.getvalue())
            else:
                self._complete()

    def _complete(self) -> None:
        from botocore.exceptions import ClientError

        parts = {"Parts": [part.result() for part in self._parts]}
        try:
            self._bucket.call(
                "complete_multipart_upload",
                Key=self._key,
                UploadId=self._upload_id,
                MultipartUpload=parts,
            )
        except ClientError as error:
            # When the answer is lost, botocore asks again, about an upload that is an object now.
            if error_code(error) != "NoSuchUpload" or not self._is_stored():
                raise

    def _is_stored(self) -> bool:
        found = self._bucket.call("list_objects_v2", Prefix=self._key, MaxKeys=1)
        return any((e["Key"], e["Size"]) == self._wanted for e in found.get("Contents", ()))

    def abort(self) -> None:
        # A part that lands after the abort would be stored and billed.
        self._pool.shutdown(cancel_futures=True)
        if self._upload_id:
            with contextlib.suppress(PaddockError), self._bucket.explained("abort", self._uri):
                self._bucket.abort(self._key, self._upload_id)
