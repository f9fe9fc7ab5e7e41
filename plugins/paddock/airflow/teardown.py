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


class ReadIdsOperator(BaseOperator):
    """Returns each id of the conf once."""

    def execute(self, context: Context) -> list[str]:
        with reporting():
            # Parsed strictly, because a misspelt `keep_weights` would delete the weights.
            given = _TeardownConf.parse(context["dag_run"].conf or {}).submission_ids
            text = given if isinstance(given, str) else " ".join(given)
            if not (ids := list(dict.fromkeys(re.findall(r"[^\s,]+", text)))):
                raise FieldError({"submission_ids": "names no submission"})
        return ids


class TeardownOperator(BaseOperator):
    """Deletes one submission's service, and then its weights."""

    def __init__(self, *, submission_id: str, **kwargs: object) -> None:
        super().__init__(**kwargs)  # type: ignore[arg-type]
        self.submission_id = submission_id

    def execute(self, context: Context) -> None:
        with reporting():
            installation, user = open_installation(), triggering_user(context)
            submissions = installation.ledger.submissions
            submission = submissions.get(self.submission_id)
            with logging_to(installation.ledger, submission.id):
                if not _TeardownConf.parse(context["dag_run"].conf).keep_weights:
                    retiring.tear_down(installation, submission.id, f"teardown by {user}")
                else:
                    retiring.remove_service(installation, submission.id)
