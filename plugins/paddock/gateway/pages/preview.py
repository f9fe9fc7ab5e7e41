"""The exact prompt that a request would give, from its repo's own tokenizer."""

import asyncio
import time
from concurrent.futures import Future, ThreadPoolExecutor

from paddock.errors import PaddockError
from paddock.lifecycle.preparing import read_tokenizer
from paddock.prompts.conversation import Conversation
from paddock.prompts.formatter import Formatter, Prompt
from paddock.prompts.tokenizer import ChatTokenizer
from paddock.settings import Settings
from paddock.submission.request import Request

# A large tokenizer takes over 100 MB once it is loaded.
MOST_TOKENIZERS = 4
# A branch moves, so a tokenizer is not kept for long.
_FRESH_SECONDS = 300
_PATIENCE_SECONDS = 20


class Previews:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        # Threads of its own, so that a slow Hub cannot take those that serve requests.
        self._threads = ThreadPoolExecutor(2, "preview")
        self._tokenizers: dict[tuple[str, str], tuple[float, Future[ChatTokenizer]]] = {}

    def _load(self, request: Request) -> ChatTokenizer:
        return ChatTokenizer(read_tokenizer(request, request.revision, self._settings))

    def _tokenizer(self, request: Request) -> Future[ChatTokenizer]:
        key, now = (request.model_repo, request.revision), time.monotonic()
        expires, loading = self._tokenizers.pop(key, (0, None))
        if loading is None or (loading.done() and (expires < now or loading.exception())):
            expires, loading = now + _FRESH_SECONDS, self._threads.submit(self._load, request)
        self._tokenizers[key] = (expires, loading)
        if len(self._tokenizers) > MOST_TOKENIZERS:
            self._tokenizers.pop(next(iter(self._tokenizers)))[1].cancel()
        return loading

    async def prompt(self, request: Request, conversation: Conversation) -> Prompt:
        loading = asyncio.wrap_future(self._tokenizer(request))
        # Whoever stops waiting leaves the download running, and its failure to the next to ask.
        loading.add_done_callback(lambda done: done.cancelled() or done.exception())
        await asyncio.wait([loading], timeout=_PATIENCE_SECONDS)
        if not loading.done() or loading.cancelled():
            raise PaddockError("The tokenizer has not arrived yet.", "Try again in a moment.")
        tokenizer = loading.result()
        return await asyncio.to_thread(lambda: Formatter(request, tokenizer).format(conversation))

    def close(self) -> None:
        self._threads.shutdown(wait=False, cancel_futures=True)
