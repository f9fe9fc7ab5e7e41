"""
### Tear down submissions

Deletes each submission's service, and then its weights unless another submission uses them. A
deployed model first finishes its running requests, and a pending one is cancelled. The record, its
events and its battles are kept. This cannot be undone, but the repo can be submitted again.

If any id is unknown or in use, none is touched. Weights whose source has gone are kept.
"""

from airflow.sdk import DAG, Param

from paddock.airflow.tasks import CLEAN_UP_PRIORITY, dag_defaults
from paddock.airflow.teardown import ReadIdsOperator, TeardownOperator

with DAG(
    "paddock_teardown",
    description="Delete a model's service, then its weights",
    doc_md=__doc__,
    params={
        "submission_ids": Param(
            title="Submissions",
            description="One id on each line.",
            type=["array", "string"],
            minItems=1,
        ),
        "keep_weights": Param(
            False,
            title="Only finish a deactivation",
            description="Delete the services of inactive models, and change nothing else.",
            type=["boolean", "null"],
        ),
        "delete_last_copy": Param(
            False,
            title="Delete the last copy",
            description="Delete weights even if their source has gone or changed.",
            type=["boolean", "null"],
        ),
    },
    **dag_defaults(),
):
    ids = ReadIdsOperator(task_id="read_ids", priority_weight=CLEAN_UP_PRIORITY).output
    TeardownOperator.partial(
        task_id="teardown", map_index_template="{{ task.submission_id }}"
    ).expand(submission_id=ids)
