import random
from collections import Counter

import pytest

from paddock.arena.matchmaking import Matchmaker
from paddock.arena.retirement import Contender, Rule, judge
from tests.arena.tallies import exact, round_robin, tally

RULE = Rule(keep=2, min_battles=300, max_battles=5000, max_trial_hours=None, max_retirements=0)


def picks(rows, names, unavailable=(), count=4000):
    contenders = [Contender(name, 1, eligible=True, pinned=False, hours=0) for name in names]
    matchmaker, rng = Matchmaker(judge(tally(*rows), contenders, RULE)), random.Random(0)
    return [matchmaker.pick(rng, unavailable) for _ in range(count)]


def test_newcomers_and_models_near_the_cut_get_the_most_battles_and_all_get_some():
    elo = {"top": 200, "cut": 0, "near": -5, "far": -80, "lost": -400}
    pairs = picks(round_robin(elo, 80), [*elo, "new"])
    battles = Counter(name for pair in pairs for name in pair)
    assert battles["new"] > battles["near"] > battles["far"] > battles["lost"] > 0
    assert battles["cut"] > 1.5 * battles["top"]


def test_two_different_models_meet_on_either_side_equally_often():
    pairs = picks([("a", "b", 200, 200)], ["a", "b", "new"])
    assert all(first != second for first, second in pairs)
    sides = Counter(pair.index("new") for pair in pairs if "new" in pair)
    assert sides[0] == pytest.approx(sides[1], rel=0.1)


def test_a_model_apart_from_the_rest_always_meets_one_of_them():
    rows = [*round_robin({"a": 0, "b": 0, "c": 0}, 200), ("x", "y", 500, 500)]
    pairs = picks(rows, "abcxyz")
    assert all(set(pair) & set("abc") for pair in pairs)
    assert {name for pair in pairs for name in pair} == set("abcxyz")


def test_a_newcomer_in_a_place_mostly_meets_the_model_that_it_displaces():
    elo = {"a": 30, "old": 0, "new": 10, "c": -5, "d": -5}
    rows = [exact(elo, "a", "old", 9000), *(exact(elo, x, "a", 400) for x in ("new", "c", "d"))]
    own = [pair for pair in picks(rows, elo) if "new" in pair]
    assert sum("old" in pair for pair in own) > 0.75 * len(own)


def test_unavailable_models_are_never_picked_even_if_they_hold_all_the_places():
    rows = round_robin({"a": 500, "b": 400, "c": 0, "d": 0}, 500)
    assert set(picks(rows, "abcd", {"a", "b"}, 100)) == {("c", "d"), ("d", "c")}
    assert set(picks(rows, "abcdxy", set("abcd"), 100)) == {("x", "y"), ("y", "x")}


@pytest.mark.parametrize(("names", "unavailable"), [("", ""), ("a", ""), ("ab", "b"), ("ab", "ab")])
def test_there_is_no_pair_without_two_available_models(names, unavailable):
    assert picks([], names, list(unavailable), 1) == [None]


def test_fresh_variants_of_one_model_do_not_crowd_out_another_newcomer():
    elo, variants = {"a": 20, "b": 0}, [f"variant {n}" for n in range(10)]
    contenders = [
        Contender(name, 1, True, False, 0, weights=name.split()[0])
        for name in [*elo, "other", *variants]
    ]
    matchmaker = Matchmaker(judge(tally(*round_robin(elo, 400)), contenders, RULE))
    rng = random.Random(0)
    battles = Counter(name.split()[0] for _ in range(4000) for name in matchmaker.pick(rng))
    assert battles["other"] == pytest.approx(battles["variant"], rel=0.15)
