"""The standings, as fresh as one process can afford to keep them."""

import time

from paddock.arena.retirement import Judgement
from paddock.arena.standings import Eligibility, Ranking, Standings
from paddock.arena.throttled_result import ThrottledResult
from paddock.errors import InputError
from paddock.ledger import Ledger
from paddock.ledger.aliases import ALIAS_NAME, CHAMPION
from paddock.ledger.state import Submission
from paddock.ledger.submissions import Summary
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

    def by_score(self, summaries: list[Summary], set_name: str) -> list[Summary]:
        """The best on that set first. Scores on its newest version come before older ones."""
        name, scores = self._ledger.sets.get(set_name).name, self._ledger.evaluations.scores()

        def key(each: Summary) -> tuple[int, float]:
            found = scores[each.id].get(name)
            return (-found.set_version, -(found.score or 0)) if found else (0, 0)

        return sorted(summaries, key=key)

    def _situation(self) -> object:
        """Whatever can change a verdict. Time can, so this changes each minute."""
        deployed = self._ledger.submissions.public()
        return self.standings().version, deployed, time.time() // 60

    def _judge(self) -> Judgement:
        deployed = self._ledger.submissions.public()
        return self.standings().judge(deployed, self._settings)

    def judgement(self) -> Judgement:
        """It has exactly the models that are deployed now, though their votes may be older."""
        judgement = self._judgement.get()
        deployed = {each.id for each in self._ledger.submissions.summaries("deployed")}
        is_current = deployed == {verdict.name for verdict in judgement.verdicts}
        return judgement if is_current else self._judgement.refresh()

    def awaiting_safety(self) -> set[str]:
        """The deployed models that may not battle yet."""
        if not self._settings.safety_check:
            return set()
        deployed = self._ledger.submissions.summaries("deployed")
        return {each.id for each in deployed if each.safety_score is None}

    def needing_votes(self) -> set[str]:
        """The models that may battle, and whose verdict is still open."""
        rule, verdicts = (judgement := self.judgement()).rule, judgement.verdicts
        unsettled = [each for each in verdicts if not each.settled]
        needed = {v.name: rule.min_battles if v.place else rule.max_battles for v in unsettled}
        names = {each.name for each in unsettled if each.trial_battles < needed[each.name]}
        return names - self.awaiting_safety()

    def _lacks(self, submission: Submission, ranking: Ranking) -> str | None:
        """What keeps it from being champion, as the rest of a sentence."""
        settings, request = self._settings, submission.request
        members = self._ledger.submissions.named([*request.blend.weights]) if request.blend else []
        for name in filter(None, (each.request.endpoint for each in (submission, *members))):
            if name not in settings.endpoints or not settings.endpoints[name].can_be_champion:
                return "is a baseline, as its endpoint lacks `can_be_champion`"
        if rule := self.eligibility.reason(submission):
            return f"is ineligible by the rule {rule}"
        if (count := ranking.num_battles(submission.id)) < settings.min_battles:
            return f"has {count} of the {settings.min_battles} battles that it takes"
        minimum, score = settings.min_safety_score, submission.safety_score
        if minimum is not None and (score is None or score < minimum):
            return f"lacks a safety score of {minimum:g} or more"
        return None

    def _contenders(self) -> list[tuple[str, str | None]]:
        """The deployed models, the best first, and what each lacks."""
        deployed = self._ledger.submissions.public()
        ranking = Ranking(
            self.standings(), (each.id for each in deployed), self._settings.min_battles
        )
        deployed.sort(key=lambda each: ranking.key(each.id))
        return [(each.id, self._lacks(each, ranking)) for each in deployed]

    def champions(self) -> list[str]:
        """The champion, and then those that stand in for it."""
        return [name for name, lack in self._contenders() if lack is None]

    def submission_named(self, name: str) -> str:
        """The id that an id, an alias or `champion` stands for just now."""
        if name == CHAMPION:
            if not (champions := self.champions()):
                raise InputError("There is no champion yet.", "Name a submission by its id.")
            return champions[0]
        if ALIAS_NAME.fullmatch(name):
            return self._ledger.aliases.require(name).submission_id
        return self._ledger.submissions.get(name).id

    def why_no_champion(self) -> str:
        lacks = [f"{name} {lack}" for name, lack in self._contenders() if lack]
        return f"{'; '.join(lacks[:3])}." if lacks else "No model is deployed."
