"""What a sweep sees. What it fails to see is a problem to report, and never a reason to act."""

import contextlib
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import cache, partial
from typing import Literal

from paddock.installation import Installation
from paddock.ledger.artifacts import Artifact
from paddock.ledger.entries import ServiceEntry
from paddock.ledger.state import Submission
from paddock.lifecycle.artifacts import whole_manifest
from paddock.lifecycle.stages import describe
from paddock.platforms.service import Listed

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
    # Deployed models whose weights are no longer in the store.
    lacking_weights: set[str] = field(default_factory=set)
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
    is_whole = cache(partial(whole_manifest, installation))
    failing = ledger.demand.failing()
    for each in seen.with_status("deployed"):
        # One that answers is left to go on, since a redeploy would take it out of traffic.
        if each.service and (each.service.phase != "awake" or each.id in failing):
            with seen.trying(f"look for the weights of {each.id}"):
                if not all(map(is_whole, each.artifact_references)):
                    seen.lacking_weights.add(each.id)
    return seen
