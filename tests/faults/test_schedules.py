"""`make test` runs a few schedules. `make faults` runs all, from the seed `FAULT_SEED`."""

import contextlib
import os
from dataclasses import replace

import pytest

from tests.faults import invariants, strikes
from tests.faults.schedules import schedules
from tests.faults.world import open_world
from tests.support.servers import create_database

pytestmark = [pytest.mark.slow, pytest.mark.timeout(1800)]
SEED = os.environ.get("FAULT_SEED")
QUICK = {
    *("local-prepare-kill-task", "local-deploy-kill-task-shared"),
    *("local-teardown-s3-drop", "local-act-database-fail"),
}
CHOSEN = sorted(schedules(int(SEED or 0)), key=lambda schedule: schedule.platform)
if SEED is None:
    local = (replace(each, platform="local", outage=4) for each in CHOSEN)
    CHOSEN = [each for each in local if str(each) in QUICK]


class Worlds(contextlib.ExitStack):
    """One world at a time. One in which a schedule has failed is not used again."""

    world = platform = None

    def get(self, platform, make):
        if platform != self.platform:
            self.close()
            self.world, self.platform = self.enter_context(make()), platform
        return self.world


@pytest.fixture(scope="module")
def worlds():
    with Worlds() as worlds:
        yield worlds


@pytest.fixture
def home():
    """In place of the home that every other test gets, since a world has its own."""


def play(world, schedule, delay):
    with world.voting():
        run_id, ends = strikes.start(world, schedule)
        has_struck = strikes.strike(world, schedule, run_id, delay)
        strikes.settle(world)
        world.pass_the_safe_age()
        sweep = world.stack.airflow.trigger("paddock_sweep", {})
        assert world.stack.finish(sweep, "paddock_sweep") == "success"
    invariants.check(world)
    ended = world.ledger.submissions.named(list(ends))
    assert all(each.status in ends[each.id] for each in ended), ended
    world.clear()
    return has_struck, ended[0].status


@pytest.mark.parametrize("schedule", CHOSEN, ids=str)
def test_after_a_fault_and_one_sweep_all_is_well(
    schedule, worlds, tmp_path, s3_server, postgres_server, record_property
):
    world = worlds.get(
        schedule.platform,
        lambda: open_world(
            tmp_path, schedule.platform, s3_server, create_database(postgres_server)
        ),
    )
    worlds.platform = None
    # A short task may be over before its fault is due, so that is tried again with no delay.
    for delay in (schedule.delay, 0, 0):
        has_struck, status = play(world, schedule, delay)
        if has_struck:
            break
    worlds.platform = schedule.platform
    record_property("ended", status)
    assert has_struck, "the fault never met its task"
