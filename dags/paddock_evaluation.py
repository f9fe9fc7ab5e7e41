"""
### Evaluate models on a set

Asks each model the rows of a stored set, and has assertions, a judge or a reward model mark the
replies. A **gate** stops as soon as its verdict is clear, and **battles** are cast as votes.

Replies and marks are kept, so a retry or a second run repeats none of them. The log of `evaluate`
names the evaluation. `paddock evaluations show ID` prints its report.
"""

from datetime import timedelta

from airflow.sdk import DAG

from paddock.airflow.evaluation import EndEvaluationOperator, EvaluateOperator
from paddock.airflow.params import form_params
from paddock.airflow.tasks import dag_defaults
from paddock.evaluation.request import EvaluationRequest

with DAG(
    "paddock_evaluation",
    description="Score models on a set, or gate one",
    doc_md=__doc__,
    params=form_params(EvaluationRequest),
    # A run holds one of 8 task slots throughout, and may wait for a deployment that needs another.
    max_active_runs=2,
    **dag_defaults(),
):
    evaluate = EvaluateOperator(task_id="evaluate", retries=4, execution_timeout=timedelta(days=7))
    evaluate >> EndEvaluationOperator(task_id="end").as_teardown(on_failure_fail_dagrun=True)
