"""
### Pick the checkpoint to ship

Deploys each candidate with `paddock_submission`, and narrows them down on a stored set: after each
round, the worse half is torn down. The winner is confirmed on rows that did not choose it, gets its
safety score and its profile, and stays deployed.

Candidates meet no users. If the run fails or is cancelled, `clean_up` tears all of them down.
"""

from datetime import timedelta

from airflow.sdk import DAG, TriggerRule, chain

from paddock.airflow import evaluation
from paddock.airflow.params import form_params
from paddock.airflow.tasks import CLEAN_UP_PRIORITY, dag_defaults
from paddock.evaluation.request import SelectionRequest

with DAG(
    "paddock_select",
    description="Narrow candidates down to one winner",
    doc_md=__doc__,
    params=form_params(SelectionRequest),
    # A run holds one of 8 task slots throughout, and its candidates' runs need the others.
    max_active_runs=2,
    **dag_defaults(),
):
    register = evaluation.RegisterCandidatesOperator(task_id="register")
    submit = evaluation.SubmitCandidateOperator.partial(
        task_id="submit", map_index_template="{{ task.submission_id }}"
    ).expand(submission_id=register.output)
    chain(
        submit,
        # With only existing submissions as its candidates, `submit` is skipped.
        evaluation.RaceOperator(
            task_id="race",
            retries=4,
            execution_timeout=timedelta(days=7),
            trigger_rule=TriggerRule.NONE_FAILED,
        ),
        [
            evaluation.CheckWinnerOperator(
                task_id=f"trigger_{name}", trigger_dag_id=f"paddock_{name}"
            )
            for name in ("safety", "profile")
        ],
        evaluation.FinishSelectionOperator(task_id="finish", execution_timeout=timedelta(days=1)),
        evaluation.CleanUpOperator(
            task_id="clean_up", priority_weight=CLEAN_UP_PRIORITY
        ).as_teardown(on_failure_fail_dagrun=True),
    )
