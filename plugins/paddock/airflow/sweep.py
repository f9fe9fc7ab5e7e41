"""The tasks of `paddock_sweep`."""

from functools import partial
from typing import Any

from airflow.sdk import BaseOperator, Context

from paddock.airflow.hooks import open_installation
from paddock.airflow.tasks import reporting, trigger_run
from paddock.lifecycle.sweep.survey import RunState
from paddock.submission.schema import Document


class _SweepConf(Document):
    dry_run: bool = False


class PlanSweepOperator(BaseOperator):
    """Rates the models, compares the ledger with what exists, and stores a plan.

    Returns the ids of the deployed models that have lost their weights.
    """

    def __init__(self, *, dry_run: bool = False, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.only_plans = dry_run

    def execute(self, context: Context) -> list[str]:
        from paddock.evaluation.abandoned import end_abandoned
        from paddock.lifecycle.sweep.steps import plan_sweep, to_prepare_again

        def run_state(dag_id: str, run_id: str) -> RunState:
            count = context["ti"].get_dr_count
            if count(dag_id, run_ids=[run_id], states=["success", "failed"]):
                return "ended"
            return "alive" if count(dag_id, run_ids=[run_id]) else "absent"

        with reporting():
            # Parsed strictly, because a misspelt `dry_run` would retire models.
            dry_run = _SweepConf.parse(context["dag_run"].conf or {}).dry_run or self.only_plans
            installation, of_submission = (
                open_installation(),
                partial(run_state, "paddock_submission"),
            )
            if not dry_run:
                end_abandoned(installation, run_state)
            plan = plan_sweep(installation, context["run_id"], of_submission, dry_run)
        return list(to_prepare_again(plan))


class PrepareAgainOperator(BaseOperator):
    """Starts a redeploy of a model that has lost its weights."""

    def __init__(self, *, submission_id: str, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.submission_id = submission_id

    def execute(self, context: Context) -> None:
        from paddock.lifecycle.sweep.steps import prepare_again

        with reporting():
            installation = open_installation()
            run = prepare_again(installation, context["run_id"], self.submission_id)
            repo = installation.ledger.submissions.get(self.submission_id).model_repo
        if run:
            conf = {"model_repo": repo, "submission_id": run.submission_id}
            trigger_run(context, "paddock_submission", run.id, conf)


class ActOnPlanOperator(BaseOperator):
    """Carries out the plan. One model's failure does not stop the others."""

    def execute(self, context: Context) -> None:
        from paddock.lifecycle.sweep.steps import act_on_plan

        with reporting():
            act_on_plan(open_installation(), context["run_id"])
