"""The failures that Paddock can explain. Any other exception is a bug."""

from collections.abc import Iterable

_LAST_LINES = " Its last lines:"


class PaddockError(Exception):
    """The work failed, and another try may succeed. `hint` says what a person can do."""

    def __init__(self, message: str, hint: str | None = None) -> None:
        super().__init__(message)
        self.message = message
        self.hint = hint

    @property
    def with_hint(self) -> str:
        return f"{self.message} {self.hint or ''}".strip()


class PermanentError(PaddockError):
    """The work failed, and would fail again: it is not retried."""


class InputError(PermanentError):
    """What the user gave is wrong: exit status 2, or HTTP 422."""


class NotFoundError(InputError):
    """The user named something that the ledger does not hold."""


class ConflictError(PermanentError):
    """The thing is not in a state that allows the action."""


class ForbiddenError(PermanentError):
    """The caller's role does not allow it."""


class ReplyError(PaddockError):
    """A responder gave no reply, through no fault of its caller."""

    # The engine's HTTP status, if it gave one, and how often its connection was reset.
    status: int | None = None
    resets = 0
    # No connection could be made or kept, so another replica may well answer.
    is_unreachable = False
    # Seconds for which it is no use to ask again.
    retry_after: float | None = None
    # For callers, who have no use for a server's address or a library's words.
    summary: str | None = None

    @property
    def is_refusal(self) -> bool:
        """The engine refused this request, which would fare no better elsewhere."""
        return self.status in (400, 413, 422)


def with_last_lines(summary: str, lines: Iterable[str]) -> str:
    """A message that quotes the end of a program's log."""
    quoted = "".join(f"\n{line}" for line in lines)
    return summary + (_LAST_LINES + quoted if quoted else "")


def summary_of(message: str) -> str:
    return message.partition("\n")[0].removesuffix(_LAST_LINES)
