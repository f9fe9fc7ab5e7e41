"""The `publish` task. Its failure is logged, and leaves the deployment as it is."""

import logging

from paddock.errors import PaddockError
from paddock.installation import Installation
from paddock.lifecycle.stages import logging_to
from paddock.weights.mirror import publish

logger = logging.getLogger(__name__)


def publish_run(installation: Installation, run_id: str) -> str | None:
    ledger = installation.ledger
    run = ledger.runs.find(run_id)
    submission = ledger.submissions.get(run.submission_id) if run else None
    if run is None or submission is None or not (uri := submission.artifact_reference):
        return None
    with logging_to(ledger, run.submission_id):
        if submission.adapter_reference:
            logger.info("An adapter that is served unmerged has no new weights to publish")
            return None
        try:
            return publish(installation.location(uri), settings=installation.settings)
        except PaddockError as error:
            logger.warning("The model stays deployed, but was not published: %s", error.message)
            ledger.report_failure(run.submission_id, f"publishing failed: {error.message}")
            raise
