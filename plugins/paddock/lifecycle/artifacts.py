"""Take and give up references to artifacts. The last one to go deletes the files."""

import itertools
import logging
import time

from paddock.errors import PaddockError
from paddock.installation import Installation
from paddock.ledger.artifacts import Reference
from paddock.ledger.leases import LEASE_SECONDS, leasing
from paddock.ledger.runs import Run
from paddock.lifecycle.pod_leases import end_if_abandoned
from paddock.store.integrity import damaged_files
from paddock.store.manifest import Manifest, read_manifest
from paddock.weights.key import Keys

logger = logging.getLogger(__name__)


def refer(
    installation: Installation, run: Run, keys: Keys, by: Reference = "artifact_reference"
) -> str:
    """Record the artifact and this submission's use of it, and return its URI."""
    ledger = installation.ledger
    store = installation.store_of(ledger.runs.check(run).request.engine)
    earlier = ledger.artifacts.locate(store.uri, keys.earlier)
    key = keys.choose(installation.location(earlier)) if earlier else keys.current
    if (uri := ledger.artifacts.locate(store.uri, key)) is None:
        # Files that this ledger never recorded are someone else's, so ours go beside them.
        taken = set(store.children())
        names = itertools.chain([key], (f"{key}-{n}" for n in itertools.count(2)))
        uri = store.child(next(name for name in names if name not in taken)).uri
    previous = getattr(ledger.runs.check(run), by)
    if previous not in (None, uri):
        release(installation, str(previous), run.submission_id)
    return ledger.artifacts.refer(run, store.uri, key, uri, by)


def whole_manifest(installation: Installation, uri: str) -> Manifest | None:
    """None unless the artifact is complete, and has lost no file."""
    location = installation.location(uri)
    manifest = read_manifest(location)
    return None if manifest is None or manifest.damaged(location.sizes()) else manifest


def intact_manifest(installation: Installation, uri: str) -> Manifest | None:
    """Like `whole_manifest`, and slower: it also notices content that has changed."""
    location = installation.location(uri)
    manifest = read_manifest(location)
    return None if manifest is None or damaged_files(location, manifest) else manifest


def release(installation: Installation, uri: str, holder: str | None) -> None:
    """Drop `holder`'s reference. If it was the last, return only once the files are gone."""
    ledger = installation.ledger
    end_if_abandoned(installation, uri)
    deadline = time.monotonic() + 6 * LEASE_SECONDS

    def is_ours_to_delete() -> bool:
        if time.monotonic() > deadline:
            raise PaddockError(f"Another run still holds {uri}.", "The next sweep tries again.")
        return not ledger.artifacts.leave_if_shared(uri, holder) and bool(ledger.artifacts.get(uri))

    if not is_ours_to_delete():
        logger.info("%s is left to the other submissions that use it", uri)
        return
    with leasing(ledger.artifacts.leases, uri, is_ours_to_delete) as lease:
        if lease is None or not is_ours_to_delete():
            return
        location = installation.location(uri)
        manifest = read_manifest(location)
        if manifest and manifest.installation != ledger.installation:
            logger.warning("%s was made by another installation, and is left alone", uri)
        else:
            location.delete_all()
            logger.info("Deleted %s", uri)
        if (artifact := ledger.artifacts.get(uri)) and artifact.complete:
            installation.platform.evict(uri)
        ledger.artifacts.forget(uri, holder)
