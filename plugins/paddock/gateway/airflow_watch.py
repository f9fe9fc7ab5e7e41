"""Which parts of Airflow are down, and why a run does not go on."""

import asyncio
import contextlib
import os
import threading
import time
from concurrent.futures import Future, ThreadPoolExecutor, wait
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from paddock.gateway.airflow_api import AirflowApi, AirflowError
from paddock.ledger.state import QUEUED, Submission
from paddock.platforms.kubernetes import POOL
from paddock.processes.daemon import Daemon

_PARTS = ("metadatabase", "scheduler", "triggerer", "dag_processor")
# Airflow needs a moment between any two tasks, which is no wait to explain.
USUAL_GAP_SECONDS = 4
# Within the second that a Kubernetes probe allows.
PATIENCE_SECONDS = 0.6
_FRESH_SECONDS = 2
_DAG = "paddock_submission"
_DOWN = {
    "api_server": "Airflow's API server does not answer",
    "metadatabase": "Airflow cannot reach its database",
    "scheduler": "Airflow's scheduler is not running",
    "triggerer": "Airflow's triggerer is not running",
    "dag_processor": "Airflow's DAG processor is not running",
}


@dataclass
class AirflowSight:
    """What was seen at one moment. What the gateway's user may not read stays empty."""

    down: set[str] = field(default_factory=set)
    dag: dict[str, Any] = field(default_factory=dict)
    pools: dict[str, dict[str, Any]] = field(default_factory=dict)
    queued_runs: set[str] = field(default_factory=set)

    @property
    def problems(self) -> list[str]:
        return [text for part, text in _DOWN.items() if part in self.down]

    def obstacle(self, run_id: str, stage: str | None, *, has_ended: bool) -> str | None:
        """Why Airflow does not move a run on from this stage."""
        essential = ("api_server", "metadatabase", "scheduler")
        if stage is not None and not has_ended:
            is_deferred = stage in (QUEUED, "wait_ready")
            return self._first_down(*essential, *["triggerer"] * is_deferred)
        return (
            self._first_down(*essential)
            or self._fault_of_dag()
            or self._lack_of_room(run_id, stage)
        )

    def _first_down(self, *parts: str) -> str | None:
        return next((f"{_DOWN[p]}; see `paddock doctor`" for p in parts if p in self.down), None)

    def _fault_of_dag(self) -> str | None:
        if self.dag.get("is_paused"):
            return f"{_DAG} is paused in Airflow"
        if self.dag.get("has_import_errors"):
            return f"Airflow cannot import {_DAG}; its import errors say why"
        return f"Airflow no longer finds the file of {_DAG}" if self.dag.get("is_stale") else None

    def _lack_of_room(self, run_id: str, stage: str | None) -> str | None:
        if run_id in self.queued_runs:
            return f"{_DAG} is at its limit of {self.dag['max_active_runs']} active runs"
        for name in ["default_pool", *[POOL] * (stage == "register")]:
            # A pool without a limit has -1 slots.
            if (pool := self.pools.get(name)) and pool["slots"] >= 0 >= pool["open_slots"]:
                return f"Airflow's pool {name} has none of its {pool['slots']} slots free"
        pool = self.pools.get("default_pool", {})
        # A lone task is `scheduled` only for a moment. More of them are a queue.
        if pool.get("scheduled_slots", 0) > 1 and pool["running_slots"]:
            return "all of Airflow's workers are busy with other tasks"
        return None


def look(airflow: AirflowApi) -> AirflowSight:
    if not airflow.has_credentials:
        return AirflowSight()
    try:
        health = airflow.call("GET", "/monitor/health", timeout=20)
    except (AirflowError, ValueError):
        return AirflowSight({"api_server"})
    sight = AirflowSight(unhealthy_parts(health))
    with contextlib.suppress(AirflowError):
        sight.dag = airflow.call("GET", f"/dags/{_DAG}", timeout=20)
        if (limit := sight.dag["max_active_runs"]) and _runs(airflow, "running", 0, 1)[0] >= limit:
            queued: list[str] = []
            while page := _runs(airflow, "queued", len(queued), 100)[1]:
                queued += page
            sight.queued_runs = set(queued)
    with contextlib.suppress(AirflowError):
        pools = airflow.call("GET", "/pools", timeout=20)["pools"]
        sight.pools = {pool["name"]: pool for pool in pools}
    return sight


def unhealthy_parts(health: dict[str, Any]) -> set[str]:
    """A part that has never run has no status."""
    return {part for part in _PARTS if (health.get(part) or {}).get("status") != "healthy"}


def _runs(airflow: AirflowApi, state: str, offset: int, limit: int) -> tuple[int, list[str]]:
    params = {"state": state, "offset": offset, "limit": limit}
    page = airflow.call("GET", f"/dags/{_DAG}/dagRuns", params=params, timeout=20)
    return page["total_entries"], [run["dag_run_id"] for run in page["dag_runs"]]


class AirflowWatch:
    """Callers share one look, and never wait long for it: Airflow may hang, and they must not."""

    def __init__(self, airflow: AirflowApi, home: Path) -> None:
        self._airflow, self._stack = airflow, home / "stack"
        self._thread, self._lock = ThreadPoolExecutor(1), threading.Lock()
        self._sight, self._stale_at = AirflowSight(), 0.0
        self._looking: Future[None] | None = None
        self._patient_until = 0.0

    def _look(self) -> None:
        self._sight = look(self._airflow)
        self._stale_at = time.monotonic() + _FRESH_SECONDS

    def _refresh(self) -> tuple[Future[None], float]:
        """The latest look, and how much longer it is worth waiting for."""
        with self._lock:
            now = time.monotonic()
            if self._looking is None or (self._looking.done() and now > self._stale_at):
                self._looking = self._thread.submit(self._look)
                self._patient_until = now + PATIENCE_SECONDS
            return self._looking, max(0, self._patient_until - now)

    def _latest(self) -> AirflowSight:
        """Airflow takes half a minute to miss a heartbeat. On the local stack, we can look."""
        gateway = Daemon(self._stack, "gateway").process()
        if gateway is None or gateway.pid not in (os.getpid(), os.getppid()):
            return self._sight
        daemons = {
            p: Daemon(self._stack, p.replace("_", "-")) for p in _DOWN if p != "metadatabase"
        }
        dead = {part for part, daemon in daemons.items() if not daemon.process()}
        return replace(self._sight, down=self._sight.down | dead)

    async def problems(self) -> list[str]:
        looking, seconds = self._refresh()
        await asyncio.wait([asyncio.wrap_future(looking)], timeout=seconds)
        return self._latest().problems

    def obstacles(self, submissions: list[Submission]) -> dict[str, str]:
        """What holds up the run of each pending submission, where Airflow is the cause."""
        before = time.time() - USUAL_GAP_SECONDS
        pending = (each for each in submissions if each.status == "pending")
        if not (slow := [e for e in pending if (e.stage_started_at or e.status_at) <= before]):
            return {}
        looking, seconds = self._refresh()
        wait([looking], seconds)
        sight = self._latest()
        return {
            each.id: cause
            for each in slow
            if (
                cause := sight.obstacle(
                    each.run_id, each.stage, has_ended=each.stage_started_at is None
                )
            )
        }
