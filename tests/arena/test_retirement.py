import itertools
import json
from dataclasses import asdict, replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from benchmarks.arena_simulation import simulate
from paddock.arena import evidence
from paddock.arena.retirement import Contender, Rule, judge
from tests.arena.tallies import exact, round_robin, tally

RULE = Rule(keep=2, min_battles=300, max_battles=5000, max_trial_hours=None, max_retirements=5)
PREFIX = "auto deactivation removed underperforming models"


def deployed(name, trial=1, eligible=True, pinned=False, hours=0):
    return Contender(name, trial, eligible, pinned, hours)


def verdicts(rows, contenders, **rule):
    contenders = [deployed(each) if isinstance(each, str) else each for each in contenders]
    judgement = judge(tally(*rows), contenders, replace(RULE, **rule))
    return {verdict.name: verdict for verdict in judgement.verdicts}


def retired(rows, contenders, **rule):
    return {name for name, each in verdicts(rows, contenders, **rule).items() if each.retire}


def test_a_clear_loser_goes_with_its_figures_and_a_close_one_stays():
    rows = round_robin({"a": 50, "b": 0, "c": -10, "d": -150}, 400)
    judgement = judge(tally(*rows), [*map(deployed, "dcba")], RULE)
    a, b, c, d = judgement.verdicts
    assert judgement.cut == "b"
    assert [(v.name, v.place, v.retire) for v in judgement.verdicts] == [
        ("a", 1, False),
        ("b", 2, False),
        ("c", None, False),
        ("d", None, True),
    ]
    assert [a.gap, b.gap, c.gap, d.gap] == pytest.approx([50, 0, -10, -150], abs=1)
    assert d.gap < d.bound < 0 < c.bound
    assert d.reason.startswith(PREFIX)
    assert f"1,200 battles; {d.gap:.0f} Elo against b, and at most {d.bound:.1f}" in d.reason
    assert PREFIX not in c.reason


@pytest.mark.parametrize(
    ("wins", "losses", "ties", "goes"),
    [
        *[(36, 4, 0, True), (35, 5, 0, True), (47, 13, 0, True), (26, 0, 0, True)],
        *[(10**6, 0, 0, True), (26, 0, 200, True)],
        *[(8, 0, 0, False), (28, 12, 0, False), (0, 0, 500, False), (3, 0, 500, False)],
    ],
)
def test_a_lopsided_record_decides_early_and_a_lucky_streak_does_not(wins, losses, ties, goes):
    rows = [("good", "bad", wins, losses, ties)]
    assert retired(rows, ["good", "bad"], keep=1, min_battles=5) == ({"bad"} if goes else set())


def test_a_fair_walk_rarely_crosses_the_boundary_however_often_it_is_looked_at():
    steps = np.arange(1, 5001)
    walks = np.cumsum(np.random.default_rng(0).integers(2, size=(1000, 5000), dtype="b"), axis=1)
    falls = steps / 2 - walks
    assert 0.01 < (falls > evidence.normal_mixture(steps / 4, 0.05)).any(axis=1).mean() < 0.05
    assert (falls > 1.645 * np.sqrt(steps / 4)).any(axis=1).mean() > 0.3


def test_the_bound_for_two_models_is_the_textbook_one():
    score = 0.4 + evidence.normal_mixture(1000 / 4, 0.003 / 2) / 1000
    bound = verdicts([("a", "b", 600, 400)], "ab", keep=1)["b"].bound
    assert bound == pytest.approx(400 * np.log10(score / (1 - score)), abs=0.1)


def test_beating_a_weak_model_more_often_proves_nothing():
    rows = [("a", "weak", 3000, 0), ("b", "weak", 299, 1)]
    assert retired(rows, "ab", keep=1) == set()


def test_a_chain_of_single_wins_proves_nothing():
    rows = [("a", "old", 200, 200), *((x, y, 1, 0) for x, y in itertools.pairwise("avwxyzb"))]
    assert retired(rows, "abvwxyz", keep=1) == set()


def test_battles_against_retired_models_count():
    assert retired([("a", "old", 700, 300), ("b", "old", 300, 700)], "ab", keep=1) == {"b"}


def test_a_retired_model_holds_no_place():
    assert retired(round_robin({"old": 400, "a": 200, "b": 0}, 500), "ab") == set()


def test_a_model_needs_min_battles_to_hold_a_place_but_not_to_lose():
    elo = {"a": 0, "b": -200, "star": 400, "dud": -700}
    rows = [exact(elo, "a", "b", 1000), exact(elo, "star", "a", 299), exact(elo, "dud", "b", 60)]
    judged = verdicts(rows, elo)
    assert {name: each.place for name, each in judged.items() if each.place} == {"a": 1, "b": 2}
    assert retired(rows, elo) == {"dud"}
    assert retired(rows, elo, min_battles=299) == {"b", "dud"}


def test_nobody_loses_until_all_places_are_taken():
    judgement = judge(tally(("a", "b", 299, 0)), [*map(deployed, "ab")], replace(RULE, keep=1))
    assert judgement.cut is None
    assert [(v.retire, v.gap, v.bound) for v in judgement.verdicts] == [(False, None, None)] * 2


def test_an_ineligible_model_holds_no_place_and_is_swept_like_any_other():
    elo = {"x": 300, "a": 100, "b": 0, "y": -200}
    models = ["a", "b", deployed("x", eligible=False), deployed("y", eligible=False)]
    assert retired(round_robin(elo, 500), models) == {"y"}
    assert retired(round_robin(elo, 2000), models) == {"x", "y"}


def test_a_pinned_model_never_goes_and_can_hold_a_place():
    rows = round_robin({"a": 100, "b": 0, "c": -200, "d": -300}, 3000)
    models = [deployed("a", pinned=True), "b", "c", deployed("d", pinned=True, hours=99)]
    judged = verdicts(rows, models, max_trial_hours=1, max_retirements=1)
    assert [each.retire for each in judged.values()] == [False, False, True, False]
    assert judged["a"].place == 1
    assert judged["d"].reason.startswith("pinned")


@pytest.mark.parametrize(("battles", "gone"), [(2499, set()), (2500, {"c"})])
def test_the_cap_ends_a_close_race(battles, gone):
    assert retired(round_robin({"a": 4, "b": 2, "c": 0}, battles), "abc") == gone


@pytest.mark.parametrize("luck", [10, 100], ids=["as the cut", "in first place"])
def test_a_newcomer_displaces_a_long_standing_model_only_once_it_reaches_the_cap(luck):
    # The old model is far below `a`, which the newcomer in first place turns into the cut.
    elo = {"a": 40, "old": 0, "new": luck}
    history = exact(elo, "a", "old", 20_000)
    early = [history, exact(elo, "new", "old", 50), exact(elo, "new", "a", 50)]
    old = verdicts(early, elo, min_battles=100)["old"]
    assert (old.place, old.retire) == (None, False)
    assert "has not reached a cap" in old.reason
    assert retired([history, exact(elo, "new", "old", 5000)], elo) == {"old"}


def test_a_lucky_newcomer_does_not_shield_a_model_that_enough_others_beat():
    elo = {"new": 20, "a": 10, "b": 0, "c": -40}
    rows = [*round_robin({name: elo[name] for name in "abc"}, 2000), exact(elo, "new", "a", 300)]
    assert retired(rows, elo) == {"c"}


def test_a_cap_below_min_battles_still_lets_a_model_reach_a_place():
    assert retired([("a", "b", 60, 50)], "ab", keep=1, max_battles=100) == set()
    assert retired([("a", "b", 160, 150)], "ab", keep=1, max_battles=100) == {"b"}


@pytest.mark.parametrize("min_battles", [0, 300])
def test_the_time_cap_retires_a_model_with_no_votes_but_not_the_top(min_battles):
    models = [deployed("a", hours=99), deployed("idle", hours=24), deployed("new", hours=23.9)]
    rows = [("a", "old", 200, 200)]
    assert retired(rows, models, max_trial_hours=24, min_battles=min_battles) == {"idle"}
    assert retired(rows, models, min_battles=min_battles) == set()


@pytest.mark.parametrize(("hours", "gone"), [(1, set()), (24, {"old"})])
def test_the_time_cap_waits_for_the_displacer_too(hours, gone):
    models = [deployed("old", hours=500), deployed("new", hours=hours)]
    assert retired([("new", "old", 210, 190)], models, keep=1, max_trial_hours=24) == gone


@pytest.mark.parametrize(("limit", "gone"), [(0, ""), (2, "de"), (9, "cde")])
def test_one_sweep_retires_the_worst_up_to_its_limit(limit, gone):
    rows = round_robin({"a": 0, "b": -10, "c": -200, "d": -300, "e": -400}, 300)
    judged = verdicts(rows, "abcde", max_retirements=limit)
    assert {name for name, each in judged.items() if each.retire} == set(gone)
    assert all(each.reason.startswith(PREFIX) == each.retire for each in judged.values())


def test_a_redeployed_model_gets_a_fresh_trial():
    rows = [("a", "b", 5000, 1000), ("a", ("b", 2), 6, 4)]
    again = verdicts(rows, ["a", deployed("b", trial=2)], keep=1)["b"]
    assert (again.retire, again.trial_battles) == (False, 10)
    assert retired(rows, "ab", keep=1) == {"b"}


def test_unconnected_models_are_not_compared():
    rows = [*round_robin({"a": 400, "b": 0, "c": -400}, 3000), ("x", "y", 3000, 3000)]
    judged = verdicts([*rows, ("y", "z", 0, 0)], "abcxyz")
    assert {name for name, each in judged.items() if each.retire} == {"c"}
    assert [each.group for each in judged.values()] == [0, 0, 0, 1, 1, 2]
    assert judged["z"].gap is None


def test_a_link_only_through_past_models_is_no_evidence():
    rows = [("a", "p", 500, 500), ("p", "q", 2, 0), ("q", "b", 500, 500)]
    assert retired(rows, "ab", keep=1) == set()


def test_judging_in_batches_claims_no_more_than_judging_at_once(monkeypatch):
    elo = {f"m{i:02}": -15 * i for i in range(12)}
    whole = verdicts(round_robin(elo, 100), elo, max_retirements=99)
    monkeypatch.setattr(evidence, "_BATCH", 3)
    for name, each in verdicts(round_robin(elo, 100), elo, max_retirements=99).items():
        assert each.retire <= whole[name].retire
        assert -1e-6 <= (each.bound or 0) - (whole[name].bound or 0) < 10


counts = st.sampled_from([0, 0, 1, 7, 200, 4000, 10**6])
names = st.sampled_from("abcdefg")


@settings(deadline=None, max_examples=200)
@given(
    st.lists(st.tuples(names, names, counts, counts, counts), max_size=12),
    st.lists(
        st.builds(Contender, names, st.just(1), st.booleans(), st.booleans(), st.integers(0, 2)),
        unique_by=lambda contender: contender.name,
    ),
    st.builds(Rule, st.integers(1, 3), counts, st.just(5000), st.integers(1, 3), st.integers(0, 3)),
)
def test_any_arena_keeps_its_top_and_its_pins(rows, contenders, rule):
    judgement = judge(tally(*rows), contenders, rule)
    assert judgement == judge(tally(*rows[::-1]), contenders[::-1], rule)
    json.dumps(asdict(judgement), allow_nan=False)
    judged = {verdict.name: verdict for verdict in judgement.verdicts}
    assert len(judged) == len(contenders)
    assert sum(verdict.retire for verdict in judged.values()) <= rule.max_retirements
    for contender in contenders:
        verdict = judged[contender.name]
        assert not (verdict.retire and (verdict.place or contender.pinned))
        assert not verdict.place or (
            contender.eligible and verdict.trial_battles >= rule.min_battles
        )
        assert verdict.bound is None or verdict.bound >= verdict.gap - 1e-6


@pytest.mark.slow
def test_a_whole_arena_retires_losers_soon_and_keeps_the_best():
    arrivals = itertools.chain([20, 20, 0], itertools.cycle([0, -100, -100]))
    lives = simulate(arrivals, 15_000, ties=0.39, seed=0)
    losers = [life.battles for life in lives if life.retired]
    assert {life.elo for life in lives if life.retired} == {-100}
    assert len(losers) >= 20
    assert np.mean(losers) < 400
