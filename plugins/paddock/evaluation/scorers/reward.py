"""Compare two replies by the scores that a reward model gives them."""

from dataclasses import dataclass

from paddock.ledger.marks import Mark, Outcome
from paddock.ledger.replies import KeptReply
from paddock.prompts.evaluation_set import Example
from paddock.responders.clients.client import EngineClient
from paddock.responders.reward import RewardModel


@dataclass(frozen=True)
class RewardScorer:
    client: EngineClient
    reward: RewardModel

    async def mark(self, example: Example, reply: KeptReply, rival: KeptReply | None) -> Mark:
        texts = [reply.text, rival.text if rival else example.expected]
        first, second = await self.reward.score(self.client, example.conversation, texts)
        outcome: Outcome = "tied" if first == second else "won" if first > second else "lost"
        reason = f"A scores {first:.2f}, and B {second:.2f}."
        return Mark(outcome=outcome, reason=reason, margin=abs(first - second))
