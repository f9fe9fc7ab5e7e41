"""The tasks of `paddock_teardown`."""

import re

from airflow.sdk import BaseOperator, Context

from paddock.airflow.hooks import open_installation
from paddock.airflow.tasks import reporting, triggering_user
from paddock.lifecycle.stages import logging_to
from paddock.lifecycle.teardown import retiring
from paddock.submission.schema import Document, FieldError


class _TeardownConf(Document):
    submission_ids: list[str] | str
    keep_weights: bool = False
    delete_last_copy: bool = False


class ReadIdsOperator(BaseOperator):
    """Begins the teardown of every id of the conf, or of none. Returns each id once."""

    def execute(self, context: Context) -> list[str]:
        with reporting():
            # Parsed strictly, because a misspelt `keep_weights` would delete the weights.
            conf = _TeardownConf.parse(context["dag_run"].conf or {})
            given = conf.submission_ids
            text = given if isinstance(given, str) else " ".join(given)
            if not (ids := list(dict.fromkeys(re.findall(r"[^\s,]+", text)))):
                raise FieldError({"submission_ids": "names no submission"})
            if not conf.keep_weights:
                reason = f"teardown by {triggering_user(context)}"
                open_installation().ledger.submissions.begin_teardowns(ids, reason)
        return ids


class TeardownOperator(BaseOperator):
    """Deletes one submission's service, and then its weights."""

    def __init__(self, *, submission_id: str, **kwargs: object) -> None:
        super().__init__(**kwargs)  # type: ignore[arg-type]
        self.submission_id = submission_id

    def execute(self, context: Context) -> None:
        with reporting():
            installation, conf = open_installation(), _TeardownConf.parse(context["dag_run"].conf)
            name = installation.ledger.submissions.get(self.submission_id).id
            with logging_to(installation.ledger, name):
                if conf.keep_weights:
                    retiring.remove_service(installation, name)
                    return
                reason = f"teardown by {triggering_user(context)}"
                retiring.tear_down(
                    installation, name, reason, delete_last_copy=conf.delete_last_copy
                )
