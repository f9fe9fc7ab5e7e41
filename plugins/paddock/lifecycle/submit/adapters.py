"""Store an adapter that is served unmerged. It is small, so no pod is started for it."""

from paddock.installation import Installation
from paddock.ledger.leases import leasing
from paddock.ledger.runs import Run
from paddock.ledger.state import Submission
from paddock.lifecycle import artifacts
from paddock.weights.adapter_artifact import adapter_keys, store_adapter
from paddock.weights.plan import WeightsPlan


def is_in_store(installation: Installation, submission: Submission) -> bool:
    """True also of a submission that needs none."""
    uri = submission.adapter_reference
    return uri is None or artifacts.intact_manifest(installation, uri) is not None


def store(installation: Installation, run: Run, plan: WeightsPlan | None) -> None:
    ledger = installation.ledger
    if plan is None:
        if earlier := ledger.runs.check(run).adapter_reference:
            artifacts.release(installation, earlier, run.submission_id)
        return
    uri = artifacts.refer(installation, run, adapter_keys(plan), by="adapter_reference")
    with leasing(ledger.artifacts.leases, uri, lambda: ledger.runs.check(run)) as lease:
        assert lease is not None
        store_adapter(
            plan,
            installation.location(uri),
            settings=installation.settings,
            installation=ledger.installation,
            progress=lambda *_: lease.check(),
        )
        ledger.artifacts.mark_complete(uri)
