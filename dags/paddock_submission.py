"""
### Deploy a chat model

Takes a model from a Hugging Face repo, quantizes it, stores it, serves it, stress-checks it and
marks it `deployed`. Only **Model repo** is needed, or else an endpoint, a blend or a submission
to redeploy. The log of `register` names the submission.

If a stage fails or times out, or you mark the run failed, `rollback` removes the service and any
half-written weights, and the submission's record says why.
"""

from datetime import timedelta

from airflow.sdk import DAG, chain, get_parsing_context

from paddock.airflow import operators
from paddock.airflow.checks import TriggerCheckOperator
from paddock.airflow.params import submission_params
from paddock.airflow.tasks import dag_defaults
from paddock.settings import load_settings

settings = load_settings()

with DAG(
    "paddock_submission",
    description="Quantize, store, serve and check a model",
    doc_md=__doc__,
    # Each task would check the conf against today's settings, and then not even `rollback` starts.
    params=None if get_parsing_context().task_id else submission_params(settings),
    # A run that waits for GPUs or for its service holds no worker, so many can be under way.
    max_active_runs=128,
    **dag_defaults(),
):
    mark_deployed = operators.MarkDeployedOperator(task_id="mark_deployed")
    chain(
        operators.RegisterOperator(task_id="register"),
        operators.prepare_task(settings, task_id="prepare"),
        operators.TemplateOperator(task_id="template"),
        operators.DeployOperator(task_id="deploy", execution_timeout=timedelta(days=7)),
        # The task keeps the real deadline. This one is for a triggerer that is down.
        operators.ReadySensor(
            task_id="wait_ready", execution_timeout=timedelta(seconds=settings.ready_timeout + 120)
        ),
        operators.StressCheckOperator(task_id="stress_check", execution_timeout=timedelta(hours=2)),
        mark_deployed,
    )
    mark_deployed >> [
        TriggerCheckOperator(task_id="trigger_safety", trigger_dag_id="paddock_safety"),
        TriggerCheckOperator(task_id="trigger_profile", trigger_dag_id="paddock_profile"),
    ]
    mark_deployed >> operators.PublishOperator(
        task_id="publish", execution_timeout=timedelta(hours=6)
    )
    # Only a teardown task with no setup still runs when someone marks the run failed.
    mark_deployed >> operators.RollbackOperator(task_id="rollback").as_teardown(
        on_failure_fail_dagrun=True
    )
