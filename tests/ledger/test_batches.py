import contextlib
import hashlib
import json
import random
from concurrent.futures import ThreadPoolExecutor

import pytest

from paddock.arena.standings import Standings
from paddock.ledger.batches import Origin
from paddock.ledger.database import Database
from paddock.ledger.imports import digests_of
from paddock.ledger.ratings import Point
from paddock.ledger.retention import prune
from paddock.ledger.schema import battles
from paddock.ledger.tokens import Caller
from tests.support.fixtures import put_deployed

APP = Caller("app", "app")
ROWS = [("a", "b", "a"), ("b", "c", "tie"), ("c", "a", "b"), ("a", "b", "b"), ("b", "a", "tie")]


@pytest.fixture
def models(ledger, tmp_path):
    names = [put_deployed(ledger, tmp_path / "tokenizer", "http://127.0.0.1:1") for _ in range(2)]
    return ledger.submissions.named(names)


def add(ledger, rows, **options):
    return ledger.battles.add_imported(rows, "root", **options)


def publish(ledger):
    rated = Standings.read(ledger).ratings
    ledger.ratings.publish(
        Point(r.name, r.rating, *r.interval, r.num_battles) for r in rated.values()
    )
    return {name: round(rating.rating, 1) for name, rating in rated.items()}


def test_voiding_undoes_a_batch_and_restoring_redoes_it(ledger):
    add(ledger, ROWS)
    before = Standings.read(ledger)
    batch = add(ledger, [("b", "a", "a"), ("x", "a", "tie")] * 10).batch
    after = Standings.read(ledger)
    for voided, expected in ((True, before), (True, before), (False, after), (False, after)):
        ledger.batches.set_voided(batch, voided, "root")
        now = Standings.read(ledger)
        assert (now.ratings, now.sources) == (expected.ratings, expected.sources)


def test_ratings_that_were_published_on_void_votes_hold_no_scale(ledger):
    add(ledger, ROWS * 4)
    before = publish(ledger)
    batch = add(ledger, [("c", "a", "a")] * 1000).batch
    assert publish(ledger)["c"] > before["c"] + 100
    ledger.batches.set_voided(batch, True, "root")
    assert publish(ledger) == pytest.approx(before, abs=1)
    assert [point.num_battles for _, point in ledger.ratings.history("c")] == [8, 1008, 8]


def test_a_voters_day_is_a_batch_and_votes_after_its_voiding_count(ledger, models, monkeypatch):
    def vote(voter=APP, origin=None):
        return ledger.battles.vote(ledger.battles.open(*models), "a", voter, origin)

    monkeypatch.setattr("time.time", lambda: 2e9)
    first, own = vote(), vote(Caller("ada", "developer"))
    assert vote().batch == first.batch != own.batch
    run = Origin("judge:x", "root", "run")
    for batch in (first.batch, own.batch, vote(origin=run).batch):
        ledger.batches.set_voided(batch, True, "root")
    assert (vote().counted, vote(origin=run).counted, ledger.battles.count()) == (True, False, 1)
    for batch in ledger.batches.page(10, 0)[0]:
        ledger.batches.set_voided(batch.batch, False, "root")
    assert ledger.battles.count() == 5


def test_votes_that_race_with_voiding_are_neither_lost_nor_doubled(ledger, models):
    def vote(number):
        origin = Origin("judge:x", "root", "run")
        batch = ledger.battles.vote(ledger.battles.open(*models), "a", APP, origin).batch
        ledger.batches.set_voided(batch, bool(number % 2), "root")
        return batch

    with ThreadPoolExecutor(6) as pool:
        [batch] = set(pool.map(vote, range(30)))
    for voided, count in ((False, 30), (True, 0)):
        ledger.batches.set_voided(batch, voided, "root")
        assert ledger.battles.count() == count


def test_a_file_that_has_grown_at_either_end_adds_only_its_new_rows(ledger):
    added = [add(ledger, rows).votes for rows in (ROWS[1:3], ROWS[1:], ROWS, ROWS, ROWS[1:3])]
    assert added == [2, 2, 1, 0, 0]
    wins = {name: rating.num_wins for name, rating in Standings.read(ledger).ratings.items()}
    assert wins == {"a": 2.5, "b": 2, "c": 0.5}
    assert add(ledger, ROWS, all_rows=True).votes == 5


def test_new_votes_that_look_like_earlier_ones_are_added(ledger):
    def added(label, rows, identities=""):
        return add(ledger, rows, label=label, identities=list(identities)).votes

    assert [added("monday", ROWS[:1]), added("tuesday", ROWS[:2])] == [1, 2]
    assert added("a copy", ROWS[:2]) == 0
    assert [added("votes", ROWS[2:], ids) for ids in ("123", "456", "456", "123")] == [3, 3, 0, 0]
    assert added("export", [*ROWS[2:], ROWS[0]], "4567") == 1


def test_a_long_file_is_recognized_under_another_name_and_with_its_times_rewritten(ledger):
    rows = random.Random(0).choices(ROWS, k=100)
    add(ledger, rows[:80], label="may", identities=["2026-05-01"] * 80)
    assert add(ledger, rows, label="june", identities=["01/05/2026"] * 100).votes == 20


def test_a_mended_file_replaces_only_the_void_rows(ledger):
    add(ledger, ROWS[:2])
    ledger.batches.set_voided(add(ledger, ROWS[:3]).batch, True, "root")
    assert add(ledger, ROWS[:3]).earlier.voided
    assert (add(ledger, [*ROWS[:2], ROWS[4]]).votes, ledger.battles.count()) == (1, 3)


def between_writes(monkeypatch, action):
    """Do `action` once, when an import has stored its first two rows."""
    write, actions = Database.short_write, [action]

    @contextlib.contextmanager
    def then_act(database):
        with write(database) as connection:
            yield connection
        if actions:
            actions.pop()()

    monkeypatch.setattr("paddock.ledger.battles.SHORT_WRITE_ROWS", 2)
    monkeypatch.setattr(Database, "short_write", then_act)


def stored_votes(ledger):
    with ledger.database.read() as connection:
        return len(connection.execute(battles.select()).all())


def test_an_import_lets_votes_in_and_is_not_seen_before_it_is_whole(ledger, models, monkeypatch):
    seen = []

    def vote():
        ledger.battles.vote(ledger.battles.open(*models), "a", APP)
        listed, total = ledger.batches.page(10, 0)
        seen.append((ledger.battles.count(), [each.source for each in listed], total))

    between_writes(monkeypatch, vote)
    batch = ledger.batches.get(add(ledger, ROWS).batch)

    assert seen == [(1, ["live"], 1)]
    assert (ledger.battles.count(), batch.votes, batch.voided) == (6, 5, False)


def test_an_import_that_fails_leaves_nothing_and_can_be_repeated(ledger, monkeypatch):
    between_writes(monkeypatch, lambda: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        add(ledger, ROWS)

    assert (ledger.battles.count(), stored_votes(ledger)) == (0, 0)
    assert add(ledger, ROWS).votes == 5


def test_the_rows_of_a_killed_import_never_count_and_are_pruned_a_day_later(ledger, monkeypatch):
    between_writes(monkeypatch, lambda: 1 / 0)
    monkeypatch.setattr("paddock.ledger.batches.discard_arriving", lambda *_: 0)
    with pytest.raises(ZeroDivisionError):
        add(ledger, ROWS)
    add(ledger, ROWS[:1])
    prune(ledger.database, 90)
    assert (ledger.battles.count(), stored_votes(ledger)) == (1, 3)

    monkeypatch.setattr("time.time", lambda: 4e9)
    assert prune(ledger.database, 90)["rows of broken imports"] == 2
    assert (ledger.battles.count(), stored_votes(ledger)) == (1, 1)


def test_a_file_that_is_imported_twice_at_once_counts_once(ledger, monkeypatch):
    between_writes(monkeypatch, lambda: add(ledger, ROWS))

    assert add(ledger, ROWS).votes == 0
    assert (ledger.battles.count(), stored_votes(ledger)) == (5, 5)


def test_a_file_of_many_parts_has_the_digest_that_earlier_releases_stored():
    rows = ROWS * 5001

    [found] = digests_of(rows, [])
    assert found["digest"] == hashlib.sha256(json.dumps(rows).encode()).hexdigest()
