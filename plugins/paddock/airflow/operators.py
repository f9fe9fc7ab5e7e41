"""The tasks of `paddock_submission`. They find their submission by the run's id."""

from datetime import timedelta
from typing import Any

from airflow.sdk import BaseOperator, BaseSensorOperator, Context, get_parsing_context
from airflow.sdk.exceptions import AirflowFailException

from paddock.airflow.hooks import open_installation
from paddock.airflow.tasks import perform, reporting, triggering_user
from paddock.airflow.triggers import wait_deferred
from paddock.installation import Installation
from paddock.ledger.runs import Run
from paddock.lifecycle.stages import logging_to
from paddock.lifecycle.submit import deploying, templating
from paddock.lifecycle.teardown import retiring
from paddock.settings import Settings

# Each task is a new process, so each imports only what its own stage needs.


class RegisterOperator(BaseOperator):
    """Validates the conf, and records the submission as pending. Returns its id."""

    def execute(self, context: Context) -> str:
        from paddock.lifecycle.submit.registering import register

        with reporting():
            conf = context["dag_run"].conf or {}
            run = register(open_installation(), context["run_id"], conf, triggering_user(context))
        perform(context, lambda *_: self.log.info("The submission is %s", run.submission_id))
        return run.submission_id


class PrepareOperator(BaseOperator):
    """Checks, quantizes and stores the weights, in the task's own process."""

    def execute(self, context: Context) -> None:
        from paddock.lifecycle.submit.preparing import prepare_here

        perform(context, prepare_here)


def prepare_task(settings: Settings, *, task_id: str) -> BaseOperator:
    # Each task parses the DAG, and the others need not spend seconds importing the pod operator.
    is_another_task = get_parsing_context().task_id not in (None, task_id)
    if settings.platform == "local" or is_another_task:
        return PrepareOperator(task_id=task_id, execution_timeout=timedelta(hours=6))
    from paddock.airflow.pods import PreparePodOperator

    return PreparePodOperator(task_id=task_id)


class TemplateOperator(BaseOperator):
    """Works out the service from the request, the artifact and the engine."""

    def execute(self, context: Context) -> None:
        perform(context, templating.template)


class DeployOperator(BaseOperator):
    """Joins or starts a service. If that does not fit under the GPU ceiling, it waits deferred."""

    def execute(self, context: Context, event: Any = None) -> None:
        def deploy(installation: Installation, run: Run) -> None:
            if not deploying.deploy(installation, run):
                wait_deferred(self, "gpus", run)

        perform(context, deploy)


class ReadySensor(BaseSensorOperator):
    """Waits deferred for the service, and fails as soon as it cannot get ready."""

    def execute(self, context: Context, event: Any = None) -> None:
        def wait(installation: Installation, run: Run) -> None:
            if not deploying.is_ready(installation, run):
                wait_deferred(self, "ready", run)

        perform(context, wait)


class StressCheckOperator(BaseOperator):
    """Sends conversations through the submission's own formatter and sampling settings."""

    def execute(self, context: Context) -> None:
        from paddock.lifecycle.submit.checking import stress_check

        perform(context, stress_check)


class MarkDeployedOperator(BaseOperator):
    """Opens the model to traffic."""

    def execute(self, context: Context) -> None:
        perform(context, deploying.mark_deployed)


class PublishOperator(BaseOperator):
    """Pushes the artifact to the mirror organization, if there is one."""

    def execute(self, context: Context) -> str | None:
        with reporting():
            installation = open_installation()
            if not installation.settings.mirror_org:
                self.log.info("PADDOCK_MIRROR_ORG is unset, so nothing is pushed")
                return None
            from paddock.lifecycle.submit.publishing import publish_run

            return publish_run(installation, context["run_id"])


class RollbackOperator(BaseOperator):
    """Unless the run deployed its model, removes what it made, and then fails the run."""

    def execute(self, context: Context) -> None:
        with reporting():
            installation = open_installation()
            ledger = installation.ledger
            if (run := ledger.runs.find(context["run_id"])) is None:
                raise AirflowFailException(
                    "Nothing was registered. The log of `register` says why."
                )
            if run.deployed:
                return
            with logging_to(ledger, run.submission_id):
                message = "The run was cancelled, or its task was killed."
                retiring.roll_back(installation, run, message, "Redeploy it to try again.")
            error = ledger.submissions.get(run.submission_id).error or {}
        # Airflow would count a run whose last task succeeded as a success.
        raise AirflowFailException(
            f"{run.submission_id} was rolled back. {error.get('message', '')}"
        )
