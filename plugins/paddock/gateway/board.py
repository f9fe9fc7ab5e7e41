"""The standings, as fresh as one copy of the gateway can afford to keep them."""

import time

from paddock.arena.retirement import Judgement
from paddock.gateway.throttled_result import ThrottledResult
from paddock.ledger import Ledger
from paddock.ledger.state import Submission
from paddock.ledger.submissions import Summary
from paddock.lifecycle.standings import Eligibility, Ranking, Standings
from paddock.settings import Settings


class Board:
    def __init__(self, ledger: Ledger, settings: Settings) -> None:
        self._ledger, self._settings = ledger, settings
        self.eligibility = Eligibility(settings)
        self._standings = ThrottledResult(ledger.battles.count, lambda: Standings.read(ledger))
        self._judgement = ThrottledResult(self._situation, self._judge)
        self.standings, self.refresh = self._standings.get, self._standings.refresh

    def ranking(self) -> Ranking:
        deployed = self._ledger.submissions.summaries("deployed")
        return Ranking(self.standings(), (each.id for each in deployed))

    def ranked(self, summaries: list[Summary]) -> list[Summary]:
        """The best first. Unrated models follow, the newest first."""
        ranking = self.ranking()
        return sorted(summaries, key=lambda each: (ranking.key(each.id), -each.created_at))

    def _situation(self) -> object:
        """Whatever can change a verdict. Time can, so this changes each minute."""
        deployed = self._ledger.submissions.with_status("deployed")
        return self.standings().battles, deployed, time.time() // 60

    def _judge(self) -> Judgement:
        deployed = self._ledger.submissions.with_status("deployed")
        return self.standings().judge(deployed, self._settings)

    def judgement(self) -> Judgement:
        """It has exactly the models that are deployed now, though their votes may be older."""
        judgement = self._judgement.get()
        deployed = {each.id for each in self._ledger.submissions.summaries("deployed")}
        is_current = deployed == {verdict.name for verdict in judgement.verdicts}
        return judgement if is_current else self._judgement.refresh()

    def champions(self) -> list[str]:
        """The champion, and then those that stand in for it."""
        deployed, settings = self._ledger.submissions.with_status("deployed"), self._settings
        ranking = Ranking(self.standings(), (each.id for each in deployed))

        def qualifies(each: Submission) -> bool:
            minimum, score = settings.min_safety_score, each.safety_score
            return (
                self.eligibility.reason(each) is None
                and ranking.num_battles(each.id) >= settings.min_battles
                and (minimum is None or (score is not None and score >= minimum))
            )

        return sorted((each.id for each in deployed if qualifies(each)), key=ranking.key)
