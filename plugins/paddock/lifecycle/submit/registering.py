"""Turn a run's conf into a pending submission: a new version, or a redeploy."""

from typing import Any

from paddock.ledger.runs import Run
from paddock.lifecycle.installation import Installation
from paddock.lifecycle.submit.admission import admit
from paddock.submission.schema import FieldError


def register(installation: Installation, run_id: str, conf: dict[str, Any], user: str) -> Run:
    ledger = installation.ledger
    if run := ledger.runs.find(run_id):
        return run
    fields = dict(conf)
    submission_id = str(fields.pop("submission_id", None) or "").strip()
    request = admit(fields, installation.settings, stored_by_airflow=True)
    if not submission_id:
        owned = request.model_copy(update={"developer_uid": request.developer_uid or user})
        return ledger.runs.register(run_id, owned)
    if (repo := ledger.submissions.get(submission_id).model_repo) != request.model_repo:
        raise FieldError({"model_repo": f"{submission_id} is a version of {repo}"})
    return ledger.runs.redeploy(run_id, submission_id, user)
