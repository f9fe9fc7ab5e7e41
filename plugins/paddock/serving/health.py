"""Look after one service: give it its replicas, check its health, and restart it if it is down."""

import contextlib
import logging
import time
from concurrent.futures import Executor, Future

import httpx

from paddock.errors import PaddockError
from paddock.installation import Installation
from paddock.ledger.entries import Phase, ServiceEntry
from paddock.platforms.service import Observation
from paddock.redaction import redact
from paddock.responders.clients.probe import is_hung
from paddock.responders.clients.protocol import Target
from paddock.serving import services

logger = logging.getLogger(__name__)

# A local server that fails its health checks is down after the first, and restarted after the
# second. On Kubernetes, the kubelet's probes decide both.
SILENT_SECONDS, FROZEN_SECONDS = 10.0, 60.0
# The pause between restarts doubles up to this, and starts anew once it has run for as long.
_LONGEST_PAUSE_SECONDS = 300
_REAPPLY_SECONDS = 5


def _answers(url: str) -> bool:
    """A Kubernetes Service may refuse connections for a moment after its pod is ready."""
    with contextlib.suppress(httpx.TransportError):
        return httpx.get(
            url, timeout=2, trust_env=False, verify=url.startswith("https:")
        ).is_success
    return False


class Keeper:
    """Lives while its service holds replicas. Its steps run one at a time."""

    def __init__(self, installation: Installation, executor: Executor) -> None:
        self._installation, self._executor = installation, executor
        self._applied: int | None = None
        self._applied_at = self._probed_at = self._ready_at = time.time()
        self._restarts, self._has_been_ready = 0, False
        self._probe: Future[bool] | None = None

    def step(self, entry: ServiceEntry) -> None:
        installation = self._installation
        if entry.held_replicas > entry.replicas:
            surplus = (entry.addresses or [])[entry.replicas :] if not entry.fault else []
            services.drain(surplus, entry.left_at, installation.settings.request_timeout)
            if self._apply(entry):
                installation.ledger.replicas.release(entry)
        elif self._applied != entry.replicas and entry.phase != "down":
            self._try_to_apply(entry)
        elif (
            seen := installation.platform.observe(services.definition_of(entry))
        ).state == "ready":
            self._on_ready(entry, seen)
        else:
            self._on_unready(entry, seen)

    def _apply(self, entry: ServiceEntry, *, restart: bool = False) -> bool:
        self._applied_at = time.time()
        if not services.apply(self._installation, entry, restart=restart):
            return False
        self._applied = entry.replicas
        if entry.replicas:
            self._add_adapters(entry)
        return True

    def _try_to_apply(self, entry: ServiceEntry, *, restart: bool = False) -> None:
        try:
            self._apply(entry, restart=restart)
        except PaddockError as error:
            if entry.phase == "awake":
                # The platform's fault says nothing about replicas that answer.
                self._applied = entry.replicas
                raise
            self._note(entry, "down", Observation("failed", None, error.message, error.hint))

    def _add_adapters(self, entry: ServiceEntry) -> None:
        for holder in self._installation.ledger.submissions.named(entry.holders):
            try:
                services.add_adapter(self._installation, holder)
            except PaddockError as error:
                logger.warning("The adapter of %s is missing: %s", holder.id, error.message)

    def _on_ready(self, entry: ServiceEntry, seen: Observation) -> None:
        service, now = services.definition_of(entry), time.time()
        addresses = seen.addresses or [str(seen.endpoint)]
        if entry.phase != "awake" and not _answers(addresses[0] + service.spec.health_path):
            self._on_unready(entry, Observation("starting", detail="its address does not answer"))
            return
        self._ready_at, self._has_been_ready = now, True
        if now - self._applied_at > _LONGEST_PAUSE_SECONDS:
            self._restarts = 0
        seconds = self._installation.settings.request_timeout
        if self._probe and self._probe.done():
            probe, self._probe = self._probe, None
            if probe.result():
                detail = f"its server has made no token in {seconds:g} s"
                self._note(entry, "down", Observation("failed", detail=detail))
                self._restart(entry, stop_first=True)
                return
        elif not self._probe and entry.failed_at > self._probed_at and entry.holders:
            self._probed_at = now
            self._add_adapters(entry)
            target = Target.serving(addresses[0], service.submission_id, service.spec)
            self._probe = self._executor.submit(is_hung, target, seconds)
        self._note(entry, "awake", seen, endpoint=seen.endpoint, addresses=addresses)
        if seen.detail and now - self._applied_at > _REAPPLY_SECONDS:
            self._try_to_apply(entry)

    def _on_unready(self, entry: ServiceEntry, seen: Observation) -> None:
        settings, now = self._installation.settings, time.time()
        may_be_frozen = settings.platform == "local" and self._has_been_ready
        waited = now - self._ready_at
        patience = FROZEN_SECONDS if may_be_frozen else settings.ready_timeout
        is_overdue = waited > patience and not seen.lacks_a_node
        if may_be_frozen and not seen.has_gone_down:
            if waited < SILENT_SECONDS:
                return
            seen = Observation("starting", detail="its server has stopped answering")
        if entry.phase != "waking" or seen.has_gone_down or is_overdue:
            # While it restarts, the cause of its fall stays on record.
            is_known = entry.phase == "down" and not (seen.has_gone_down or seen.lacks_a_node)
            if not is_known:
                self._note(entry, "down", seen)
        is_dead, since = seen.state in ("absent", "failed"), now - self._applied_at
        if is_dead or is_overdue:
            if not self._restarts or since > min(2**self._restarts, _LONGEST_PAUSE_SECONDS):
                self._restart(entry, stop_first=not is_dead)
        elif since > _REAPPLY_SECONDS and not seen.is_restarting:
            self._try_to_apply(entry)

    def _restart(self, entry: ServiceEntry, *, stop_first: bool) -> None:
        logger.warning("Restarting %s", entry.name)
        self._restarts, self._has_been_ready = self._restarts + 1, False
        self._ready_at, self._probe = time.time(), None
        if current := self._installation.ledger.services.current(entry):
            self._try_to_apply(current, restart=stop_first)

    def _note(
        self, entry: ServiceEntry, phase: Phase, seen: Observation, **columns: object
    ) -> None:
        """Record what has changed, and tell each holder's log and the webhook of an outage."""
        ledger, detail = self._installation.ledger, redact(seen.detail).rstrip(".")
        detail = detail or ("its service has vanished" if phase == "down" else "")
        columns["fault"] = (
            {"detail": detail, "hint": seen.hint, "last_lines": seen.last_lines}
            | {"restarts": self._restarts}
            if detail
            else None
        )
        is_same = phase == entry.phase and all(getattr(entry, k) == v for k, v in columns.items())
        if is_same or not ledger.replicas.note_health(entry, phase, **columns):
            return
        if phase != entry.phase:
            line = f"The service {entry.name} is {phase}{f': {detail}' if detail else ''}"
            logger.info("%s", line)
            for holder in entry.holders:
                ledger.logs.append(holder, "\n".join([line, *seen.last_lines]))
                if phase == "down":
                    ledger.report_failure(holder, f"its service is down: {detail}")
