import contextlib
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from paddock.installation import Installation
from paddock.ledger.database import Database, LedgerUnavailableError
from paddock.ledger.replicas import Replicas
from paddock.platforms.local import LocalPlatform
from paddock.responders.clients.probe import is_hung
from paddock.responders.clients.protocol import Target
from tests.lifecycle.test_sweep import outcomes, sweep
from tests.support.fixtures import reconciling
from tests.support.servers import wait_for
from tests.support.stack import HELLO


@pytest.mark.parametrize("fault", ["died", "vanished"])
def test_a_dead_service_is_restarted_and_reported(serve, pipeline, monkeypatch, fault):
    served, model, alerts = serve(), pipeline.deploy(), []
    monkeypatch.setattr(served.ledger, "report_failure", lambda *alert: alerts.append(alert))
    assert served.ask(model).is_success
    if fault == "died":
        served.process(model).kill()
    else:
        platform = pipeline.installation.platform
        platform.delete(model.service_name, served.ledger.installation, model.attempt)
    wait_for(lambda: served.ask(model).is_success, "its return")
    assert [name for name, _ in alerts] == [model.id]
    assert (served.record(model)["service_fault"], outcomes(sweep(pipeline))) == (None, [])


def test_a_service_that_cannot_start_is_down_until_it_can(serve, pipeline):
    served, model = serve(), pipeline.deploy()
    served.do(model, "sleep")
    pipeline.edit_stub(model, dies_saying="out of memory")
    assert served.ask(model).status_code == 502
    assert served.record(model)["service_state"] == "down"
    assert "out of memory" in served.admin.get(f"/models/{model.id}/logs").text
    pipeline.edit_stub(model)
    wait_for(lambda: served.ask(model).is_success, "its return")


def test_callers_leave_a_frozen_champion_until_it_is_restarted(serve, pipeline, monkeypatch):
    monkeypatch.setattr("paddock.serving.health.SILENT_SECONDS", 1)
    monkeypatch.setattr("paddock.gateway.traffic.limits.Outages.SECONDS", 0)
    served = serve(min_battles=10)
    first, second, third = (pipeline.deploy(f"acme/{name}") for name in "abc")
    rows = [(first.id, second.id, "a"), (second.id, third.id, "a")] * 20
    served.ledger.battles.add_imported(rows, "root")
    wait_for(lambda: served.ledger.aliases.champion() == first.id, "the champion")
    frozen = served.process(first)
    frozen.suspend()
    assert served.ask("champion").json()["model"] == second.id
    assert "is down" in served.ask(first).text
    assert all(served.admin.post("/battles", json=HELLO).is_success for _ in range(8))
    monkeypatch.setattr("paddock.serving.health.FROZEN_SECONDS", 0)
    wait_for(lambda: served.ask("champion").json()["model"] == first.id, "its return")
    assert served.process(first) != frozen


def test_a_server_that_passes_its_health_check_and_makes_no_token_is_restarted(serve, pipeline):
    served, model = serve(request_timeout=1), pipeline.deploy()
    served.do(model, "sleep")
    pipeline.edit_stub(model, delay=600, counts_tokens=True)
    assert served.ask(model).status_code == 504
    pipeline.edit_stub(model)
    wait_for(lambda: served.ask(model).is_success, "its return")
    assert "made no token" in served.admin.get(f"/models/{model.id}/logs").text


@pytest.mark.parametrize(
    ("counts", "hangs"), [([5, 5], True), ([5, 6], False), ([None] * 2, False)]
)
def test_a_slow_engine_hangs_only_if_it_makes_no_tokens(stub, monkeypatch, counts, hangs):
    assert not is_hung(Target(stub.url, "m"), 60)
    stub.delay, counts = 60, iter(counts)
    monkeypatch.setattr("paddock.responders.clients.probe.generated_tokens", lambda _: next(counts))
    assert is_hung(Target(stub.url, "m"), 0.1) == hangs


def test_awake_models_answer_while_the_ledger_is_down(serve, pipeline, monkeypatch):
    served, model = serve(), pipeline.deploy()
    served.admin.put("/aliases/live", json={"submission_id": model.id}).raise_for_status()
    assert served.ask("live").is_success
    process, looks = served.process(model), []

    def down(*_, **__):
        looks.append(1)
        raise LedgerUnavailableError("The ledger is down.")

    with monkeypatch.context() as patch:
        for method in ("read", "write"):
            patch.setattr(Database, method, down)
        while len(looks) < 20:
            assert served.ask("live").is_success
    assert (served.ask("live").is_success, served.process(model)) == (True, process)


STEPS = [(Replicas, "scale"), (LocalPlatform, "apply"), (Replicas, "release")]


@pytest.mark.parametrize(("owner", "step"), [*STEPS, (Replicas, "note_health")])
@pytest.mark.parametrize("moment", ["before", "after"])
def test_a_new_reconciler_finishes_a_swap_that_was_cut_at_any_step(
    serve, pipeline, monkeypatch, owner, step, moment
):
    served = serve(reconcilers=0, max_gpus=1)
    sleeper = pipeline.deploy("acme/a")
    pipeline.installation.platform.stop_all()
    served.ledger.replicas.all_have_stopped()
    other, real, cut = pipeline.deploy("acme/b"), getattr(owner, step), threading.Event()

    def dying(*arguments, **options):
        if moment == "after" and not cut.is_set():
            real(*arguments, **options)
        cut.set()
        raise RuntimeError("killed")

    with ThreadPoolExecutor(1) as pool, contextlib.ExitStack() as later:
        answer = pool.submit(served.ask, sleeper)
        with monkeypatch.context() as patch:
            patch.setattr(owner, step, dying)
            with reconciling(Installation()):
                assert cut.wait(60)
        assert sum(each.gpus for each in served.ledger.services.running()) <= 1
        later.enter_context(reconciling(Installation()))
        assert answer.result().is_success
    assert (bool(served.process(sleeper)), served.process(other)) == (True, None)
    assert [each.gpus for each in served.ledger.services.running()] == [1, 0]


def test_the_demand_of_a_killed_gateway_runs_out(serve, pipeline, monkeypatch):
    monkeypatch.setattr("paddock.ledger.demand.DEMAND_SECONDS", 1)
    served, model = serve(idle_minutes=0.01), pipeline.deploy()
    served.ledger.demand.report("killed", {(model.service.name, "request"): 5}, {})
    served.wait_until(model, "asleep")
    assert served.ledger.demand.open_requests() == {}


def test_a_running_service_is_adopted_without_a_restart(serve, pipeline):
    served, model = serve(reconcilers=0), pipeline.deploy()
    process = served.process(model)
    with reconciling(Installation()) as reconciler:
        wait_for(lambda: [k for k in reconciler._keepers.values() if k._has_been_ready], "a look")
    assert (served.process(model), served.ask(model).is_success) == (process, True)
