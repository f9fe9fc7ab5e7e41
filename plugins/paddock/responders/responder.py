"""What answers a conversation for a submission. Users and checks both ask through this."""

from collections.abc import AsyncGenerator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol

from paddock.ledger.state import Submission
from paddock.prompts.conversation import Conversation
from paddock.responders.clients.client import EngineClient
from paddock.responders.clients.protocol import Completion


@dataclass(frozen=True)
class Overrides:
    """What one caller changes of the submission's own settings."""

    # Fields of `generation_params`. `max_output_tokens` is cut to what the context leaves.
    params: Mapping[str, Any] = field(default_factory=dict)
    stop_words: Sequence[str] = ()
    seed: int | None = None
    # How many replies the caller will use.
    n: int = 1
    ignore_eos: bool = False
    # A JSON schema that the reply must meet.
    schema: Mapping[str, Any] | None = None
    # The caller's `response_format` as it was sent, for a provider.
    response_format: Mapping[str, Any] | None = None
    # Give each token's log-probability, and those of so many of the likeliest.
    top_logprobs: int | None = None
    # A member that a blend must not answer through.
    without: str | None = None


AS_SUBMITTED = Overrides()


@dataclass(frozen=True)
class TextScore:
    """The log-probability of each token of a text, and how many bytes those tokens spell."""

    logprobs: list[float]
    bytes: int


class Responder(Protocol):
    """It raises `InputError` for a conversation that cannot be asked, and else `ReplyError`."""

    @property
    def submission(self) -> Submission: ...

    @property
    def answerers(self) -> list[Submission]:
        """Itself, or a blend's members."""

    async def answer(
        self, client: EngineClient, conversation: Conversation, overrides: Overrides = AS_SUBMITTED
    ) -> Completion:
        """`best_of` replies without any thinking, the best first."""

    def stream(
        self, client: EngineClient, conversation: Conversation, overrides: Overrides = AS_SUBMITTED
    ) -> AsyncGenerator[Completion, None]:
        """One reply in pieces, without any thinking.

        The first says what became of the input, and the last has the finish reason and counts.
        """

    def sample(
        self, client: EngineClient, conversation: Conversation, overrides: Overrides = AS_SUBMITTED
    ) -> AsyncGenerator[Completion, None]:
        """The work of `answer` in pieces, for timing it. The first comes before that work."""

    async def score(self, client: EngineClient, text: str) -> TextScore | None:
        """How likely its model finds plain text, after the first token. None if it cannot tell."""
