"""A Hub repo at one commit, read by byte range.

huggingface_hub downloads whole files to disk, which is what streaming is meant to avoid.
"""

import logging
import os
import re
import threading
import weakref
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar, cast

import httpx2
import huggingface_hub
import tenacity

from paddock.errors import InputError, PaddockError
from paddock.store.reader import File
from paddock.weights.source.hub_refusals import (
    TOKEN_HINT,
    RepoUnavailableError,
    TransientError,
    explain,
)
from paddock.weights.source.repo import Repo

log = logging.getLogger(__name__)
T = TypeVar("T")

ATTEMPTS = 7
FIRST_PAUSE = 0.25
_TIMEOUT = 60


def endpoint() -> str:
    return (os.environ.get("HF_ENDPOINT") or "https://huggingface.co").rstrip("/")


def is_offline() -> bool:
    return os.environ.get("HF_HUB_OFFLINE", "").upper() in ("1", "ON", "YES", "TRUE")


def authorization() -> dict[str, str]:
    """The header that carries the token, if there is one."""
    if (token := huggingface_hub.get_token()) and not re.fullmatch(r"[!-~]+", token):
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
        self.label, self._revision = name, revision
        self._hub, self._authorization = httpx2.URL(endpoint()), authorization()
        self._client = httpx2.Client(
            timeout=httpx2.Timeout(_TIMEOUT, connect=10),
            headers={"Accept-Encoding": "identity", "User-Agent": "paddock"},
            follow_redirects=True,
        )
        weakref.finalize(self, self._client.close)
        self._links: dict[str, str] = {}
        self._link_locks: dict[str, threading.Lock] = {}
        listing = self._retry(None, self._list)
        self.commit, self.private = str(listing.sha), bool(listing.private)
        self.gated = bool(listing.gated)
        # The Hub redirects an old name, and the listing then has the new one.
        if listing.id.lower() != name.lower():
            self.renamed_to = listing.id
        self._entries = {entry.rfilename: entry for entry in listing.siblings or []}
        self.names = frozenset(self._entries)

    def files(self, names: Iterable[str]) -> list[File]:
        with ThreadPoolExecutor(self.parallel_reads) as pool:
            return list(pool.map(self._file, names))

    def read_into(self, file: File, start: int, buffer: memoryview, stop: threading.Event) -> None:
        done = 0

        def fetch_more() -> None:
            """Only a try that gets no further fails, so a flaky link still ends a long read."""
            nonlocal done
            link, before = self._link(file), done
            headers = {"Range": f"bytes={start + done}-{start + len(buffer) - 1}"}
            # The client drops the token when a redirect leaves the host.
            headers |= self._authorization if self._is_hub(link) else {}
            try:
                with self._client.stream("GET", link, headers=headers) as response:
                    self._check_range(response, file, link, start + done)
                    # A server that ignores ranges sends the file from its first byte.
                    skip = start + done if response.status_code == 200 else 0
                    for chunk in response.iter_bytes():
                        part = memoryview(chunk)[skip : skip + len(buffer) - done]
                        skip = max(skip - len(chunk), 0)
                        buffer[done : done + len(part)] = part
                        done += len(part)
                        if stop.is_set() or (done == len(buffer) and response.status_code == 200):
                            return
            except httpx2.RequestError:
                if done == before:
                    raise
            if done == before:
                raise TransientError(f"the answer ended at byte {start + done:,}")

        while done < len(buffer) and not stop.is_set():
            self._retry(file.name, fetch_more, stop)

    def _list(self) -> huggingface_hub.ModelInfo:
        api = huggingface_hub.HfApi(endpoint(), token=False, headers=self._authorization)
        try:
            return api.model_info(
                self.label, revision=self._revision, files_metadata=True, timeout=_TIMEOUT
            )
        except huggingface_hub.errors.HFValidationError as error:
            raise RepoUnavailableError(f"{self.label} was not found: {error}") from None
        except (ValueError, KeyError, TypeError):
            raise PaddockError(
                f"{self._hub.host} did not answer like a Hub when asked for {self.label}.",
                "Check HF_ENDPOINT and any proxy.",
            ) from None

    def _file(self, name: str) -> File:
        entry = self._entries[name]
        if entry.size is None:
            # Mirrors list files without sizes. The headers of a download say the same things.
            found = self._retry(name, lambda: self._resolve(self._url(name)))
            size = found.size
            if size is None:
                size = self._retry(name, lambda: self._resolve(found.location)).size
            if size is None:
                raise PaddockError(f"The Hub does not tell the size of {self.describe(name)}.")
            entry.size, entry.blob_id = size, found.etag
        digest = entry.lfs.sha256 if entry.lfs else entry.blob_id or ""
        if re.fullmatch("[0-9a-f]{64}", digest):
            return File(name, entry.size, sha256=digest)
        return File(name, entry.size, git_sha1=digest if len(digest) == 40 else None)

    def _url(self, name: str) -> str:
        repo = self.renamed_to or self.label
        return huggingface_hub.hf_hub_url(repo, name, revision=self.commit, endpoint=endpoint())

    def _is_hub(self, url: str | httpx2.URL) -> bool:
        url = httpx2.URL(url)
        return (url.scheme, url.netloc) == (self._hub.scheme, self._hub.netloc)

    def _resolve(self, url: str) -> huggingface_hub.HfFileMetadata:
        # Left to itself, the client asks for a Xet file's description in place of a link.
        headers = {"Accept": "*/*"} | (self._authorization if self._is_hub(url) else {})
        return huggingface_hub.get_hf_file_metadata(url, False, _TIMEOUT, headers=headers)

    def _link(self, file: File) -> str:
        """The Hub limits how often a file is resolved, so one link serves until it expires.

        It is asked for without a range, or it could be signed for that range alone.
        """
        if not file.sha256:
            return self._url(file.name)
        with self._link_locks.setdefault(file.name, threading.Lock()):
            if file.name not in self._links:
                self._links[file.name] = self._resolve(self._url(file.name)).location
            return self._links[file.name]

    def _check_range(self, response: httpx2.Response, file: File, link: str, first: int) -> None:
        if file.sha256 and response.status_code in (400, 401, 403, 404, 410):
            with self._link_locks[file.name]:
                if self._links.get(file.name) == link:
                    del self._links[file.name]
            if link != self._url(file.name):
                raise TransientError(f"{response.url.host} answered {response.status_code}")
        response.raise_for_status()
        sent = response.headers.get("content-range", "")
        if response.status_code == 206 and not sent.startswith(f"bytes {first}-"):
            raise TransientError(f"asked for byte {first}, the server sent {sent!r}")

    def _explained(self, name: str | None, action: Callable[[], T]) -> T:
        try:
            return action()
        except httpx2.RequestError as error:
            raise TransientError(f"{type(error).__name__}: {error}") from None
        except (httpx2.HTTPStatusError, huggingface_hub.errors.HfHubHTTPError) as error:
            response = error.response
        if response.status_code == 401 and self._authorization and not self._is_hub(response.url):
            raise InputError(
                f"The Hub sent {self.label} on to {response.url.host}, which gets no token.",
                "Set HF_ENDPOINT to that host.",
            )
        raise explain(response, self.label, self._revision, name)

    def _retry(
        self, name: str | None, action: Callable[[], T], stop: threading.Event | None = None
    ) -> T:
        """`name` is the file that is asked for, or None for the listing."""
        what, stop = self.describe(name) if name else self.label, stop or threading.Event()
        growing = tenacity.wait_exponential(FIRST_PAUSE) + tenacity.wait_random(0, FIRST_PAUSE)

        def cause(state: tenacity.RetryCallState) -> TransientError:
            return cast(TransientError, state.outcome and state.outcome.exception())

        retrying = tenacity.Retrying(
            retry=tenacity.retry_if_exception_type(TransientError),
            stop=tenacity.stop_after_attempt(ATTEMPTS) | tenacity.stop_when_event_set(stop),
            wait=lambda state: max(growing(state), cause(state).pause),
            sleep=tenacity.sleep_using_event(stop),
            before_sleep=lambda state: log.warning(
                "Reading %s: %s. Trying again in %.1fs.", what, cause(state), state.upcoming_sleep
            ),
            reraise=True,
        )
        try:
            return retrying(lambda: self._explained(name, action))
        except TransientError as error:
            raise PaddockError(
                f"Cannot read {what} from {self._hub.host} after {ATTEMPTS} tries: {error}.",
                "Check the network and the Hub's status. For a private CA, set SSL_CERT_FILE.",
            ) from None
