"""Make the responder of a submission. Tokenizers are loaded once."""

import contextlib
import threading
from functools import lru_cache

from cachetools import LRUCache, cachedmethod

from paddock.errors import ReplyError
from paddock.ledger import Ledger
from paddock.ledger.cache import LedgerCache
from paddock.ledger.state import Submission
from paddock.prompts.formatter import Formatter
from paddock.prompts.tokenizer import ChatTokenizer, TokenizerDefinition
from paddock.responders.blend import BlendResponder, Guard
from paddock.responders.endpoint import EndpointResponder
from paddock.responders.hosted import HostedResponder, target_of
from paddock.responders.responder import Responder
from paddock.responders.reward import LOGPROB, RewardModel, reward_model_name, reward_service
from paddock.responders.router import Router
from paddock.settings import Settings


class Responders:
    def __init__(
        self, ledger: Ledger, settings: Settings, guard: Guard = lambda _: contextlib.nullcontext()
    ) -> None:
        """A blend asks each member within `guard`."""
        self._ledger, self._settings, self._guard = ledger, settings, guard
        self._tokenizer = lru_cache(maxsize=32)(self._load_tokenizer)
        self._formatters: LRUCache[str, Formatter] = LRUCache(32)
        self._lock = threading.Lock()
        self.router = Router(ledger, settings)
        self._rewards = LedgerCache(lambda name: reward_service(name, ledger, settings), 60)

    def _load_tokenizer(self, digest: str) -> ChatTokenizer:
        return ChatTokenizer(TokenizerDefinition.unpack(self._ledger.tokenizers.get(digest)))

    def reward(self, name: str) -> RewardModel:
        return RewardModel(name, self._rewards, self.router)

    @cachedmethod(
        lambda self: self._formatters,
        key=lambda _, submission: (submission.id, submission.tokenizer),
        lock=lambda self: self._lock,
    )
    def _formatter(self, submission: Submission) -> Formatter:
        """A gateway opens a busy model every second, and a template takes long to compile."""
        assert submission.tokenizer is not None
        return Formatter(submission.request, self._tokenizer(submission.tokenizer))

    def open(self, submission: Submission) -> Responder:
        request, ledger = submission.request, self._ledger
        if request.endpoint:
            return EndpointResponder(submission, self._settings.endpoints, ledger.usage)
        name = reward_model_name(request.reward_model, self._settings)
        reward = None if name == LOGPROB else self.reward(name)
        if request.blend:
            members = ledger.submissions.named(list(request.blend.weights))
            opened = {each.id: self.open(each) for each in members}
            return BlendResponder(submission, request.blend, opened, reward, self._guard)
        if submission.service is None:
            raise ReplyError(f"{submission.id} is {submission.status}, and has no service.")
        return HostedResponder(
            submission, target_of(submission), self._formatter(submission), reward, self.router
        )
