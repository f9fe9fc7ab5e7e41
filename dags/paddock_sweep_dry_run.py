"""
### Show what a sweep would do

Makes the plan of `paddock_sweep`, and changes nothing. It is a DAG of its own so that it runs while
that one is paused or busy. The log of `plan` has the evidence for each model.
"""

from airflow.sdk import DAG

from paddock.airflow.sweep import PlanSweepOperator
from paddock.airflow.tasks import CLEAN_UP_PRIORITY, dag_defaults

with DAG(
    "paddock_sweep_dry_run",
    description="Plan a sweep, and change nothing",
    doc_md=__doc__,
    schedule=None,
    max_active_runs=1,
    **dag_defaults(),
):
    PlanSweepOperator(task_id="plan", dry_run=True, priority_weight=CLEAN_UP_PRIORITY)
