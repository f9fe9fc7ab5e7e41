"""The retirement rule: which deployed models hold a safe place, and which should go."""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from paddock.arena.evidence import ERROR_RATE, Boundary, normal_mixture, upper_bounds
from paddock.arena.fit import ELO, Fit, fit
from paddock.arena.tally import Tally, pairs_of

RETIRED = "auto deactivation removed underperforming models"

# A well-measured model just outside the places can prove a loser when a newcomer in them cannot.
_SPARE_RIVALS = 2


@dataclass(frozen=True)
class Contender:
    """A deployed model."""

    name: str
    trial: int
    eligible: bool
    pinned: bool
    hours: float  # Since this trial was deployed.
    is_baseline: bool = False  # An outside model, which is only there to be compared with.
    weights: str | None = None  # The same for variants of one model.


@dataclass(frozen=True)
class Rule:
    keep: int
    min_battles: int
    max_battles: int
    max_trial_hours: float | None
    max_retirements: int


@dataclass(frozen=True)
class Verdict:
    name: str
    retire: bool
    reason: str
    place: int | None  # From 1 to `keep`, in its group, if it holds a safe place.
    trial_battles: int
    gap: float | None  # Elo above the cut. None if its group has no cut.
    bound: float | None  # The most that the gap could be. None while that has no limit.
    group: int = 0  # Only models of one group are compared. Group 0 has the most contenders.
    settled: bool = False  # It has lost, whether or not a pin or the sweep's limit keeps it.
    weights: str | None = None


@dataclass(frozen=True)
class Judgement:
    verdicts: list[Verdict]  # By group, and then best first.
    cut: str | None  # The model in the last safe place of group 0, once all places are taken.
    rule: Rule


@dataclass(slots=True)
class _Standing:
    contender: Contender
    player: int
    battles: int
    rating: float
    qualified: bool  # It may hold a place.
    cap: str | None  # The cap that it has reached, in words.


def judge(
    tally: Tally,
    contenders: Sequence[Contender],
    rule: Rule,
    boundary: Boundary = normal_mixture,
) -> Judgement:
    """Give a verdict on each deployed model. Only its current trial's battles count for it."""
    players = list(zip(tally.names, tally.trials, strict=True))
    # Numbered in sorted order, so that the order of the tally cannot tip a level race.
    everyone = sorted({*players, *((each.name, each.trial) for each in contenders)})
    number = {player: index for index, player in enumerate(everyone)}
    if not contenders:
        return Judgement([], None, rule)
    renumbered = np.array([number[player] for player in players], dtype=np.int64)
    fitted = fit(pairs_of(tally, renumbered, len(everyone)))
    groups = defaultdict(list)
    for contender in contenders:
        player = number[contender.name, contender.trial]
        groups[fitted.graph.group[player]].append(_standing(contender, player, fitted, rule))
    for members in groups.values():
        members.sort(key=lambda each: (-round(each.rating, 6), -each.battles, each.player))
    ordered = sorted(
        groups.values(),
        key=lambda members: (-len(members), -sum(m.battles for m in members), members[0].player),
    )
    verdicts = [
        verdict
        for group, members in enumerate(ordered)
        for verdict in _judge_group(members, group, fitted, rule, boundary)
    ]
    cut = next((v.name for v in verdicts if v.group == 0 and v.place == rule.keep), None)
    return Judgement(_within_limit(verdicts, rule.max_retirements), cut, rule)


def _standing(contender: Contender, player: int, fitted: Fit, rule: Rule) -> _Standing:
    battles, cap = int(fitted.battles[player]), None
    # A cap below the minimum would retire every model before it could take a place.
    if battles >= (most := max(rule.max_battles, rule.min_battles)):
        cap = f"the cap of {most:,} battles"
    elif rule.max_trial_hours is not None and contender.hours >= rule.max_trial_hours:
        cap = f"the cap of {rule.max_trial_hours:g} hours"
    qualified = (
        contender.eligible and not contender.is_baseline and battles >= max(rule.min_battles, 1)
    )
    rating = ELO * float(fitted.strength[player])
    return _Standing(contender, player, battles, rating, qualified, cap)


def _judge_group(
    members: list[_Standing], group: int, fitted: Fit, rule: Rule, boundary: Boundary
) -> Iterator[Verdict]:
    rivals = [member for member in members if member.qualified][: rule.keep + _SPARE_RIVALS]
    places = {rival.player: place for place, rival in enumerate(rivals[: rule.keep], 1)}
    cut = rivals[rule.keep - 1] if len(rivals) >= rule.keep else None
    bounds = [math.inf] * len(members)
    if cut:
        players, others = (np.array([each.player for each in side]) for side in (members, rivals))
        leads = upper_bounds(fitted, players, others, boundary)
        # To be below the KEEP-th best is to be below KEEP models. Comparing with the cut alone
        # would let a lucky newcomer in first place push a better model into being the cut.
        bounds = (ELO * np.sort(leads, axis=1)[:, rule.keep - 1]).tolist()
    capped_above = 0
    for member, bound in zip(members, bounds, strict=True):
        place, gap = places.get(member.player), member.rating - cut.rating if cut else None
        limit = bound if math.isfinite(bound) and member is not cut else None
        lost, why = _decide(member, place, bound, capped_above, rule)
        reason = f"{why} ({_figures(member, cut, limit)})"
        retire = lost and not member.contender.pinned
        if lost:
            reason = f"{RETIRED}: {reason}" if retire else f"pinned, though {reason}"
        name, weights = member.contender.name, member.contender.weights
        yield Verdict(name, retire, reason, place, member.battles, gap, limit, group, lost, weights)
        capped_above += member.qualified and member.cap is not None


def _decide(
    member: _Standing, place: int | None, bound: float, capped_above: int, rule: Rule
) -> tuple[bool, str]:
    """Whether the model has lost, and why or why not."""
    top = f"the top {rule.keep}"
    if member.contender.is_baseline:
        return False, "a baseline, which takes no place and is never retired"
    if place:
        return False, f"holds place {place} of {rule.keep}"
    if bound < 0:
        return True, f"confidently below {top}"
    if not member.contender.eligible:
        outside = f"ineligible for {top}"
    elif not member.qualified:
        outside = f"short of the {_battles(max(rule.min_battles, 1))} needed for {top}"
    else:
        outside = f"outside {top}"
    if member.cap is None:
        return False, f"{outside}, and still on trial"
    # Nobody displaced a model that could not hold a place.
    if not member.qualified or capped_above >= rule.keep:
        return True, f"{outside} at {member.cap}"
    return False, f"{outside} at {member.cap}, but a model that displaces it has not reached a cap"


def _figures(member: _Standing, cut: _Standing | None, bound: float | None) -> str:
    battles = _battles(member.battles)
    if cut is None:
        return f"{battles}; no cut to compare with" if member.battles else battles
    if cut is member:
        return f"{battles}; it is the cut"
    figures = f"{battles}; {member.rating - cut.rating:+.0f} Elo against {cut.contender.name}"
    if bound is None:
        return figures
    return f"{figures}, and at most {bound:+.1f} with {1 - ERROR_RATE:.1%} confidence"


def _battles(count: int) -> str:
    return "1 battle" if count == 1 else f"{count:,} battles"


def _within_limit(verdicts: list[Verdict], limit: int) -> list[Verdict]:
    """Retire those furthest below the cut first, and leave the rest to later sweeps."""
    going = sorted((v for v in verdicts if v.retire), key=lambda verdict: verdict.gap or 0)
    waiting = {verdict.name for verdict in going[limit:]}
    wait = f"kept for now, as one sweep retires at most {limit}"
    return [
        replace(verdict, retire=False, reason=wait + verdict.reason.removeprefix(RETIRED))
        if verdict.name in waiting
        else verdict
        for verdict in verdicts
    ]
