"""What a sweep sees. What it fails to see is a problem to report, and never a reason to act."""

import contextlib
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from typing import Literal

from paddock.ledger.artifacts import Artifact
from paddock.ledger.entries import ServiceEntry
from paddock.ledger.state import Submission
from paddock.lifecycle import services
from paddock.lifecycle.artifacts import whole_manifest
from paddock.lifecycle.installation import Installation
from paddock.lifecycle.stages import describe
from paddock.lifecycle.sweep.outages import Outage
from paddock.platforms.service import Listed, Observation, Service
from paddock.responders.clients.probe import probe
from paddock.responders.clients.protocol import Target

RunState = Literal["alive", "ended", "absent"]


@dataclass
class Survey:
    time: float
    installation: str
    # All but the torn down.
    submissions: list[Submission] = field(default_factory=list)
    # What the ledger has on the services that the platform lists.
    recorded: dict[str, ServiceEntry] = field(default_factory=dict)
    artifacts: list[Artifact] = field(default_factory=list)
    runs: dict[str, RunState] = field(default_factory=dict)
    observations: dict[str, Observation] = field(default_factory=dict)
    # Deployed models that are down for want of their adapter alone, and for want of their weights.
    lacking_adapters: set[str] = field(default_factory=set)
    lacking_weights: set[str] = field(default_factory=set)
    # As the sweep before left them.
    outages: dict[str, Outage] = field(default_factory=dict)
    services: list[Listed] = field(default_factory=list)
    stored: list[str] = field(default_factory=list)
    uploading: list[str] = field(default_factory=list)
    problems: list[str] = field(default_factory=list)

    @contextlib.contextmanager
    def trying(self, what: str) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            self.problems.append(f"Could not {what}: {describe(error, 'sweep')['message']}")

    def with_status(self, status: str) -> list[Submission]:
        return [each for each in self.submissions if each.status == status]


def _observe(installation: Installation, service: Service) -> Observation:
    settings = installation.settings
    found = installation.platform.observe(service)
    # A frozen process looks as if it were starting. A pod that is starting may have a proxy before
    # it that holds requests, and its kubelet deals with a frozen one.
    may_be_frozen = found.state == "starting" and settings.platform == "local"
    if not found.endpoint or not (found.state == "ready" or may_be_frozen):
        return found
    seconds = settings.request_timeout
    match probe(Target.serving(found.endpoint, service.submission_id, service.spec), seconds):
        case "hung":
            detail = f"its server has made no token in {seconds:g} s"
            return Observation("hung", found.endpoint, detail)
        case "silent":
            # It may only be busy, so it gets as long as a start does.
            detail = f"its server gave no answer in {seconds:g} s"
            return Observation("starting", found.endpoint, detail)
    return found


def _look_for_weights(installation: Installation, submission: Submission, seen: Survey) -> None:
    with seen.trying(f"look for the weights of {submission.id}"):
        if not all(whole_manifest(installation, uri) for uri in submission.artifact_references):
            seen.lacking_weights.add(submission.id)


def survey(installation: Installation, run_state: Callable[[str], RunState]) -> Survey:
    ledger, stores = installation.ledger, [installation.store]
    seen = Survey(time.time(), ledger.installation)
    # The ledger records a thing before it exists, so it is read after the things are listed.
    with seen.trying("list the services"):
        seen.services = installation.platform.list()
    with seen.trying("read the custom engines"):
        stores += installation.engine_stores()
    for store in stores:
        with seen.trying("list the store" if store is stores[0] else f"list {store.uri}"):
            seen.stored += [store.child(name).uri for name in store.children()]
            seen.uploading += [store.child(name).uri for name in store.children_with_uploads()]
    seen.recorded = ledger.services.named(*(listed.name for listed in seen.services))
    seen.artifacts = ledger.artifacts.all()
    seen.submissions = ledger.submissions.with_status("pending", "deployed", "inactive", "failed")
    for submission in seen.with_status("pending"):
        with seen.trying(f"ask Airflow about the run of {submission.id}"):
            seen.runs[submission.id] = run_state(submission.run_id)

    def observe(holders: list[Submission]) -> None:
        with seen.trying(f"observe {holders[0].service_reference}"):
            service = _observe(installation, services.definition_of(holders[0]))
            for holder in holders:
                found = services.observe_adapter(installation, holder, service)
                if found.state != "ready":
                    if service.state == "ready":
                        seen.lacking_adapters.add(holder.id)
                    _look_for_weights(installation, holder, seen)
                seen.observations[holder.id] = found

    by_service = defaultdict(list)
    for submission in seen.submissions:
        if submission.is_served and submission.request.is_hosted:
            by_service[submission.service_reference].append(submission)
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(observe, by_service.values()))
    return seen
