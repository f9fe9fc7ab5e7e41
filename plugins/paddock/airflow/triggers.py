"""Waits that hold no worker slot."""

import asyncio
from collections.abc import AsyncIterator
from typing import TYPE_CHECKING, Any, Literal

from airflow.sdk import BaseOperator
from airflow.triggers.base import BaseTrigger, TriggerEvent

from paddock.airflow.hooks import open_installation
from paddock.errors import PaddockError, PermanentError
from paddock.installation import Installation
from paddock.ledger.runs import Run
from paddock.lifecycle import pod_leases
from paddock.lifecycle.submit import deploying
from paddock.redaction import redact

if TYPE_CHECKING:
    from paddock.lifecycle.submit.uploading import Uploader

POLL_SECONDS = 0.5
# A prepare takes minutes or hours.
POD_POLL_SECONDS = 2.0
Condition = Literal["gpus", "ready", "lease", "pod"]


class StageTrigger(BaseTrigger):
    """Fires when the condition holds or never will. The task then looks again, and reports."""

    def __init__(self, condition: Condition, run_id: str) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.condition, self.run_id = condition, run_id
        self._uploader: Uploader | None = None
        self._reason = ""

    def serialize(self) -> tuple[str, dict[str, Any]]:
        return f"{__name__}.StageTrigger", {"condition": self.condition, "run_id": self.run_id}

    def _note(self, reason: str) -> None:
        if reason != self._reason:
            self.log.info("Still waiting: %s", redact(reason))
        self._reason = reason

    def _holds(self, installation: Installation, run: Run) -> bool:
        if self.condition == "gpus":
            return deploying.claim(installation, run)
        if self.condition == "ready":
            return deploying.is_ready(installation, run, self._note)
        if self.condition == "lease":
            return pod_leases.is_free(installation, run)
        if self._uploader is None:
            from paddock.lifecycle.submit.uploading import Uploader

            # Kept between looks, since it knows how much of the pod's log has been shown.
            self._uploader = Uploader(installation, run, lambda line: self.log.info("%s", line))
        return self._uploader.has_ended()

    def _is_settled(self, installation: Installation) -> bool:
        try:
            run = installation.ledger.runs.find(self.run_id)
            return run is None or self._holds(installation, run)
        except PermanentError:
            return True
        except PaddockError as error:
            self._note(error.message)
            return False

    async def run(self) -> AsyncIterator[TriggerEvent]:
        installation = await asyncio.to_thread(open_installation)
        pause = POD_POLL_SECONDS if self.condition in ("lease", "pod") else POLL_SECONDS
        while not await asyncio.to_thread(self._is_settled, installation):  # noqa: ASYNC110
            await asyncio.sleep(pause)
        yield TriggerEvent({"condition": self.condition})


def wait_deferred(task: BaseOperator, condition: Condition, run: Run) -> None:
    """The task's limit is passed on, because Airflow does not apply it to a deferred task."""
    trigger = StageTrigger(condition, run.id)
    task.defer(trigger=trigger, method_name="execute", timeout=task.execution_timeout)
