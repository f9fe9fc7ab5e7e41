"""A Hub repo at one commit, read by byte range.

huggingface_hub downloads whole files to disk, which is what streaming is meant to avoid.
"""

import logging
import os
import random
import re
import threading
import weakref
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar
from urllib.parse import quote

import httpx

from paddock.errors import InputError, PaddockError
from paddock.weights.source.hub_refusals import (
    TOKEN_HINT,
    RepoUnavailableError,
    TransientError,
    explain,
)
from paddock.weights.source.repo import Repo
from paddock.weights.store.reader import File

log = logging.getLogger(__name__)
T = TypeVar("T")

ATTEMPTS = 7
FIRST_PAUSE = 0.25
_MOST_REDIRECTS = 10


def endpoint() -> str:
    return (os.environ.get("HF_ENDPOINT") or "https://huggingface.co").rstrip("/")


def is_offline() -> bool:
    return os.environ.get("HF_HUB_OFFLINE", "").upper() in ("1", "ON", "YES", "TRUE")


def authorization() -> dict[str, str]:
    """The header that carries the token, if there is one."""
    from huggingface_hub import get_token

    if (token := get_token()) and not re.fullmatch(r"[!-~]+", token):
        raise InputError("The Hub token holds characters that no token has.", TOKEN_HINT)
    return {"Authorization": f"Bearer {token}"} if token else {}


class HubRepo(Repo):
    commit: str

    def __init__(self, name: str, revision: str = "main") -> None:
        if is_offline():
            raise RepoUnavailableError(
                f"HF_HUB_OFFLINE is set, so {name} cannot be read from the Hub.",
                "Unset it, or put the model in PADDOCK_MODELS_DIR.",
            )
        self.label = name
        self._revision = revision
        self._hub = httpx.URL(endpoint())
        self._authorization = authorization()
        self._client = httpx.Client(
            timeout=httpx.Timeout(60, connect=10),
            headers={"Accept-Encoding": "identity", "User-Agent": "paddock"},
        )
        weakref.finalize(self, self._client.close)
        self._links: dict[str, httpx.URL] = {}
        self._link_locks: dict[str, threading.Lock] = {}
        listing = self._retry(name, self._list)
        self.commit = listing["sha"]
        # The Hub redirects an old name, and the listing then has the new one.
        self._name = listing.get("id") or name
        if self._name.lower() != name.lower():
            self.renamed_to = self._name
            log.warning("%s has been renamed to %s", name, self._name)
        self.private = bool(listing.get("private"))
        self._entries = {entry["rfilename"]: entry for entry in listing.get("siblings") or []}
        self.names = frozenset(self._entries)

    def files(self, names: Iterable[str]) -> list[File]:
        with ThreadPoolExecutor(self.parallel_reads) as pool:
            return list(pool.map(self._file, names))

    def read_into(self, file: File, start: int, buffer: memoryview, stop: threading.Event) -> None:
        done = 0

        def fetch_rest() -> None:
            nonlocal done
            response = self._open_range(file, start + done, start + len(buffer) - 1)
            try:
                # A server that ignores ranges sends the file from its first byte.
                skip = start + done if response.status_code == 200 else 0
                for chunk in response.iter_bytes():
                    part = memoryview(chunk)[skip : skip + len(buffer) - done]
                    skip = max(skip - len(chunk), 0)
                    buffer[done : done + len(part)] = part
                    done += len(part)
                    if stop.is_set() or (done == len(buffer) and response.status_code == 200):
                        return
            finally:
                response.close()
            if done < len(buffer):
                raise TransientError(f"the answer ended at byte {start + done:,}")

        self._retry(self.describe(file.name), fetch_rest, stop, lambda: done)

    def _list(self) -> dict[str, Any]:
        path = f"api/models/{self.label}/revision/{quote(self._revision, safe='')}?blobs=true"
        response = self._send("GET", httpx.URL(f"{endpoint()}/{path}"))
        response.read()
        self._check(response, None)
        try:
            listing: dict[str, Any] = response.json()
            listing["sha"]
        except (ValueError, KeyError, TypeError):
            raise PaddockError(
                f"{self._hub.host} did not answer like a Hub when asked for {self.label}.",
                "Check HF_ENDPOINT and any proxy.",
            ) from None
        return listing

    def _file(self, name: str) -> File:
        entry = self._entries[name]
        if entry.get("size") is None:
            entry = self._entries[name] = self._retry(self.describe(name), lambda: self._head(name))
        if lfs := entry.get("lfs"):
            return File(name, entry["size"], sha256=lfs.get("sha256"))
        return File(name, entry["size"], git_sha1=entry.get("blobId"))

    def _head(self, name: str) -> dict[str, Any]:
        """Mirrors list files without sizes. The headers of a download say the same things."""
        response = self._resolve(name)
        tag = response.headers.get("x-linked-etag")
        size = response.headers.get("x-linked-size")
        if response.next_request and not size:
            response = self._send("HEAD", response.next_request.url)
            response.read()
            self._check(response, name)
        tag = (tag or response.headers.get("etag", "")).removeprefix("W/").strip('"')
        size = size or response.headers.get("content-length", "")
        if not size.isdecimal():
            raise PaddockError(f"The Hub does not tell the size of {self.describe(name)}.")
        return {
            "size": int(size),
            "lfs": {"sha256": tag} if re.fullmatch("[0-9a-f]{64}", tag) else None,
            "blobId": tag if re.fullmatch("[0-9a-f]{40}", tag) else None,
        }

    def _url(self, name: str) -> httpx.URL:
        return httpx.URL(f"{endpoint()}/{self._name}/resolve/{self.commit}/{quote(name)}")

    def _resolve(self, name: str) -> httpx.Response:
        """The Hub's own last answer about a file. For a large one, it leads to another host."""
        url = self._url(name)
        for _ in range(_MOST_REDIRECTS):
            response = self._send("HEAD", url, follow=False)
            response.read()
            if response.next_request is None:
                self._check(response, name)
                return response
            url = response.next_request.url
            if "x-linked-size" in response.headers or not self._is_hub(url):
                return response
        raise PaddockError(f"The Hub redirects {self.describe(name)} in a circle.")

    def _link(self, file: File) -> httpx.URL:
        """The Hub limits how often a file is resolved, so one link serves until it expires.

        It is asked for without a range, or it could be signed for that range alone.
        """
        if not file.sha256:
            return self._url(file.name)
        with self._link_locks.setdefault(file.name, threading.Lock()):
            if file.name not in self._links:
                response = self._resolve(file.name)
                self._links[file.name] = (response.next_request or response.request).url
            return self._links[file.name]

    def _open_range(self, file: File, first: int, last: int) -> httpx.Response:
        link = self._link(file)
        response = self._send("GET", link, {"Range": f"bytes={first}-{last}"})
        if response.status_code >= 300:
            response.close()
            if file.sha256 and response.status_code in (400, 401, 403, 404, 410):
                with self._link_locks[file.name]:
                    if self._links.get(file.name) == link:
                        del self._links[file.name]
                if link != self._url(file.name):
                    raise TransientError(f"{link.host} answered {response.status_code}")
            self._check(response, file.name)
        sent = response.headers.get("content-range", "")
        if response.status_code == 206 and not sent.startswith(f"bytes {first}-"):
            response.close()
            raise TransientError(f"asked for byte {first}, the server sent {sent!r}")
        return response

    def _send(
        self,
        method: str,
        url: httpx.URL,
        headers: dict[str, str] | None = None,
        *,
        follow: bool = True,
    ) -> httpx.Response:
        request = self._client.build_request(method, url, headers=headers)
        if self._is_hub(url):
            # httpx drops this header when a redirect leaves the host.
            request.headers.update(self._authorization)
        return self._client.send(request, stream=True, follow_redirects=follow)

    def _is_hub(self, url: httpx.URL) -> bool:
        return (url.scheme, url.netloc) == (self._hub.scheme, self._hub.netloc)

    def _check(self, response: httpx.Response, name: str | None) -> None:
        if response.status_code < 300:
            return
        if response.status_code == 401 and self._authorization and not self._is_hub(response.url):
            raise InputError(
                f"The Hub sent {self.label} on to {response.url.host}, which gets no token.",
                "Set HF_ENDPOINT to that host.",
            )
        raise explain(response, self.label, self._revision, name)

    def _retry(
        self,
        what: str,
        action: Callable[[], T],
        stop: threading.Event | None = None,
        position: Callable[[], int] = int,
    ) -> T:
        """Only tries that got no further count, so a flaky link still finishes a long read."""
        stop = stop or threading.Event()
        failures = 0
        while True:
            before = position()
            try:
                return action()
            except TransientError as error:
                cause, asked = str(error), error.pause
            except httpx.RequestError as error:
                cause, asked = f"{type(error).__name__}: {error}", 0.0
            failures = failures + 1 if position() == before else 1
            pause = max(FIRST_PAUSE * 2 ** (failures - 1) * random.uniform(0.75, 1.25), asked)
            if failures < ATTEMPTS and not stop.is_set():
                log.warning("Reading %s: %s. Trying again in %.1fs.", what, cause, pause)
            if failures >= ATTEMPTS or stop.wait(pause):
                raise PaddockError(
                    f"Cannot read {what} from {self._hub.host} after {failures} tries: {cause}.",
                    "Check the network and the Hub's status. For a private CA, set SSL_CERT_FILE.",
                )
