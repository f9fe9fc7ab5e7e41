from dataclasses import replace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from paddock.serving.plan import Load, Policy, Queued, make_plan

NOW, POLICY = 10_000, Policy(idle_seconds=900, wake_timeout_seconds=600, requests_per_replica=16)


def awake(name, idle=0, replicas=1, **fields):
    usual = {"phase": "awake", "used_at": NOW - idle, "needed_at": NOW, "wake_seconds": 20}
    return Load(name, replicas=replicas, held_replicas=replicas, **(usual | fields))


def changes(*loads, ceiling=None, queue=(), policy=POLICY):
    return make_plan(loads, queue, ceiling, policy, NOW).replicas


def test_the_idle_time_counts_from_the_end_of_the_last_request():
    assert changes(awake("long request", idle=5000, requests=1), awake("recent", idle=899)) == {}
    assert changes(awake("idle", idle=900)) == {"idle": 0}


def test_a_service_that_was_never_asked_sleeps_too():
    assert changes(awake("a", idle=NOW, phase_at=NOW - 900)) == {"a": 0}


@pytest.mark.parametrize(
    "fields", [{"min_replicas": 1}, {"phase": "waking"}, {"phase": "starting"}]
)
def test_what_never_sleeps_is_not_put_to_sleep_for_another(fields):
    waiter = Load("waiter", requests=1, waiting_since=0)
    assert changes(awake("a", idle=5000, **fields), waiter, ceiling=1) == {}


def test_an_idle_time_of_zero_turns_sleep_off():
    never, waiter = replace(POLICY, idle_seconds=0), Load("waiter", requests=1, waiting_since=0)
    assert changes(awake("a", idle=5000), waiter, ceiling=1, policy=never) == {}


@pytest.mark.parametrize("queue", [[], [Queued(1, NOW)]])
def test_the_longest_idle_makes_room_and_only_as_much_as_is_needed(queue):
    waiter = Load("waiter", requests=int(not queue))
    assert changes(awake("a", 100), awake("b", 200), waiter, ceiling=2, queue=queue) == {"b": 0}
    draining = Load("b", held_replicas=1)
    assert changes(awake("a", 100), draining, waiter, ceiling=2, queue=queue) == {}


def test_nothing_sleeps_for_a_model_that_would_not_fit_anyway():
    loads = awake("alias", min_replicas=1), awake("a", 100), Load("big", cost=2, requests=1)
    assert changes(*loads, ceiling=2) == {}


def test_a_small_model_does_not_take_the_room_that_a_large_one_waits_for():
    big = Load("big", cost=2, requests=1, waiting_since=NOW - 5)
    assert changes(awake("busy", requests=1), big, Load("small", requests=1), ceiling=2) == {}


def test_alternating_callers_neither_thrash_nor_starve():
    def planned(awake_for, waited):
        busy = awake("busy", requests=3, phase_at=NOW - awake_for)
        return changes(busy, Load("other", requests=1, waiting_since=NOW - waited), ceiling=1)

    assert (planned(79, 500), planned(500, 79), planned(80, 80)) == ({}, {}, {"busy": 0})
    assert changes(awake("just used", idle=5), Load("other", requests=1), ceiling=1) == {}


def test_replicas_rise_in_one_decision_and_fall_one_at_a_time():
    assert changes(awake("a", requests=128, max_replicas=10)) == {"a": 8}
    assert changes(Load("a", requests=64, max_replicas=3)) == {"a": 3}
    assert changes(awake("a", requests=128, max_replicas=10), ceiling=4) == {"a": 4}
    assert changes(awake("a", replicas=8, max_replicas=10, needed_at=NOW - 59)) == {}
    assert changes(awake("a", replicas=8, max_replicas=10, needed_at=NOW - 60)) == {"a": 7}


def test_a_busy_model_gives_a_spare_replica_to_one_that_has_none():
    busy = awake("busy", replicas=3, requests=100, max_replicas=3)
    assert changes(busy, Load("other", requests=1), ceiling=3) == {"busy": 2}


def test_battles_keep_nothing_awake_and_models_that_need_votes_take_turns():
    assert changes(awake("a", idle=900, battles=5)) == {"a": 0}
    had_turn = awake("had turn", idle=900, battles=5, needs_votes=True)
    assert changes(had_turn, ceiling=1) == {}
    sleepers = [Load(f"slept at {at}", phase_at=at, needs_votes=True) for at in (7, 3)]
    assert changes(had_turn, *sleepers, ceiling=1) == {"had turn": 0}
    assert changes(*sleepers, ceiling=1) == {"slept at 3": 1}
    assert changes(*sleepers, Load("asked", requests=1), ceiling=1) == {"asked": 1}


LOADS = st.builds(
    lambda replicas, draining, **fields: Load(
        "",
        replicas=replicas,
        held_replicas=replicas + draining,
        phase="awake" if replicas else "asleep",
        **fields,
    ),
    replicas=st.integers(0, 2),
    draining=st.integers(0, 1),
    cost=st.integers(0, 3),
    requests=st.sampled_from([0, 1, 100]),
    used_at=st.sampled_from([0, NOW - 60, NOW]),
    min_replicas=st.integers(0, 1),
    max_replicas=st.integers(1, 4),
    waiting_since=st.sampled_from([None, 1]),
    needs_votes=st.booleans(),
)


@settings(derandomize=True)
@given(st.lists(LOADS, max_size=8), st.integers(0, 6))
def test_no_plan_passes_the_ceiling_or_a_minimum(loads, spare):
    loads = [replace(each, name=str(n)) for n, each in enumerate(loads)]
    ceiling = sum(each.cost * each.held_replicas for each in loads) + spare
    planned = changes(*loads, ceiling=ceiling)
    assert sum(s.cost * max(s.held_replicas, planned.get(s.name, 0)) for s in loads) <= ceiling
    assert all(planned[s.name] >= s.min_replicas for s in loads if s.name in planned)
