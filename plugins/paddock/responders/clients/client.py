"""HTTP calls to engines: pooled, with a deadline, and retried when a connection is reset."""

import asyncio
import contextlib
import json
from collections.abc import AsyncGenerator, AsyncIterator, Awaitable, Callable, Iterator
from dataclasses import replace
from functools import lru_cache, partial
from typing import Self, TypeVar

import aiohttp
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
    read_reply,
    scoring_body,
)

T = TypeVar("T")
MAX_RESETS = 2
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

        async def once() -> Completion:
            answer = await self._ask(target, f"v1/{route}", body)
            if not (completion := _read_completion(answer)).replies:
                raise EngineError(target, f"the engine gave no reply: {_message(answer)}", 200)
            return completion

        completion, resets = await self._retry(target, once)
        return replace(completion, resets=resets)

    async def ask(self, target: Target, route: str, body: Json) -> Json:
        """Like `post`, with the answer as it came."""
        return (await self._retry(target, partial(self._ask, target, f"v1/{route}", body)))[0]

    async def listen(
        self, target: Target, route: str, body: Json
    ) -> AsyncGenerator[Completion, None]:
        """Like `post`, for a body that asks for a stream."""
        with self._explaining(target, []):
            async with contextlib.aclosing(self._listen(target, f"v1/{route}", body)) as events:
                async for event in events:
                    yield _read_completion(event)

    async def is_silent(self, url: str, seconds: float) -> bool:
        """A refused connection is an answer too, which callers can get for themselves at once."""
        try:
            async with self._session.get(url, timeout=aiohttp.ClientTimeout(total=seconds)):
                return False
        except TimeoutError:
            return True
        except (aiohttp.ClientError, ValueError):
            return False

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
                    pieces = self._pieces(target, prompt, sampling)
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
        self, target: Target, prompt: list[int], sampling: Sampling
    ) -> AsyncGenerator[Completion, None]:
        body = completion_body(target, prompt, sampling, stream=True)
        async with contextlib.aclosing(self._listen(target, "v1/completions", body)) as events:
            async for event in events:
                yield _read_completion(event)

    async def _ask(self, target: Target, path: str, body: Json) -> Json:
        async with self._open(target, path, body) as response:
            answer: Json = json.loads(await response.read())
            return answer

    async def _listen(self, target: Target, path: str, body: Json) -> AsyncGenerator[Json, None]:
        is_openai = path.startswith("v1/")
        async with self._open(target, path, body) as response:
            async for line in response.content:
                if not line.startswith(b"data:"):
                    continue
                if (data := line[5:].strip()) == b"[DONE]":
                    return
                event = json.loads(data)
                if ("choices" if is_openai else "stop") not in event:
                    raise EngineError(target, f"the engine failed: {_message(event)}", 500)
                yield event
        if is_openai:
            raise EOFError

    @contextlib.asynccontextmanager
    async def _open(
        self, target: Target, path: str, body: Json
    ) -> AsyncIterator[aiohttp.ClientResponse]:
        headers = {"Authorization": f"Bearer {target.api_key}"} if target.api_key else {}
        # After a stream llama-server closes the connection unannounced, so it must not be reused.
        if target.dialect == "llamacpp":
            headers["Connection"] = "close"
        url = f"{target.url}/{path}"
        async with self._session.post(url, json=body, headers=headers) as response:
            if response.status != 200:
                text = await response.text(errors="replace")
                with contextlib.suppress(ValueError):
                    text = _message(json.loads(text))
                what = f"the engine answered {response.status}: {text.strip()}"
                error = EngineError(target, what, response.status)
                if response.status in (429, 503):
                    error.retry_after = _seconds(response.headers.get("Retry-After"))
                raise error
            yield response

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
        except aiohttp.ClientError as error:
            failure = EngineError(target, f"the connection to {target.url} failed: {error}")
        except (ValueError, LookupError, TypeError, AttributeError) as error:
            failure = EngineError(target, f"the engine's answer is no completion: {error!r}", 200)
        if target.url in failure.message:
            failure.summary = f"{target.user or target.model}: its server cannot be reached."
        failure.resets = len(resets)
        raise failure from None


async def _count_reset(error: Exception, resets: list[Exception]) -> None:
    # A refused connection is a server that is down, and the caller may have another to try.
    if isinstance(error, aiohttp.ClientConnectorError) or len(resets) == MAX_RESETS:
        raise error
    resets.append(error)
    await asyncio.sleep(0.05 * len(resets))


def _read_completion(answer: Json) -> Completion:
    replies = [read_reply(choice) for choice in answer.get("choices") or []]
    usage = answer.get("usage") or {}
    counts = (usage.get(name) or 0 for name in ("completion_tokens", "prompt_tokens"))
    return Completion(replies, next(counts), prompt_tokens=next(counts))


def _seconds(retry_after: str | None) -> float | None:
    """The header holds seconds, or a date."""
    with contextlib.suppress(InvalidHeader):
        return Retry().parse_retry_after(retry_after) if retry_after else None
    return None


def _message(answer: object) -> str:
    """The engine's own words, from any of the shapes that servers give an error."""
    while isinstance(answer, dict):
        key = next((key for key in ("error", "message", "detail") if answer.get(key)), None)
        if key is None:
            break
        answer = answer[key]
    return str(answer)
