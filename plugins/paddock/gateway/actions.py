"""What a caller can do to submissions. Each changes the ledger, and has Airflow do the rest."""

import hashlib
import json
import logging
from collections.abc import Sequence
from functools import partial
from typing import Any

from paddock.errors import InputError
from paddock.gateway.airflow_api import AirflowError, new_run_id
from paddock.gateway.auth import managed, require_manager
from paddock.gateway.state import Gateway
from paddock.ledger.runs import Run
from paddock.ledger.tokens import Caller
from paddock.lifecycle.submit.admission import admit, without_defaults
from paddock.submission.request import Request, parse_request
from paddock.submission.schema import FieldError

logger = logging.getLogger(__name__)


def _quota(gateway: Gateway, caller: Caller) -> int | None:
    return None if caller.role == "admin" else gateway.settings.max_live_submissions


def _digest(value: object) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:32]


def _start(gateway: Gateway, run: Run, conf: dict[str, Any]) -> str:
    try:
        gateway.airflow.trigger("paddock_submission", conf, run.id)
    except AirflowError as error:
        # Nothing has been made yet. If the run did start, it finds that it owns nothing.
        gateway.ledger.runs.begin_rollback(run, error.message, "Redeploy it once Airflow is back.")
        gateway.ledger.runs.finish_rollback(run)
        raise AirflowError(
            f"{run.submission_id} did not start. {error.message}", error.hint
        ) from None
    if gateway.airflow.is_paused("paddock_submission"):
        line = "paddock_submission is paused in Airflow, so this waits until it is unpaused."
        gateway.ledger.logs.append(run.submission_id, line)
    return run.submission_id


def submit(
    gateway: Gateway, caller: Caller, data: object, key: str | None = None, owner: str | None = None
) -> str:
    """A run registers only once, so a caller's idempotency key becomes the run's id."""
    runs, run_id, admin = gateway.ledger.runs, new_run_id(), caller.role == "admin"
    digest = _digest(parse_request(data).model_dump(mode="json"))
    if key:
        run_id = f"keyed__{_digest([caller.name, key])}"
    if (run := runs.find(run_id)) is None:
        request = admit(data, gateway.settings.acting_for(admin=admin))
        request = request.model_copy(update={"developer_uid": owner or caller.name})
        # So that an outage of Airflow leaves no failed version behind.
        gateway.airflow.require_up()
        quota = _quota(gateway, caller)
        run = runs.register(
            run_id, request, quota, caller.name, by_admin=admin, request_digest=digest
        )
        if run.is_new:
            return _start(gateway, run, request.model_dump(mode="json"))
    if gateway.ledger.submissions.get(run.submission_id).request_digest != digest:
        raise InputError(
            f"This Idempotency-Key was used for another request, which made {run.submission_id}.",
            "Give each request a key of its own.",
        )
    return run.submission_id


def submit_many(gateway: Gateway, caller: Caller, requests: Sequence[object]) -> list[str]:
    for each in requests:
        admit(each, gateway.settings.acting_for(admin=caller.role == "admin"))
    gateway.ledger.runs.require_room(caller.name, _quota(gateway, caller), len(requests))
    return [submit(gateway, caller, each) for each in requests]


def resubmit(
    gateway: Gateway, caller: Caller, submission_id: str, changes: object, key: str | None = None
) -> str:
    """A new version from the same request and of the same owner, with `changes` laid over it."""
    if not isinstance(changes, dict):
        raise FieldError({"": "the changes must be an object"})
    old = without_defaults(managed(gateway, caller, submission_id), gateway.settings)
    request = old.model_dump(mode="json", exclude=set() if old.is_hosted else {"model_repo"})
    # A stored request has its formatter's default written out, and the default follows a change.
    default = Request(model_repo="org/name", formatter=old.formatter).generation_params
    if old.generation_params.stopping_words == default.stopping_words:
        del request["generation_params"]["stopping_words"]
    for field, value in changes.items():
        is_partial = isinstance(value, dict) and isinstance(request.get(field), dict)
        request[field] = request[field] | value if is_partial else value
    return submit(gateway, caller, request, key, old.developer_uid)


def redeploy(gateway: Gateway, caller: Caller, submission_id: str) -> None:
    repo = managed(gateway, caller, submission_id).model_repo
    quota = _quota(gateway, caller)
    gateway.airflow.require_up()
    run = gateway.ledger.runs.redeploy(new_run_id(), submission_id, caller.name, quota)
    _start(gateway, run, {"model_repo": repo, "submission_id": submission_id})


def _clean_up(gateway: Gateway, ids: list[str], **options: bool) -> None:
    gateway.deployed.clear()
    gateway.champions.clear()
    if not ids:
        return
    try:
        gateway.airflow.trigger("paddock_teardown", {"submission_ids": ids, **options})
    except AirflowError as error:
        line = f"The next sweep will do the deleting. {error.message}"
        logger.warning("%s: %s", ", ".join(ids), line)
        for submission_id in ids:
            gateway.ledger.logs.append(submission_id, line)


def deactivate(gateway: Gateway, caller: Caller, ids: list[str]) -> None:
    """Deactivate all of them, or none."""
    done = gateway.ledger.submissions.deactivate_all(
        ids, f"deactivation by {caller.name}", partial(require_manager, caller)
    )
    holding = [each.id for each in done if each.service or each.request.blend]
    _clean_up(gateway, holding, keep_weights=True)


def tear_down(gateway: Gateway, caller: Caller, ids: list[str], delete_last_copy: bool) -> None:
    """Begin the teardown of all of them, or of none."""
    begun = gateway.ledger.submissions.begin_teardowns(
        ids, f"teardown by {caller.name}", partial(require_manager, caller)
    )
    going = [each.id for each in begun if each.status != "torndown"]
    _clean_up(gateway, going, keep_weights=False, delete_last_copy=delete_last_copy)
