"""HTTP calls to models: pooled, with a deadline, and retried when a connection is reset."""

import asyncio
import contextlib
import urllib.request
from collections.abc import AsyncGenerator, Awaitable, Callable, Iterator
from dataclasses import replace
from functools import lru_cache, partial
from typing import Self, TypeVar

import aiohttp
import msgspec
from aiohttp.http import HttpProcessingError
from urllib3.exceptions import InvalidHeader
from urllib3.util import Retry

from paddock.errors import ReplyError
from paddock.responders.clients.llamacpp import LlamaServer
from paddock.responders.clients.protocol import (
    Completion,
    Json,
    Sampling,
    Target,
    completion_body,
    read_prompt_logprobs,
    scoring_body,
)
from paddock.responders.clients.wire import NoReplyError, error_message, parse_json, read_completion

T = TypeVar("T")
MAX_RESETS = 2
# Of an outside model. A stream spends about 300 bytes on each token.
MAX_ANSWER_BYTES, MAX_STREAM_BYTES = 4 << 20, 32 << 20
_RESETS = (aiohttp.ServerDisconnectedError, aiohttp.ClientOSError, aiohttp.ClientPayloadError)


class EngineError(ReplyError):
    """`status` is the engine's HTTP status, or None if it gave no answer."""

    def __init__(self, target: Target, what: str, status: int | None = None) -> None:
        # Providers quote a key that they refuse, and developers read these errors.
        what = what.replace(target.api_key, "***") if target.api_key else what
        super().__init__(f"{target.user or target.model}: {what[:560].strip()}")
        self.status = status


class EngineTimeoutError(EngineError):
    pass


class EngineClient:
    """On aiohttp, whose pool costs the same with hundreds of connections as with one."""

    def __init__(self, timeout: float) -> None:
        self._timeout = timeout
        self._base_urls: dict[str, str] = {}
        self._llama = lru_cache(maxsize=256)(self._open_llama)

    async def __aenter__(self) -> Self:
        self._session = aiohttp.ClientSession(
            # Under the 5 s after which uvicorn and llama-server close an idle connection.
            connector=aiohttp.TCPConnector(limit=0, keepalive_timeout=4),
            timeout=aiohttp.ClientTimeout(total=self._timeout, sock_connect=5),
            read_bufsize=2**20,
        )
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self._session.close()

    async def complete(self, target: Target, prompt: list[int], sampling: Sampling) -> Completion:
        if target.dialect == "llamacpp":
            once = partial(self._llama(target).complete, prompt, sampling)
            completion, resets = await self._retry(target, once)
            return replace(completion, resets=resets)
        return await self.post(target, "completions", completion_body(target, prompt, sampling))

    async def post(self, target: Target, route: str, body: Json) -> Completion:
        """Call `/v1/completions` or `/v1/chat/completions` of any OpenAI-compatible server."""
        answer, resets = await self._retry(target, partial(self._ask, target, f"v1/{route}", body))
        with self._explaining(target, []):
            return replace(read_completion(answer), resets=resets)

    async def ask(self, target: Target, route: str, body: Json) -> tuple[Completion, Json]:
        """Like `post`, and also gives the answer as it came."""
        answer, _ = await self._retry(target, partial(self._ask, target, f"v1/{route}", body))
        with self._explaining(target, []):
            return read_completion(answer), answer

    async def listen(
        self, target: Target, route: str, body: Json
    ) -> AsyncGenerator[Completion, None]:
        """Like `post`, for a body that asks for a stream."""
        with self._explaining(target, []):
            async with contextlib.aclosing(self._pieces(target, route, body)) as pieces:
                async for piece in pieces:
                    yield piece

    async def score(self, target: Target, ids: list[int]) -> list[float] | None:
        """The log-probabilities of the tokens after the first, or None if the engine gives none."""
        if "prompt_logprobs" in target.omit_fields:
            return None

        async def once() -> list[float] | None:
            if target.dialect == "llamacpp":
                return await self._llama(target).score(ids)
            answer = await self._ask(target, "v1/completions", scoring_body(target, ids))
            return read_prompt_logprobs(answer, ids)

        logprobs, _ = await self._retry(target, once)
        return logprobs

    async def rewards(self, target: Target, body: Json) -> list[float]:
        """Ask a reward model's service for the score of each reply."""
        answer, _ = await self._retry(target, partial(self._ask, target, "v1/rewards", body))
        return list(map(float, answer["scores"]))

    async def stream(
        self, target: Target, prompt: list[int], sampling: Sampling
    ) -> AsyncGenerator[Completion, None]:
        """Pieces of the replies. The last one has the count of tokens."""
        resets: list[Exception] = []
        has_begun = False
        with self._explaining(target, resets):
            while True:
                if target.dialect == "llamacpp":
                    pieces = self._llama(target).stream(prompt, sampling)
                else:
                    body = completion_body(target, prompt, sampling, stream=True)
                    pieces = self._pieces(target, "completions", body)
                try:
                    async with contextlib.aclosing(pieces):
                        async for piece in pieces:
                            has_begun = True
                            yield piece
                    return
                except _RESETS as error:
                    if has_begun:
                        raise
                    await _count_reset(error, resets)

    async def _retry(self, target: Target, once: Callable[[], Awaitable[T]]) -> tuple[T, int]:
        """What `once` gives, and how many resets came before."""
        resets: list[Exception] = []
        with self._explaining(target, resets):
            async with asyncio.timeout(self._timeout):
                while True:
                    try:
                        return await once(), len(resets)
                    except _RESETS as error:
                        await _count_reset(error, resets)

    def _open_llama(self, target: Target) -> LlamaServer:
        ask, listen = partial(self._ask, target), partial(self._listen, target)
        return LlamaServer(ask, listen, target.max_replies)

    async def _pieces(
        self, target: Target, route: str, body: Json
    ) -> AsyncGenerator[Completion, None]:
        has_replied = False
        async with contextlib.aclosing(self._listen(target, f"v1/{route}", body)) as events:
            async for event in events:
                piece = read_completion(event, is_whole=False)
                has_replied |= any(each.text or each.finish_reason for each in piece.replies)
                yield piece
        if not has_replied:
            raise NoReplyError("the engine gave no reply")

    async def _ask(self, target: Target, path: str, body: Json) -> Json:
        async with await self._open(target, path, body) as response:
            answer: Json = parse_json(await _read(target, response))
            return answer

    async def _listen(self, target: Target, path: str, body: Json) -> AsyncGenerator[Json, None]:
        is_openai, size = path.startswith("v1/"), 0
        async with await self._open(target, path, body) as response:
            async for line in response.content:
                _check_size(target, size := size + len(line), MAX_STREAM_BYTES)
                if not line.startswith(b"data:"):
                    continue
                if (data := line[5:].strip()) == b"[DONE]":
                    return
                event = parse_json(data)
                if not is_openai and "stop" not in event:
                    raise EngineError(target, f"the engine failed: {error_message(event)}", 500)
                yield event
        if is_openai:
            raise EOFError

    async def _open(self, target: Target, path: str, body: Json) -> aiohttp.ClientResponse:
        """The response, whose status is 200. A base URL is tried with and without `/v1`."""
        if not path.startswith("v1/"):
            return await self._post(target, f"{target.url}/{path}", body)
        found, errors = self._base_urls.get(target.url), []
        for base in [found] if found else target.base_urls:
            try:
                response = await self._post(target, base + path.removeprefix("v1"), body)
            except EngineError as error:
                if error.status != 404:
                    raise
                errors.append(error)
                continue
            if errors:
                self._base_urls[target.url] = base
            return response
        # A missing model says more than a missing route.
        raise max(errors, key=lambda error: len(error.message))

    async def _post(self, target: Target, url: str, body: Json) -> aiohttp.ClientResponse:
        headers = {"Authorization": f"Bearer {target.api_key}"} if target.api_key else {}
        if target.api_key and "api-version=" in target.query:
            headers["api-key"] = target.api_key  # Azure's deployments
        # After a stream llama-server closes the connection unannounced, so it must not be reused.
        if target.dialect == "llamacpp":
            headers["Connection"] = "close"
        response = await self._session.post(
            f"{url}?{target.query}" if target.query else url,
            data=aiohttp.BytesPayload(msgspec.json.encode(body), content_type="application/json"),
            headers=headers,
            proxy=_proxy(url) if target.is_outside else None,
            # On a redirect to another host, aiohttp drops only `Authorization`.
            allow_redirects="api-key" not in headers,
        )
        if response.status == 200:
            return response
        async with response:
            data = await _read(target, response)
        text = data.decode(errors="replace")
        with contextlib.suppress(ValueError):
            text = error_message(parse_json(data))
        what = f"the engine answered {response.status}: {text.strip()}"
        error = EngineError(target, what, response.status)
        if response.status in (429, 503, 529):
            error.retry_after = _seconds(response.headers.get("Retry-After"))
        raise error

    @contextlib.contextmanager
    def _explaining(self, target: Target, resets: list[Exception]) -> Iterator[None]:
        try:
            yield
            return
        except EngineError as error:
            failure = error
        except aiohttp.ConnectionTimeoutError:
            failure = EngineError(target, f"the engine at {target.url} takes no connection")
        except TimeoutError:
            failure = EngineTimeoutError(target, f"no answer within {self._timeout:g} s")
        except EOFError:
            failure = EngineError(target, "the engine's stream ended early")
        except aiohttp.ClientResponseError as error:
            # Its text has the URL, which may be a proxy's, with a password.
            what = f"the connection to {target.url} failed: {error.status} {error.message}"
            failure = EngineError(target, what)
        except (aiohttp.ClientError, HttpProcessingError) as error:
            failure = EngineError(target, f"the connection to {target.url} failed: {error}")
        except NoReplyError as error:
            failure = EngineError(target, str(error), 200)
        except (ValueError, LookupError, TypeError, AttributeError, RecursionError) as error:
            failure = EngineError(target, f"the engine's answer is no completion: {error!r}", 200)
        if target.url in failure.message:
            failure.summary = f"{target.user or target.model}: its server cannot be reached."
            failure.is_unreachable = True
        failure.resets = len(resets)
        raise failure from None


async def _count_reset(error: Exception, resets: list[Exception]) -> None:
    # A refused connection is a server that is down, and the caller may have another to try.
    if isinstance(error, aiohttp.ClientConnectorError) or len(resets) == MAX_RESETS:
        raise error
    resets.append(error)
    await asyncio.sleep(0.05 * len(resets))


async def _read(target: Target, response: aiohttp.ClientResponse) -> bytearray:
    data = bytearray()
    async for chunk in response.content.iter_any():
        data += chunk
        _check_size(target, len(data), MAX_ANSWER_BYTES)
    return data


def _check_size(target: Target, size: int, limit: int) -> None:
    if target.is_outside and size > limit:
        raise NoReplyError(f"the answer is over {limit >> 20} MiB")


def _proxy(url: str) -> str | None:
    """What `HTTPS_PROXY` and its kin say. aiohttp's `trust_env` would also apply to engines."""
    scheme, _, host = url.split("/")[:3]
    proxy = urllib.request.getproxies().get(scheme.removesuffix(":"))
    if not proxy or urllib.request.proxy_bypass(host):
        return None
    return proxy if "://" in proxy else f"http://{proxy}"


def _seconds(retry_after: str | None) -> float | None:
    """The header holds seconds, or a date."""
    with contextlib.suppress(InvalidHeader):
        return Retry().parse_retry_after(retry_after) if retry_after else None
    return None
