"""The local stack under many submits at once, and with a process that dies."""

import psutil
import pytest

from tests.support import burst
from tests.support.servers import wait_for

pytestmark = pytest.mark.slow


def test_a_burst_is_taken_whole_and_a_dead_scheduler_is_named_and_started_again(tmp_path):
    with burst.stub_stack(tmp_path) as stack:
        pids = stack.json("status")["processes"]
        ids = burst.submit_at_once(stack, 12)
        for name in ids:
            stack.wait_until(name, "deployed", timeout=600)
        assert len(stack.gateway.get("/services").json()["services"]) == 2
        burst.wait_until_idle(stack)
        burst.assert_unharmed(stack, pids)

        psutil.Process(pids["scheduler"]).kill()
        health = wait_for(lambda: stack.gateway.get("/health").json().get("problems"), "the news")
        assert "Airflow's scheduler is not running" in health
        stack.run("teardown", *ids, "--wait")
        burst.assert_nothing_left(stack, ids)
        assert stack.json("status")["restarts"] == {"scheduler": {"count": 1, "given_up": False}}
