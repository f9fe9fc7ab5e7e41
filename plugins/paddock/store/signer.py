"""A server that lets models' pods read the store without holding any of its keys.

It answers `GET /bucket/key` with a redirect to a signed link for that one object. A link is signed
for each read, so a pod that starts months after it was defined holds nothing that has expired.
"""

import functools
import hmac
import logging
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any
from urllib.parse import unquote
from xml.sax.saxutils import escape

from botocore.config import Config
from botocore.exceptions import BotoCoreError, ClientError
from botocore.session import Session

from paddock.store.location import open_location
from paddock.store.reader import stays_inside

log = logging.getLogger(__name__)

# As far as S3 lets two clocks differ.
_LINK_SECONDS = 900


@functools.cache
def _signing_client(bucket: str) -> Any:
    """A client for the bucket's own region, since AWS does not redirect a link for another."""
    config = Config(signature_version="s3v4")
    client = Session().create_client("s3", config=config)
    if not client.meta.endpoint_url.endswith(".amazonaws.com"):
        return client
    try:
        answer = client.head_bucket(Bucket=bucket)
    except ClientError as error:
        # A refusal names the region too.
        answer = error.response
    region = answer["ResponseMetadata"]["HTTPHeaders"].get("x-amz-bucket-region")
    regional = config.merge(Config(s3={"addressing_style": "virtual"}))
    return Session().create_client("s3", region_name=region, config=regional)


class Signer(ThreadingHTTPServer):
    """Signs reads below `stores`, for callers that have `token`."""

    # Each fetch opens 16 connections at once.
    request_queue_size = 256

    def __init__(self, address: tuple[str, int], stores: list[str], token: str) -> None:
        self.stores = tuple(open_location(uri).uri for uri in stores)
        self.authorization = f"Bearer {token}".encode()
        super().__init__(address, _Handler)


class _Handler(BaseHTTPRequestHandler):
    server: Signer
    protocol_version = "HTTP/1.1"
    timeout = 60

    def do_GET(self) -> None:
        bucket, _, key = unquote(self.path).removeprefix("/").partition("/")
        given = self.headers.get("Authorization", "").encode()
        if not hmac.compare_digest(given, self.server.authorization):
            self._refuse(HTTPStatus.FORBIDDEN, "AccessDenied", "STORE_SIGNER_TOKEN is wrong")
        elif not (stays_inside(key) and f"s3://{bucket}/{key}".startswith(self.server.stores)):
            self._refuse(HTTPStatus.FORBIDDEN, "AccessDenied", "it is in none of Paddock's stores")
        else:
            self._redirect(bucket, key)

    def _redirect(self, bucket: str, key: str) -> None:
        try:
            link = _signing_client(bucket).generate_presigned_url(
                "get_object", {"Bucket": bucket, "Key": key}, _LINK_SECONDS
            )
        except BotoCoreError as error:
            reason = f"paddock-signer cannot sign: {error}"
            self._refuse(HTTPStatus.SERVICE_UNAVAILABLE, "ServiceUnavailable", reason)
            return
        self.send_response_only(HTTPStatus.TEMPORARY_REDIRECT)
        self.send_header("Location", link)
        self.send_header("Content-Length", "0")
        self.end_headers()

    def _refuse(self, status: HTTPStatus, code: str, reason: str) -> None:
        """Answer as S3 would, so that the caller's client retries or reports it."""
        log.warning("Refused %r: %s", self.path, reason)
        body = f"<Error><Code>{code}</Code><Message>{escape(reason)}</Message></Error>".encode()
        self.send_response_only(status)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)
