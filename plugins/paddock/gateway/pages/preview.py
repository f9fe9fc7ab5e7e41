"""The exact prompt that a request would give, and what would become of its weights."""

import asyncio
import time
from collections.abc import Callable, Hashable
from concurrent.futures import Future, ThreadPoolExecutor
from functools import partial
from typing import TypeVar

from paddock.errors import PaddockError
from paddock.lifecycle.submit.preparing import plan_weights, read_tokenizer
from paddock.prompts.conversation import Conversation
from paddock.prompts.formatter import Formatter, Prompt
from paddock.prompts.tokenizer import ChatTokenizer
from paddock.settings import Settings
from paddock.submission.request import Request
from paddock.weights.plan import WeightsPlan

# A large tokenizer takes over 100 MB once it is loaded.
MOST_TOKENIZERS = 4
# A branch moves, so a tokenizer is not kept for long.
_FRESH_SECONDS = 300
_PATIENCE_SECONDS = 20


T = TypeVar("T")
_Kept = dict[Hashable, tuple[float, Future[T]]]


def _source(request: Request) -> Hashable:
    return request.model_repo, request.revision, request.subfolder, request.base_model


async def _in_time(future: Future[T], otherwise: str) -> T:
    loading = asyncio.wrap_future(future)
    # Whoever stops waiting leaves the download running, and its failure to the next to ask.
    loading.add_done_callback(lambda done: done.cancelled() or done.exception())
    await asyncio.wait([loading], timeout=_PATIENCE_SECONDS)
    if not loading.done() or loading.cancelled():
        raise PaddockError(otherwise, "Try again in a moment.")
    return loading.result()


class Previews:
    """What is kept for one role is never shown to another, which may read fewer sources."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        # Threads of its own, so that a slow Hub cannot take those that serve requests.
        self._threads = ThreadPoolExecutor(2, "preview")
        self._tokenizers: _Kept[tuple[ChatTokenizer, int | None]] = {}
        self._plans: _Kept[WeightsPlan] = {}

    def _loading(self, kept: _Kept[T], key: Hashable, load: Callable[[], T]) -> Future[T]:
        now = time.monotonic()
        expires, loading = kept.pop(key, (0, None))
        if loading is None or (loading.done() and (expires < now or loading.exception())):
            expires, loading = now + _FRESH_SECONDS, self._threads.submit(load)
        kept[key] = (expires, loading)
        if len(kept) > MOST_TOKENIZERS:
            kept.pop(next(iter(kept)))[1].cancel()
        return loading

    async def prompt(
        self, request: Request, conversation: Conversation, *, admin: bool
    ) -> tuple[Prompt, int]:
        """The prompt, and the most tokens that one may have."""
        settings = self._settings.acting_for(admin=admin)

        def load() -> tuple[ChatTokenizer, int | None]:
            definition, context = read_tokenizer(request, request.revision, settings)
            return ChatTokenizer(definition), context

        loading = self._loading(self._tokenizers, (_source(request), admin), load)
        tokenizer, context = await _in_time(loading, "The tokenizer has not arrived yet.")
        fitted = request.for_context(context)
        prompt = await asyncio.to_thread(lambda: Formatter(fitted, tokenizer).format(conversation))
        return prompt, fitted.generation_params.max_input_tokens

    async def weights(self, request: Request, *, admin: bool) -> WeightsPlan:
        lengths = request.generation_params.model_dump_json(
            include={"max_input_tokens", "max_output_tokens"}
        )
        key = (_source(request), admin, request.engine, request.quantization_mode, lengths)
        # The gateway cannot reach an admin's calibration file, which changes only the key.
        settings = self._settings.model_copy(update={"calibration_file": None})
        load = partial(plan_weights, request, request.revision, settings.acting_for(admin=admin))
        return await _in_time(self._loading(self._plans, key, load), "The check has not ended yet.")

    def close(self) -> None:
        self._threads.shutdown(wait=False, cancel_futures=True)
