"""Turn a run's conf into a pending submission: a new version, or a redeploy."""

from typing import Any

from paddock.ledger.runs import Run
from paddock.lifecycle.installation import Installation
from paddock.lifecycle.submit.admission import admit
from paddock.submission.request import parse_request
from paddock.submission.schema import FieldError


def register(installation: Installation, run_id: str, conf: dict[str, Any], user: str) -> Run:
    ledger = installation.ledger
    if run := ledger.runs.find(run_id):
        return run
    fields = dict(conf)
    submission_id = str(fields.pop("submission_id", None) or "").strip()
    if not submission_id:
        request = admit(fields, installation.settings, stored_by_airflow=True)
        owned = request.model_copy(update={"developer_uid": request.developer_uid or user})
        return ledger.runs.register(run_id, owned)
    submission = ledger.submissions.get(submission_id)
    if fields.get("model_repo") and submission.request.is_hosted:
        named = parse_request(fields, stored_by_airflow=True).model_repo
        if named != submission.model_repo:
            reason = f"{submission_id} is a version of {submission.model_repo}"
            raise FieldError({"model_repo": reason})
    return ledger.runs.redeploy(run_id, submission_id, user)
