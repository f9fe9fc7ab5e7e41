"""The tasks of `paddock_safety` and `paddock_profile`, and the one that triggers them."""

import hashlib
import logging
from types import ModuleType
from typing import Any

from airflow.sdk import BaseOperator, Context, Param, TriggerRule
from airflow.sdk.exceptions import AirflowFailException, AirflowTaskTimeout

from paddock.airflow.hooks import open_installation
from paddock.airflow.tasks import registered_run, reporting, trigger_run
from paddock.errors import PermanentError
from paddock.ledger.reports import CheckRun
from paddock.ledger.state import Submission
from paddock.lifecycle.checks.measuring import record_failure
from paddock.lifecycle.stages import describe
from paddock.settings import Settings
from paddock.submission.schema import Document

logger = logging.getLogger(__name__)

_CHECKS = {"paddock_safety": "safety", "paddock_profile": "profile"}


class _CheckConf(Document):
    submission_id: str


def check_params() -> dict[str, Param]:
    description = "The id of a deployed model."
    return {"submission_id": Param(title="Submission", description=description, type="string")}


def _check_run(context: Context) -> CheckRun:
    dag_run = context["dag_run"]
    submission_id = _CheckConf.parse(dag_run.conf or {}).submission_id.strip()
    return CheckRun(submission_id, _CHECKS[dag_run.dag_id], context["run_id"])


def _work(name: str) -> ModuleType:
    """Imported late, so that parsing a DAG stays quick."""
    from paddock.lifecycle.checks import profiling, scoring

    return scoring if name == "safety" else profiling


def trigger_check(context: Context, settings: Settings, dag_id: str, model: Submission) -> None:
    """Start the check of this deployment, unless it is turned off. That ends the task."""
    if not settings.runs_check(_CHECKS[dag_id]):
        logger.info("PADDOCK_%s_CHECK is off", _CHECKS[dag_id].upper())
        return
    run_id = f"{model.id}__{hashlib.sha256(model.run_id.encode()).hexdigest()[:8]}"
    trigger_run(context, dag_id, run_id, {"submission_id": model.id})


class TriggerCheckOperator(BaseOperator):
    """Starts a check of the model that this run deployed, and does not wait for it."""

    def __init__(self, *, trigger_dag_id: str, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.trigger_dag_id = trigger_dag_id

    def execute(self, context: Context) -> None:
        with reporting():
            installation = open_installation()
            model = installation.ledger.submissions.get(
                registered_run(installation, context).submission_id
            )
        if not model.selection_id:
            trigger_check(context, installation.settings, self.trigger_dag_id, model)


class MeasureOperator(BaseOperator):
    """Runs the DAG's check, and stores its report. A retry goes on where the last try stopped."""

    def execute(self, context: Context) -> None:
        with reporting():
            run = _check_run(context)
            try:
                try:
                    _work(run.name).measure(open_installation(), run)
                except AirflowTaskTimeout:
                    limit = self.execution_timeout
                    raise PermanentError(f"It took longer than its limit of {limit}.") from None
            except Exception as error:
                context["ti"].xcom_push("error", describe(error, run.name))
                raise


class ReportFailureOperator(BaseOperator):
    """Puts the last try's error in the record. A task of its own, since that try may be killed."""

    def __init__(self, **kwargs: Any) -> None:
        super().__init__(trigger_rule=TriggerRule.ONE_FAILED, **kwargs)

    def execute(self, context: Context) -> None:
        with reporting():
            installation, run = open_installation(), _check_run(context)
            (measure,) = self.upstream_task_ids
            error = context["ti"].xcom_pull(measure, key="error") or {
                "stage": run.name,
                "message": "Its task was cancelled, or killed.",
                "hint": "See the task's log in Airflow, and whether the worker ran out of memory.",
            }
            empty = _work(run.name).empty_report(installation, run)
            record_failure(installation.ledger, run, error, empty)
        # Airflow would count a run whose last task succeeded as a success.
        raise AirflowFailException(error["message"])
