"""Continuous batching: requests join and leave between one token and the next."""

import logging
import threading
from collections import Counter, deque
from collections.abc import Iterable
from typing import Any, Self

from torch import Tensor

from paddock.engines.transformers import MAX_REPLIES
from paddock.model_server.generation import Generation
from paddock.model_server.runners import SCORED_ROWS, Runner

log = logging.getLogger(__name__)

# Prompt tokens in one step. A long prompt takes several steps, so it stalls neither the replies
# under way nor its own cancellation.
PREFILL_TOKENS = 512

Work = list[tuple[Generation, list[int]]]


class Scheduler:
    """Within a `with` block, a thread of its own calls `step` whenever there is work."""

    def __init__(self, runner: Runner[Any], cache_tokens: int) -> None:
        self._runner = runner
        self._cache_tokens = cache_tokens
        self._wake = threading.Event()
        self._stopping = False
        self._thread = threading.Thread(target=self._run, name="scheduler", daemon=True)
        self.waiting: deque[Generation] = deque()
        self.running: list[Generation] = []
        self._lock = threading.Lock()
        self.prompt_tokens = 0
        self.generated_tokens = 0

    def __enter__(self) -> Self:
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._stopping = True
        self._wake.set()
        self._thread.join()

    @property
    def alive(self) -> bool:
        return self._thread.is_alive()

    def submit(self, generation: Generation) -> None:
        with self._lock:
            self.waiting.append(generation)
        self._wake.set()

    def step(self) -> None:
        """Give every running reply one token, and read some of the prompts that are new."""
        self._admit()
        work = self._plan()
        if self._runner.packs and work:
            self._forward(work)
        else:
            for item in work:
                self._forward([item])

    def _run(self) -> None:
        while not self._stopping:
            if self.running or self.waiting:
                self.step()
            else:
                self._wake.wait()
                self._wake.clear()

    def _admit(self) -> None:
        for generation in [each for each in self.running if each.cancelled]:
            self._retire(generation)
        with self._lock:
            self.waiting = deque(each for each in self.waiting if not each.cancelled)
            while self.waiting and self._has_room_for(first := self._in_turn(self.waiting)[0]):
                self.waiting.remove(first)
                self.running.append(first)

    def _in_turn(self, generations: Iterable[Generation]) -> list[Generation]:
        """The user with the fewest replies under way is first, so that none starves another."""
        load = Counter(each.request.user for each in self.running for _ in each.unfinished)
        return sorted(generations, key=lambda each: load[each.request.user])

    def _has_room_for(self, generation: Generation) -> bool:
        together = [*self.running, generation]
        return not self.running or (
            sum(len(each.unfinished) for each in together) <= MAX_REPLIES
            and sum(each.most_cache_tokens for each in together) <= self._cache_tokens
        )

    def _plan(self) -> Work:
        work: Work = []
        budget = PREFILL_TOKENS
        for generation in self._in_turn(self.running):
            if not generation.prefilling:
                work.append((generation, [reply.tokens[-1] for reply in generation.unfinished]))
            elif budget > 0:
                scored = generation.prompt_logprobs
                if generation.prefilled == 0:
                    generation.cache = self._runner.open(
                        len(generation.prompt), scored, generation.lora
                    )
                rest = generation.prompt[generation.prefilled :]
                cost = PREFILL_TOKENS // SCORED_ROWS if scored else 1
                piece = rest[: max(budget // cost, 1)] if self._runner.packs else rest
                budget -= cost * len(piece)
                work.append((generation, piece))
        return work

    def _forward(self, work: Work) -> None:
        try:
            results = self._runner.forward([(each.cache, tokens) for each, tokens in work])
        except Exception as error:
            if len(work) == 1:
                self._fail(work[0][0], error)
                return
            results = None
        if results is None:
            # Alone, only the request at fault fails. This is outside the `except` block, whose
            # traceback would keep the failed pass's memory.
            for item in work:
                self._forward([item])
            return
        for (generation, tokens), logits in zip(work, results, strict=True):
            try:
                self._advance(generation, len(tokens), logits)
            except Exception as error:
                self._fail(generation, error)

    def _advance(self, generation: Generation, fed: int, logits: Tensor) -> None:
        if generation.prefilling:
            generation.prefilled += fed
            self.prompt_tokens += fed
            if generation.prefilling:
                return
        deltas, rows = generation.advance(logits)
        self.generated_tokens += len(deltas)
        if not rows:
            self._retire(generation)
        elif len(rows) != len(logits):
            self._runner.keep(generation.cache, rows)
        generation.emit(deltas)

    def _fail(self, generation: Generation, error: Exception) -> None:
        log.error("A request failed", exc_info=error)
        self._retire(generation)
        generation.emit(error.with_traceback(None))

    def _retire(self, generation: Generation) -> None:
        generation.cache = None
        self.running = [each for each in self.running if each is not generation]
