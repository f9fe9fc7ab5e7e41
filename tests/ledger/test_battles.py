import random
from concurrent.futures import ThreadPoolExecutor

import pytest

from paddock.arena.standings import Standings
from paddock.errors import ConflictError
from paddock.ledger.ratings import Point
from paddock.ledger.tokens import Caller
from tests.support.fixtures import put_deployed

APP = Caller("app", "app")


@pytest.fixture
def models(ledger, tmp_path):
    names = [put_deployed(ledger, tmp_path / "tokenizer", "http://127.0.0.1:1") for _ in range(3)]
    return ledger.submissions.named(names)


def test_votes_at_once_are_all_counted(ledger, models):
    def play(seed):
        a, b = random.Random(seed).sample(models, 2)
        ledger.battles.vote(ledger.battles.open(a, b), "b", APP)
        return b.id

    with ThreadPoolExecutor(8) as pool:
        winners = list(pool.map(play, range(60)))
    ratings = Standings.read(ledger).ratings
    assert {name: r.num_wins for name, r in ratings.items()} == {
        name: winners.count(name) for name in ratings
    }
    assert ledger.battles.count() == 60


def test_of_two_different_votes_at_once_one_is_refused(ledger, models):
    key = ledger.battles.open(*models[:2])
    with ThreadPoolExecutor(2) as pool:
        votes = [pool.submit(ledger.battles.vote, key, winner, APP) for winner in "ab"]
    assert {type(vote.exception()) for vote in votes} == {ConflictError, type(None)}
    assert ledger.battles.count() == 1


def test_a_late_vote_counts_for_the_trial_in_which_the_battle_was_held(ledger, models):
    first, second, _ = models
    key = ledger.battles.open(first, second)
    ledger.submissions.deactivate(first.id, "a test")
    ledger.runs.redeploy("again", first.id, "ada")
    ledger.battles.vote(key, "a", APP)
    ledger.battles.add_imported([(first.id, second.id, "tie")], "root")
    standings = Standings.read(ledger)
    tally = standings.tally
    trials = {
        tally.trials[player]: int(ties)
        for *pair, ties in zip(tally.first, tally.second, tally.ties, strict=True)
        for player in pair
        if tally.names[player] == first.id
    }
    assert (trials, standings.ratings[first.id].num_wins) == ({1: 0, 2: 1}, 1.5)


def test_the_history_gains_a_point_only_after_new_battles(ledger):
    for rating, num_battles in ((1000, 10), (1005, 10), (1020, 11)):
        ledger.ratings.publish([Point("a", rating, rating - 9, rating + 9, num_battles)])
        assert ledger.ratings.published() == {"a": (rating, num_battles)}
    assert [point.rating for _, point in ledger.ratings.history("a")] == [1000, 1020]
