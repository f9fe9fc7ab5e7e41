"""End the evaluations and selections whose Airflow run has gone without doing so."""

import time
from collections.abc import Callable
from datetime import datetime

from paddock.evaluation.selection.ending import clean_up
from paddock.installation import Installation
from paddock.lifecycle.sweep.plan import SAFE_SECONDS
from paddock.lifecycle.sweep.survey import RunState

_REASON = "Its run in Airflow has ended, or has been deleted."


def end_abandoned(installation: Installation, run_state: Callable[[str, str], RunState]) -> None:
    """`run_state` is given a DAG's id and a run's."""
    ledger = installation.ledger

    def is_abandoned(dag_id: str, run_id: str, started: str) -> bool:
        is_old = time.time() - datetime.fromisoformat(started).timestamp() > SAFE_SECONDS
        return is_old and run_state(dag_id, run_id) != "alive"

    for each in ledger.evaluations.page(status="pending", selection_id=None)[0]:
        if is_abandoned("paddock_evaluation", each.run_id, each.time):
            ledger.evaluations.end(each.evaluation_id, "failed", _REASON)
    live = ledger.submissions.with_status("pending", "deployed")
    names = {each.selection_id for each in live if each.selection_id}
    for name in names | {each.selection_id for each in ledger.selections.where(status="pending")}:
        selection = ledger.selections.get(name)
        if is_abandoned("paddock_select", selection.run_id, selection.time):
            clean_up(installation, name, _REASON)
