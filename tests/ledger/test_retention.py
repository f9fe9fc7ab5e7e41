import time

import pytest

from paddock.errors import NotFoundError
from paddock.ledger.ratings import Point
from paddock.ledger.retention import erase_battle_texts, prune
from paddock.ledger.tokens import Caller
from paddock.ledger.votes import VotePage
from paddock.lifecycle.submit.admission import admit
from paddock.settings import Settings
from tests.support.fixtures import put_deployed

DAY = 24 * 3600
APP = Caller("app", "app")


@pytest.fixture
def models(ledger, tmp_path):
    names = [put_deployed(ledger, tmp_path / "tokenizer", "http://127.0.0.1:1") for _ in range(2)]
    return ledger.submissions.named(names)


@pytest.fixture
def go_to_day(monkeypatch):
    start = time.time() // DAY * DAY + DAY
    return lambda day: monkeypatch.setattr("time.time", lambda: start + day * DAY)


def test_a_battles_text_is_erased_on_time_and_its_vote_stays(ledger, models, go_to_day):
    text = {"conversation": {}, "replies": {"a": "secret", "b": "words"}}
    for day, days in ((0, 3), (0, 30), (2, 30)):
        go_to_day(day)
        ledger.battles.vote(ledger.battles.open(*models, text, days), "a", APP)
    go_to_day(4)

    def readable():
        return len(ledger.votes.preferences(None, VotePage(0, 10)))

    assert readable() == 2
    assert (prune(ledger.database, 90)["texts of battles"], readable()) == (1, 2)
    assert (erase_battle_texts(ledger.database, older_than_days=3), readable()) == (1, 1)
    assert ledger.battles.count() == 3


def test_old_battles_and_logs_go_and_votes_and_events_stay(ledger, models, go_to_day):
    voted, abandoned = (ledger.battles.open(*models) for _ in range(2))
    ledger.battles.vote(voted, "a", APP)
    assert not any(prune(ledger.database, 90).values())
    go_to_day(100)
    fresh = ledger.battles.open(*models)
    ledger.logs.append(models[0].id, "recent")
    assert prune(ledger.database, 90)["unvoted battles"] == 1
    with pytest.raises(NotFoundError):
        ledger.battles.vote(abandoned, "a", APP)
    assert all(ledger.battles.vote(key, "a", APP).counted for key in (voted, fresh))
    assert ledger.battles.count() == 2
    assert [line.text for line in ledger.logs.read(models[0].id)] == ["recent"]
    assert len(ledger.submissions.events([models[0].id])[models[0].id]) == 2


def test_old_history_keeps_a_point_for_each_day_and_name(ledger, go_to_day):
    for battles, day in enumerate((0.1, 0.2, 1.1, 1.2, 40.1, 40.2), 1):
        go_to_day(day)
        ledger.ratings.publish(Point(name, 1000, 900, 1100, battles) for name in "ab")
    prune(ledger.database, 90)
    for name in "ab":
        assert [point.num_battles for _, point in ledger.ratings.history(name)] == [2, 4, 5, 6]


def test_a_tokenizer_goes_with_its_last_submission_unless_one_may_be_arriving(ledger, models):
    def tear_down(model):
        ledger.submissions.begin_teardown(model.id, "a test")
        ledger.submissions.finish_teardown(model.id, "a test")
        return prune(ledger.database, 90)["tokenizers"]

    assert tear_down(models[0]) == 0
    run = ledger.runs.register(
        "run", admit({"model_repo": "a/b", "developer_uid": "ada"}, Settings())
    )
    ledger.runs.update(run, stage="prepare")
    assert tear_down(models[1]) == 0
    ledger.runs.update(run, stage="template")
    assert prune(ledger.database, 90)["tokenizers"] == 1
