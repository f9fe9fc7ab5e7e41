"""Turn a run's conf into a pending submission: a new version, or a redeploy."""

from typing import Any

from paddock.errors import PermanentError
from paddock.installation import Installation
from paddock.ledger.runs import Run
from paddock.lifecycle.stages import describe
from paddock.lifecycle.submit.admission import admit
from paddock.submission.names import REFUSED
from paddock.submission.request import Request, parse_request
from paddock.submission.schema import FieldError


def register(installation: Installation, run_id: str, conf: dict[str, Any], user: str) -> Run:
    """A refused conf raises, and leaves a failed submission for whoever asks after the run."""
    runs = installation.ledger.runs
    if run := runs.find(run_id):
        return run
    try:
        return _accept(installation, run_id, conf, user)
    except PermanentError as error:
        engine = installation.settings.default_engine
        stand_in = Request(model_repo=REFUSED, developer_uid=user, engine=engine)
        runs.register(run_id, stand_in.for_context(None), error=describe(error, "register"))
        raise


def _accept(installation: Installation, run_id: str, conf: dict[str, Any], user: str) -> Run:
    ledger, fields = installation.ledger, dict(conf)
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
