"""Metrics of the whole installation. Every copy of the gateway reads the same ones."""

import time
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from typing import get_args

from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric

from paddock.gateway.state import Gateway
from paddock.ledger.entries import ServiceState
from paddock.ledger.gpu_hours import read_gpu_hours
from paddock.ledger.state import Status


def _gauge(name: str, meaning: str, value: float) -> Metric:
    return GaugeMetricFamily(f"paddock_{name}", meaning, value)


@dataclass(frozen=True)
class LedgerMetrics:
    gateway: Gateway

    def collect(self) -> Iterator[Metric]:
        ledger, now = self.gateway.ledger, time.time()
        counts = Counter(each.status for each in ledger.submissions.summaries())
        by_status = GaugeMetricFamily("paddock_submissions", "Submissions.", labels=["status"])
        for status in get_args(Status):
            by_status.add_metric([status], counts[status])
        yield by_status
        failures = ledger.submissions.count_failures(since=now - 3600)
        yield _gauge("failures_last_hour", "Deployments that failed in the last hour.", failures)
        waits = [
            now - e.queued_at for e in ledger.submissions.with_status("pending") if e.queued_at
        ]
        yield _gauge("gpu_queue_length", "Submissions that wait for GPUs.", len(waits))
        yield _gauge("gpu_queue_seconds", "The longest of those waits.", max(waits, default=0))
        services = ledger.services.running()
        yield _gauge("gpus", "GPUs that services hold.", sum(each.gpus for each in services))
        states = Counter(each.service_state for each in services)
        by_state = GaugeMetricFamily("paddock_services", "Services.", labels=["state"])
        for state in get_args(ServiceState):
            by_state.add_metric([state], states[state])
        yield by_state
        yield _gauge("reconciler_up", "1 if a reconciler runs.", ledger.replicas.is_reconciled())
        hours = read_gpu_hours(ledger.database)
        for group in ("submission", "developer", "tag"):
            used = CounterMetricFamily(
                f"paddock_{group}_gpu_hours", "GPU hours.", labels=[group, "use"]
            )
            for name, each in getattr(hours, f"by_{group}").items():
                used.add_metric([name, "busy"], each.busy)
                used.add_metric([name, "idle"], each.idle)
            yield used
        swept_at = (ledger.sweeps.latest() or {}).get("time", 0)
        yield _gauge(
            "last_sweep_timestamp_seconds", "When a sweep was last planned, or 0.", swept_at
        )
        interval = 60 * self.gateway.settings.sweep_minutes
        yield _gauge("sweep_interval_seconds", "The time between scheduled sweeps.", interval)
        names = GaugeMetricFamily(
            "paddock_named_model", "Who holds a name.", labels=["name", "model"]
        )
        for champion in self.gateway.board.champions()[:1]:
            names.add_metric(["champion", champion], 1)
        for alias in ledger.aliases.all():
            names.add_metric([alias.name, alias.submission_id], 1)
        yield names
