"""The `publish` task. Its failure is logged, and leaves the deployment as it is."""

import logging

from paddock.errors import PaddockError
from paddock.lifecycle.installation import Installation
from paddock.lifecycle.stages import logging_to
from paddock.weights.mirror import publish

logger = logging.getLogger(__name__)


def publish_run(installation: Installation, run_id: str) -> str | None:
    ledger = installation.ledger
    run = ledger.runs.find(run_id)
    if run is None or not (uri := ledger.submissions.get(run.submission_id).artifact_reference):
        return None
    with logging_to(ledger, run.submission_id):
        try:
            return publish(installation.location(uri), settings=installation.settings)
        except PaddockError as error:
            logger.warning("The model stays deployed, but was not published: %s", error.message)
            ledger.report_failure(run.submission_id, f"publishing failed: {error.message}")
            raise
