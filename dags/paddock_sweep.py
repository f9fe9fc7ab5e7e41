"""
### Retire the losers, and clean up

Rates the models, and deactivates those that the votes put below the top places. Tears down what is
past its grace period. Rolls back submissions whose run is dead, redeploys models whose weights are
lost, and deletes leftovers that this ledger recorded. All else is reported and left alone.

The log of `plan` has the evidence for each model. With **Dry run**, nothing is changed.
"""

from datetime import timedelta

from airflow.sdk import DAG, Param, TriggerRule

from paddock.airflow.sweep import ActOnPlanOperator, PlanSweepOperator, PrepareAgainOperator
from paddock.airflow.tasks import CLEAN_UP_PRIORITY, dag_defaults
from paddock.settings import load_settings

with DAG(
    "paddock_sweep",
    description="Rate, retire, tear down and clean up",
    doc_md=__doc__,
    schedule=timedelta(minutes=load_settings().sweep_minutes),
    # Two plans made side by side could each retire the most that one sweep may.
    max_active_runs=1,
    params={
        "dry_run": Param(
            False, title="Dry run", description="Only plan.", type=["boolean", "null"]
        ),
    },
    **dag_defaults(),
):
    plan = PlanSweepOperator(task_id="plan", priority_weight=CLEAN_UP_PRIORITY)
    prepare_again = PrepareAgainOperator.partial(
        task_id="prepare_again", map_index_template="{{ task.submission_id }}"
    ).expand(submission_id=plan.output)
    prepare_again >> ActOnPlanOperator(
        task_id="act",
        retries=1,
        execution_timeout=timedelta(hours=1),
        trigger_rule=TriggerRule.ALL_DONE,
    )
