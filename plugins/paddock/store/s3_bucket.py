"""One bucket's client, and what its errors mean."""

import base64
import contextlib
import hashlib
import logging
import os
import random
import threading
from collections.abc import Callable, Iterator
from typing import Any
from urllib.parse import urlsplit

from paddock.errors import PaddockError, PermanentError

log = logging.getLogger(__name__)

PARALLEL_UPLOADS = 8
FIRST_PAUSE = 0.5
UNSUPPORTED = ("NotImplemented", "MethodNotAllowed", "AccessDenied")
NETWORK_HINT = "Check the network and the endpoint (AWS_ENDPOINT_URL), then try again."
_ATTEMPTS = 6
_CREDENTIALS_HINT = "Check the Airflow connection or the AWS_* variables, and the bucket's policy."
_CREATED_MEANWHILE = ("BucketAlreadyOwnedByYou", "BucketAlreadyExists", "OperationAborted")
_DENIED = {
    "AccessDenied",
    "AllAccessDisabled",
    "InvalidAccessKeyId",
    "InvalidBucketName",
    "InvalidToken",
    "SignatureDoesNotMatch",
}


def client_config(theirs: Any = None) -> Any:
    """The botocore `Config` for Paddock's clients, with what `theirs` sets laid over it."""
    from botocore.config import Config

    ours = Config(
        max_pool_connections=32,
        connect_timeout=10,
        retries={"mode": "standard", "total_max_attempts": _ATTEMPTS},
        tcp_keepalive=True,
        # Many compatible servers reject botocore's trailing checksums. All know Content-MD5,
        # which every upload here carries, so the body need not be hashed for the signature too.
        request_checksum_calculation="when_required",
        response_checksum_validation="when_required",
        s3={"payload_signing_enabled": False},
    )
    return ours.merge(theirs).merge(Config(s3=ours.s3 | (theirs.s3 or {}))) if theirs else ours


def _default_client() -> Any:
    from botocore.session import Session

    if signer := os.environ.get("STORE_SIGNER_URL"):
        return _keyless_client(signer, os.environ.get("STORE_SIGNER_TOKEN", ""))
    return Session().create_client("s3", config=client_config())


def _keyless_client(signer: str, token: str) -> Any:
    """A client that can only read, by the links that `paddock.store.signer` gives it."""
    from botocore import UNSIGNED
    from botocore.awsrequest import AWSRequest
    from botocore.config import Config
    from botocore.httpsession import URLLib3Session
    from botocore.session import Session

    config = Config(signature_version=UNSIGNED, s3={"addressing_style": "path"})
    client = Session().create_client("s3", config=client_config(config))
    root = urlsplit(client.meta.endpoint_url).path.rstrip("/")
    http = URLLib3Session(timeout=10, max_pool_connections=32)

    def use_link(request: Any, **_: object) -> Any:
        url = signer + urlsplit(request.url).path.removeprefix(root)
        answer = http.send(AWSRequest("GET", url, {"Authorization": f"Bearer {token}"}).prepare())
        if answer.status_code != 307:
            # botocore takes it for the store's answer.
            return answer
        request.url = answer.headers["Location"]
        return None

    client.meta.events.register("before-send.s3.GetObject", use_link)
    return client


def error_code(error: Any) -> str:
    return str(error.response.get("Error", {}).get("Code", ""))


def content_md5(data: bytes) -> str:
    return base64.b64encode(hashlib.md5(data, usedforsecurity=False).digest()).decode()


def _add_content_md5(request: Any, **_: object) -> None:
    """botocore stopped sending this with batch deletes, and older servers insist on it."""
    if "Content-MD5" not in request.headers:
        request.headers["Content-MD5"] = content_md5(request.body)


def _pause_after_429(attempts: int, response: Any = None, **_: object) -> float | None:
    """AWS throttles with 503, which botocore retries. R2, GCS and proxies use 429."""
    if response and response[0].status_code == 429 and attempts < _ATTEMPTS:
        return FIRST_PAUSE * 2.0 ** (attempts - 1) * random.uniform(1, 1.5)
    return None


class Bucket:
    def __init__(self, name: str, make_client: Callable[[], Any] | None) -> None:
        self.name = name
        self._make_client = make_client or _default_client
        self._client: Any = None
        self._lock = threading.Lock()
        self.upload_slots = threading.Semaphore(PARALLEL_UPLOADS)
        """Shared by all writers, so the parts in memory are bounded however many files are open."""

    @property
    def client(self) -> Any:
        with self._lock:
            if self._client is None:
                try:
                    self._client = self._make_client()
                except ValueError as error:
                    raise PermanentError(f"Cannot reach S3: {error}.", _CREDENTIALS_HINT) from None
                register = self._client.meta.events.register
                register("before-sign.s3.DeleteObjects", _add_content_md5, unique_id="paddock-md5")
                register("needs-retry.s3", _pause_after_429, unique_id="paddock-429")
            return self._client

    def call(self, operation: str, **parameters: Any) -> dict[str, Any]:
        answer: dict[str, Any] = getattr(self.client, operation)(Bucket=self.name, **parameters)
        return answer

    def call_creating(self, operation: str, **parameters: Any) -> dict[str, Any]:
        """Asking first whether the bucket exists would take a right that writers often lack."""
        from botocore.exceptions import ClientError

        try:
            return self.call(operation, **parameters)
        except ClientError as error:
            if error_code(error) != "NoSuchBucket":
                raise
        self._create()
        return self.call(operation, **parameters)

    def _create(self) -> None:
        from botocore.exceptions import ClientError

        region = self.client.meta.region_name
        placed = region not in (None, "us-east-1", "aws-global", "auto")
        options = {"CreateBucketConfiguration": {"LocationConstraint": region}} if placed else {}
        try:
            self.call("create_bucket", **options)
            log.info("Created the bucket %s", self.name)
        except ClientError as error:
            if error_code(error) in _DENIED:
                raise PermanentError(
                    f"The bucket {self.name} does not exist, and creating it was refused "
                    f"({error_code(error)}).",
                    "Create the bucket, or allow s3:CreateBucket.",
                ) from None
            if error_code(error) not in _CREATED_MEANWHILE:
                raise

    def put(self, key: str, data: bytes) -> None:
        self.call_creating("put_object", Key=key, Body=data, ContentMD5=content_md5(data))

    def abort(self, key: str, upload_id: str) -> None:
        from botocore.exceptions import ClientError

        try:
            self.call("abort_multipart_upload", Key=key, UploadId=upload_id)
        except ClientError as error:
            if error_code(error) != "NoSuchUpload":
                raise

    @contextlib.contextmanager
    def explained(self, action: str, uri: str) -> Iterator[None]:
        from botocore import exceptions
        from urllib3.exceptions import SSLError

        try:
            yield
        except exceptions.ClientError as error:
            code = error_code(error)
            said = error.response.get("Error", {}).get("Message")
            message = f"Cannot {action} {uri}: the server answered {code} ({said})."
            if code in _DENIED:
                raise PermanentError(message, _CREDENTIALS_HINT) from None
            raise PaddockError(message) from None
        except (
            exceptions.NoCredentialsError,
            exceptions.PartialCredentialsError,
            exceptions.ProfileNotFound,
        ) as error:
            raise PermanentError(f"Cannot {action} {uri}: {error}.", _CREDENTIALS_HINT) from None
        except (exceptions.BotoCoreError, SSLError) as error:
            raise PaddockError(f"Cannot {action} {uri}: {error}.", NETWORK_HINT) from None
