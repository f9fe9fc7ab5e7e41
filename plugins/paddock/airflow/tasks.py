"""What Paddock's tasks share: their defaults, and how errors reach Airflow."""

import contextlib
import logging
from collections.abc import Callable, Iterator
from datetime import timedelta
from typing import Any

from airflow.sdk import Context
from airflow.sdk.exceptions import (
    AirflowException,
    AirflowFailException,
    AirflowTaskTimeout,
    DagRunTriggerException,
)

from paddock.airflow.hooks import open_installation
from paddock.errors import PaddockError, PermanentError
from paddock.installation import Installation
from paddock.ledger.runs import Run
from paddock.lifecycle.stages import stage
from paddock.redaction import redact

logger = logging.getLogger(__name__)

# Above every stage of a submission, which may be waiting for the GPUs that this work frees.
CLEAN_UP_PRIORITY = 20


def dag_defaults() -> dict[str, Any]:
    return {
        "tags": ["paddock"],
        "catchup": False,
        "is_paused_upon_creation": False,
        # Timeouts are on tasks, because a run's own timeout would skip the rollback.
        "default_args": {
            "owner": "paddock",
            # Airflow's default would start every waiting run before it finished any.
            "weight_rule": "upstream",
            "retries": 3,
            "retry_delay": timedelta(seconds=5),
            "retry_exponential_backoff": 2.0,
            "execution_timeout": timedelta(minutes=30),
        },
    }


def triggering_user(context: Context) -> str:
    return context["dag_run"].triggering_user_name or "airflow"


def trigger_run(context: Context, dag_id: str, run_id: str, conf: dict[str, Any]) -> None:
    """Ends the task."""
    if context["ti"].get_dr_count(dag_id, run_ids=[run_id]):
        logger.info("An earlier try has triggered %s", run_id)
        return
    # The one way in which a task can ask Airflow for a run, as TriggerDagRunOperator does.
    raise DagRunTriggerException(
        trigger_dag_id=dag_id,
        dag_run_id=run_id,
        conf=conf,
        logical_date=None,
        reset_dag_run=False,
        skip_when_already_exists=False,
        wait_for_completion=False,
        allowed_states=[],
        failed_states=[],
        poke_interval=0,
        deferrable=False,
    )


@contextlib.contextmanager
def reporting() -> Iterator[None]:
    """Fail the task with the cause and the remedy, and without retries if they cannot help."""
    try:
        yield
    except PaddockError as error:
        kind = AirflowFailException if isinstance(error, PermanentError) else AirflowException
        raise kind(redact(error.with_hint)) from None


def registered_run(installation: Installation, context: Context) -> Run:
    if (run := installation.ledger.runs.find(context["run_id"])) is None:
        raise PermanentError("This run has no submission, because `register` has not passed.")
    return run


def perform(context: Context, work: Callable[[Installation, Run], object]) -> None:
    """Do `work` as the stage that the running task is named after."""
    with reporting():
        installation, name = open_installation(), context["ti"].task_id
        if (run := registered_run(installation, context)).deployed:
            logger.info("This run has deployed %s already", run.submission_id)
            return
        with stage(installation.ledger, run, name):
            try:
                work(installation, run)
            except AirflowTaskTimeout:
                limit = context["task"].execution_timeout
                raise PermanentError(f"{name} took longer than its limit of {limit}.") from None
