"""The tasks of `paddock_evaluation` and `paddock_select`. They find their work by the run's id."""

import time
from collections.abc import Callable
from typing import Any, TypeVar

from airflow.sdk import BaseOperator, Context
from airflow.sdk.exceptions import AirflowFailException

from paddock.airflow.checks import trigger_check
from paddock.airflow.hooks import open_installation
from paddock.airflow.tasks import reporting, trigger_run, triggering_user
from paddock.errors import PermanentError
from paddock.evaluation.request import EvaluationRequest, SelectionRequest, join_key
from paddock.installation import Installation
from paddock.ledger.tokens import Caller
from paddock.lifecycle.stages import describe

T = TypeVar("T")
_KILLED = "Its run was marked as failed, or its task was killed. The task's log may say more."

# Each task is a new process, so each imports only what it needs.


def _start(installation: Installation, context: Context, start: Callable[..., T], model: Any) -> T:
    """Whoever can trigger a DAG counts as an admin."""
    from paddock.arena.board import Board

    ledger, settings = installation.ledger, installation.settings
    conf = {key: value for key, value in (context["dag_run"].conf or {}).items() if value != ""}
    caller = Caller(triggering_user(context), "admin")
    return start(
        ledger, Board(ledger, settings), settings, model.parse(conf), caller, context["run_id"]
    )


def _last_error(context: Context, task_ids: list[str]) -> str:
    errors = (context["ti"].xcom_pull(each, key="error") for each in task_ids)
    return str(next(filter(None, errors), _KILLED))


class _Operator(BaseOperator):
    """Leaves each try's error for the run's last task, since the last try may be killed."""

    def execute(self, context: Context) -> Any:
        with reporting():
            try:
                return self.work(open_installation(), context)
            except Exception as error:
                fault = describe(error, self.task_id)
                context["ti"].xcom_push(
                    "error", f"{fault['message']} {fault['hint'] or ''}".strip()
                )
                raise

    def work(self, installation: Installation, context: Context) -> Any:
        raise NotImplementedError


class EvaluateOperator(_Operator):
    """Asks the models, and marks their replies. A retry goes on where the last try stopped."""

    def work(self, installation: Installation, context: Context) -> str:
        from paddock.evaluation.runner import run_evaluation
        from paddock.evaluation.starting import start_evaluation

        evaluations = installation.ledger.evaluations
        evaluation = evaluations.find(context["run_id"]) or _start(
            installation, context, start_evaluation, EvaluationRequest
        )
        name, conf = evaluation.evaluation_id, context["dag_run"].conf or {}
        self.log.info("The evaluation is %s", name)
        run_evaluation(
            installation, name, join_key(evaluations.key_half(name), conf.get("key_half"))
        )
        self.log.info("%s", evaluations.get(name).reason)
        return name


class EndEvaluationOperator(BaseOperator):
    """Fails an evaluation that its run leaves unfinished."""

    def execute(self, context: Context) -> None:
        with reporting():
            evaluations, error = (
                open_installation().ledger.evaluations,
                _last_error(context, ["evaluate"]),
            )
            if found := evaluations.find(context["run_id"]):
                found = evaluations.end(found.evaluation_id, "failed", error)
        # Airflow would count a run whose last task succeeded as a success.
        if not found or found.status == "failed":
            raise AirflowFailException(found.reason if found else error)


def _selection_id(installation: Installation, context: Context) -> str:
    if not (found := installation.ledger.selections.where(run_id=context["run_id"])):
        raise PermanentError("This run has no selection. The log of `register` says why.")
    return found[0].selection_id


class RegisterCandidatesOperator(_Operator):
    """Records each candidate as a pending submission. Returns their ids."""

    def work(self, installation: Installation, context: Context) -> list[str]:
        from paddock.evaluation.selection.entering import register_candidates, start_selection

        if not installation.ledger.selections.where(run_id=context["run_id"]):
            _start(installation, context, start_selection, SelectionRequest)
        return register_candidates(installation, _selection_id(installation, context))


class SubmitCandidateOperator(BaseOperator):
    """Triggers the run of `paddock_submission` that deploys one candidate."""

    def __init__(self, *, submission_id: str, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.submission_id = submission_id

    def execute(self, context: Context) -> None:
        with reporting():
            model = open_installation().ledger.submissions.get(self.submission_id)
        if model.status == "pending":
            trigger_run(
                context, "paddock_submission", model.run_id, model.request.model_dump(mode="json")
            )


class RaceOperator(_Operator):
    """Runs the rounds, tears the losers down, and confirms the winner."""

    def work(self, installation: Installation, context: Context) -> None:
        from paddock.evaluation.selection.race import run_race

        run_race(installation, _selection_id(installation, context))


class CheckWinnerOperator(BaseOperator):
    """Opens the winner to users, and starts one of its checks."""

    def __init__(self, *, trigger_dag_id: str, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.trigger_dag_id = trigger_dag_id

    def execute(self, context: Context) -> None:
        from paddock.evaluation.selection.ending import release_winner

        with reporting():
            installation = open_installation()
            winner = release_winner(installation, _selection_id(installation, context))
        if winner:
            trigger_check(context, installation.settings, self.trigger_dag_id, winner)


class FinishSelectionOperator(_Operator):
    """Waits for the winner's checks. Returns the winner's id."""

    def work(self, installation: Installation, context: Context) -> str | None:
        from paddock.evaluation.selection.ending import finish_if_checked

        while not finish_if_checked(installation, name := _selection_id(installation, context)):
            time.sleep(1)
        return installation.ledger.selections.get(name).winner


class CleanUpOperator(BaseOperator):
    """Tears down all that the selection made, except the winner of one that is done."""

    def execute(self, context: Context) -> None:
        from paddock.evaluation.selection.ending import clean_up

        with reporting():
            installation, error = (
                open_installation(),
                _last_error(context, ["register", "race", "finish"]),
            )
            selection = clean_up(installation, _selection_id(installation, context), error)
        if selection.status == "failed":
            raise AirflowFailException(selection.reason)
