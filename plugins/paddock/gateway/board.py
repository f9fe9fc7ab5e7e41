"""The standings, as fresh as one copy of the gateway can afford to keep them."""

import time

from paddock.arena.retirement import Judgement
from paddock.errors import InputError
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
        self._by_source: dict[str | None, ThrottledResult[Standings]] = {}
        self._judgement = ThrottledResult(self._situation, self._judge)

    def _throttled(self, source: str | None) -> ThrottledResult[Standings]:
        if source not in self._by_source:
            ledger, known = self._ledger, self.sources() if source else []
            if source not in (None, "live", "import", "judge", *known):
                hint = f"There are votes from: {', '.join(known)}." if known else None
                raise InputError(f"No vote has the source `{source}`.", hint)
            self._by_source[source] = ThrottledResult(
                ledger.battles.version, lambda: Standings.read(ledger, source)
            )
        return self._by_source[source]

    def sources(self) -> list[str]:
        return self._ledger.battles.sources()

    def standings(self, source: str | None = None) -> Standings:
        """From every vote, or as if there were only those of one source."""
        return self._throttled(source).get()

    def refresh(self) -> None:
        """For a change that its maker must see at once, however long that takes."""
        self._by_source = {None: self._throttled(None)}
        self._throttled(None).refresh()
        self._judgement.refresh()

    def ranking(self, source: str | None = None) -> Ranking:
        deployed = (each.id for each in self._ledger.submissions.summaries("deployed"))
        return Ranking(self.standings(source), deployed, self._settings.min_battles)

    def ranked(self, summaries: list[Summary], source: str | None = None) -> list[Summary]:
        """The best first. Provisional models follow, and then unrated ones, the newest first."""
        ranking = self.ranking(source)
        return sorted(summaries, key=lambda each: (ranking.key(each.id), -each.created_at))

    def _situation(self) -> object:
        """Whatever can change a verdict. Time can, so this changes each minute."""
        deployed = self._ledger.submissions.with_status("deployed")
        return self.standings().version, deployed, time.time() // 60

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
        ranking = Ranking(self.standings(), (each.id for each in deployed), settings.min_battles)

        def qualifies(each: Submission) -> bool:
            minimum, score = settings.min_safety_score, each.safety_score
            return (
                self.eligibility.reason(each) is None
                and ranking.num_battles(each.id) >= settings.min_battles
                and (minimum is None or (score is not None and score >= minimum))
            )

        return sorted((each.id for each in deployed if qualifies(each)), key=ranking.key)
