"""Make the responder of a submission. Tokenizers and reward models are loaded once."""

import contextlib
from functools import lru_cache

from paddock.errors import ReplyError
from paddock.ledger import Ledger
from paddock.ledger.state import Submission
from paddock.prompts.formatter import Formatter
from paddock.prompts.tokenizer import ChatTokenizer, TokenizerDefinition
from paddock.responders.blend import BlendResponder, Guard
from paddock.responders.endpoint import EndpointResponder
from paddock.responders.hosted import HostedResponder, target_of
from paddock.responders.responder import Responder
from paddock.responders.reward import LOGPROB, RewardModel, reward_model_name
from paddock.settings import Settings


class Responders:
    def __init__(
        self, ledger: Ledger, settings: Settings, guard: Guard = lambda _: contextlib.nullcontext()
    ) -> None:
        """A blend asks each member within `guard`."""
        self._ledger, self._settings, self._guard = ledger, settings, guard
        self._tokenizer = lru_cache(maxsize=32)(self._load_tokenizer)
        self._formatters: dict[str, Formatter] = {}
        self._rewards: dict[str, RewardModel] = {}

    def _load_tokenizer(self, digest: str) -> ChatTokenizer:
        return ChatTokenizer(TokenizerDefinition.unpack(self._ledger.tokenizers.get(digest)))

    def reward(self, name: str) -> RewardModel:
        return self._rewards.setdefault(name, RewardModel(name, self._settings))

    def _formatter(self, submission: Submission) -> Formatter:
        """A gateway opens a busy model every second, and a template takes long to compile."""
        assert submission.tokenizer is not None
        key = f"{submission.id} {submission.tokenizer}"
        if (formatter := self._formatters.get(key)) is None:
            formatter = Formatter(submission.request, self._tokenizer(submission.tokenizer))
            self._formatters = dict([*list(self._formatters.items())[-31:], (key, formatter)])
        return formatter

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
            submission, target_of(submission), self._formatter(submission), reward
        )
