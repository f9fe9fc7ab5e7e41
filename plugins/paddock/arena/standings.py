"""The ledger's battles as the arena sees them: ratings, their order, and the rule's verdicts."""

import math
import time
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np

from paddock.arena.eligibility import Ineligibility
from paddock.arena.rating import Rating, rate
from paddock.arena.retirement import Contender, Judgement, Rule, judge
from paddock.arena.tally import Tally
from paddock.ledger import Ledger
from paddock.ledger.state import Submission
from paddock.ledger.totals import Totals
from paddock.settings import Settings
from paddock.submission.request import GenerationParams

_SAMPLING = [name for name in GenerationParams.model_fields if name != "stopping_words"]
_NUMBERS = [*_SAMPLING, "model_num_parameters", "gpus", "family_friendly_score"]
_WORDS = ["engine", "reward_model", "model_repo", "model_architecture", "developer_uid"]
_WORDS += ["is_internal_developer"]


class Eligibility:
    def __init__(self, settings: Settings) -> None:
        self._internal = settings.internal_developers
        self._rules = [Ineligibility.parse(r, _NUMBERS, _WORDS) for r in settings.ineligible]

    def reason(self, submission: Submission) -> str | None:
        """The first rule that makes it ineligible."""
        if not self._rules:
            return None
        checkpoint = submission.checkpoint or {}
        facts: dict[str, Any] = vars(submission.request.generation_params) | {
            **vars(submission.request),
            "gpus": submission.gpus or None,
            "model_num_parameters": checkpoint.get("num_parameters"),
            "model_architecture": checkpoint.get("architecture"),
            "family_friendly_score": submission.safety_score,
            "is_internal_developer": submission.developer_uid in self._internal,
        }
        return next((str(rule) for rule in self._rules if rule.holds(facts)), None)


def _tally(totals: Totals) -> Tally:
    ids = np.array([player_id for player_id, _, _ in totals.players], dtype=np.int64)
    position = np.zeros(ids.max(initial=0) + 1, dtype=np.int64)
    position[ids] = np.arange(len(ids))
    first, second, wins, losses, ties = np.frombuffer(totals.pairs, np.int64).reshape(-1, 5).T
    return Tally(
        names=[name for _, name, _ in totals.players],
        trials=[trial for _, _, trial in totals.players],
        first=position[first],
        second=position[second],
        wins=wins,
        losses=losses,
        ties=ties,
    )


@dataclass(frozen=True)
class Standings:
    tally: Tally
    ratings: dict[str, Rating]
    sources: dict[str, dict[str, int]]
    version: tuple[int, int]

    @classmethod
    def read(cls, ledger: Ledger, source: str | None = None) -> "Standings":
        version, totals = ledger.battles.version(), ledger.battles.totals(source)
        tally = _tally(totals)
        return cls(tally, rate(tally, ledger.ratings.published()), totals.sources, version)

    def judge(self, deployed: list[Submission], settings: Settings) -> Judgement:
        eligibility, now = Eligibility(settings), time.time()
        contenders = [
            Contender(
                name=each.id,
                trial=each.attempt,
                eligible=eligibility.reason(each) is None,
                pinned=each.is_spared,
                hours=(now - each.status_at) / 3600,
                is_baseline=each.request.endpoint is not None,
                weights=each.adapter_reference or each.artifact_reference,
            )
            for each in deployed
        ]
        rule = Rule(
            keep=settings.keep,
            min_battles=settings.min_battles,
            max_battles=settings.max_battles,
            max_trial_hours=settings.max_trial_hours,
            max_retirements=settings.max_retirements,
        )
        return judge(self.tally, contenders, rule)


class Ranking:
    """Orders models: by group, since groups cannot be compared, and by rating within each.

    Those with too few battles for their rating to mean much are provisional, and follow the rest.
    """

    def __init__(self, standings: Standings, deployed: Iterable[str], min_battles: int) -> None:
        self._min_battles = min_battles
        self._standings, self._ratings = standings, standings.ratings
        live = Counter(self._ratings[name].group for name in deployed if name in self._ratings)
        groups = sorted({r.group for r in self._ratings.values()}, key=lambda g: (-live[g], g))
        self._groups = {group: place for place, group in enumerate(groups)}

    def key(self, name: str) -> tuple[float, ...]:
        if (rating := self._ratings.get(name)) is None:
            return (math.inf,)
        return rating.num_battles < self._min_battles, self._groups[rating.group], -rating.rating

    def num_battles(self, name: str) -> int:
        return self._ratings[name].num_battles if name in self._ratings else 0

    def fields(self, name: str) -> dict[str, Any]:
        """Its part of the record."""
        if (rating := self._ratings.get(name)) is None:
            return {}
        return {
            "num_battles": rating.num_battles,
            "num_wins": rating.num_wins,
            "win_ratio": rating.num_wins / rating.num_battles,
            "celo_rating": round(rating.rating, 2),
            "celo_interval": tuple(round(end, 2) for end in rating.interval),
            "celo_group": self._groups[rating.group],
            "provisional": rating.num_battles < self._min_battles,
            "vote_sources": self._standings.sources.get(name, {}),
        }
