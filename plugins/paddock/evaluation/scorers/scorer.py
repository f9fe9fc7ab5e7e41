"""What every scorer does."""

from typing import Protocol

from paddock.ledger.marks import Mark
from paddock.ledger.replies import KeptReply
from paddock.prompts.evaluation_set import Example


class Scorer(Protocol):
    async def mark(self, example: Example, reply: KeptReply, rival: KeptReply | None) -> Mark:
        """Grade the replies, or say how `reply` fares against `rival`. May raise `ReplyError`.

        With no rival, a scorer that only compares takes the row's `expected` for one.
        """
