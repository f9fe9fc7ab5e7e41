import time

import pytest
from sqlalchemy import event

from paddock.ledger.pool import Pool
from paddock.ledger.reports import CheckRun
from paddock.ledger.services import Need
from tests.ledger.test_runs import at_once, register


def claim(ledger, run, uri="weights", *, gpus=1, context=100, ceiling=None, room=8, **need):
    wanted = Need(uri, need.pop("engine", "vllm"), context, gpus, {}, **need)
    return ledger.services.claim(run, wanted, pool=Pool(ceiling), max_holders=room)


def holding(ledger, *arguments, **need):
    claim(ledger, run := register(ledger), *arguments, **need)
    return ledger.runs.check(run)


def leave(ledger, submission):
    ledger.services.leave_if_shared(submission.id, submission.attempt)
    ledger.services.forget(submission.id, submission.attempt)


def test_twenty_claims_at_once_fill_each_service_before_the_next(ledger):
    at_once(20, lambda: holding(ledger))
    assert [len(each.holders) for each in ledger.services.running()] == [8, 8, 4]


@pytest.mark.parametrize(
    ("need", "joins"),
    [
        ({"context": 99}, True),
        ({"context": 101}, False),
        ({"uri": "other"}, False),
        ({"engine": "llamacpp"}, False),
        ({"is_dedicated": True}, False),
        ({"room": 1}, False),
        ({"gpus": 2}, True),
        ({"gpus": 2, "insists_on_gpus": True}, False),
        ({"adapter_rank": 16}, True),
        ({"adapter_rank": 17}, False),
    ],
)
def test_a_submission_joins_only_a_service_that_meets_its_need(ledger, need, joins):
    first, second = holding(ledger, max_adapter_rank=16), holding(ledger, **need)
    assert (second.service.name == first.service.name) == joins


def test_nobody_joins_a_service_that_is_dedicated_or_being_deleted(ledger):
    holding(ledger, is_dedicated=True)
    leaving = holding(ledger)
    assert ledger.services.leave_if_shared(leaving.id, 1).name == leaving.service_name
    assert len(holding(ledger).service.holders) == 1


def test_gpus_are_given_out_in_order_of_arrival_and_a_joiner_needs_none(ledger):
    holder = holding(ledger, gpus=2)
    large, small, joiner = (register(ledger) for _ in range(3))

    def ask(run, gpus):
        return claim(ledger, run, run.id, gpus=gpus, ceiling=4)

    assert [ask(large, 4), ask(small, 1)] == [False, False]
    assert ledger.runs.check(small).stage == "queued"
    assert claim(ledger, joiner, gpus=2, ceiling=4)
    leave(ledger, holder)
    assert not ask(large, 4)
    leave(ledger, ledger.runs.check(joiner))
    assert [ask(small, 1), ask(large, 4), ask(small, 1)] == [False, True, False]


def test_a_waiter_writes_nothing_while_it_waits(ledger):
    holding(ledger)
    waiter, statements = register(ledger), []
    claim(ledger, waiter, "other", ceiling=1)
    event.listen(
        ledger.database.engine, "before_cursor_execute", lambda *a: statements.append(a[2])
    )
    assert not claim(ledger, waiter, "other", ceiling=1)
    assert statements
    assert all(each.startswith("SELECT") and "FOR UPDATE" not in each for each in statements)


def test_holders_share_the_gpu_hours_of_the_time_that_they_hold(ledger, monkeypatch):
    start = time.time()

    def at(hours):
        monkeypatch.setattr(time, "time", lambda: start + 3600 * hours)

    at(0)
    first = holding(ledger, gpus=2)
    at(1)
    second = holding(ledger)
    at(4)
    leave(ledger, first)
    at(6)
    hours = [each.gpu_hours for each in ledger.submissions.named([first.id, second.id])]
    assert hours == pytest.approx([2 + 3, 3 + 4])


def test_a_redeploy_whose_name_others_still_hold_gets_another(ledger):
    starter, joiner = holding(ledger), holding(ledger)
    run = ledger.runs.find(starter.run_id)
    ledger.runs.begin_rollback(run, "It broke.")
    ledger.runs.finish_rollback(run)
    leave(ledger, starter)
    claim(ledger, again := ledger.runs.redeploy("again", starter.id, "ada"), context=200)
    leave(ledger, starter)
    service = ledger.runs.check(again).service
    assert service.name == service.definition["name"] != joiner.service.name == starter.service_name


def test_the_checks_of_one_service_take_turns(ledger):
    first, second, apart = holding(ledger), holding(ledger), holding(ledger, "other")

    def take(submission, check):
        return ledger.reports.take(CheckRun(submission.id, check, "run"), 60)

    assert take(first, "stress")
    assert [take(second, "profile"), take(apart, "profile")] == [False, True]
    assert [take(first, "safety"), take(second, "safety"), take(second, "stress")] == [
        True,
        False,
        False,
    ]
    assert ledger.submissions.get(first.id).reports["safety"].state == "running"
