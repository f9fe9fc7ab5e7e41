"""The `prepare` task on Kubernetes. Only that platform imports this, as it takes seconds."""

from datetime import timedelta
from typing import Any

from airflow.providers.cncf.kubernetes.operators.pod import KubernetesPodOperator
from airflow.sdk import Context
from kubernetes.client import ApiException
from urllib3.exceptions import HTTPError

from paddock.airflow.tasks import perform
from paddock.airflow.triggers import wait_deferred
from paddock.errors import PaddockError
from paddock.installation import Installation
from paddock.ledger.runs import Run
from paddock.lifecycle.pod_leases import lease_seconds
from paddock.platforms.kubernetes import POOL
from paddock.platforms.kubernetes.cluster import Json, explain
from paddock.settings import load_settings


class PreparePodOperator(KubernetesPodOperator):
    """Checks the repo, and then has a pod quantize and store it, unless the store has it."""

    def __init__(self, **kwargs: Any) -> None:
        # Room for one wait: for another run's pod that fails at its deadline, or for one's own.
        kwargs["execution_timeout"] = timedelta(seconds=lease_seconds(load_settings()))
        kwargs |= {"deferrable": True, "random_name_suffix": False, "pool": POOL}
        super().__init__(**kwargs)

    def execute(self, context: Context, event: Any = None) -> None:
        from paddock.lifecycle.submit.uploading import Uploader

        def prepare(installation: Installation, run: Run) -> None:
            uploader = Uploader(installation, run, lambda line: self.log.info("%s", line))
            wait = uploader.advance(
                lambda manifest: self._create(context, manifest),
                was_started=bool(event) and event["condition"] == "pod",
            )
            if wait:
                wait_deferred(self, wait, run)

        perform(context, prepare)

    def _create(self, context: Context, manifest: Json) -> None:
        # Set only now, when Airflow has rendered its templates, so that none of it is rendered.
        self.pod_template_dict = manifest
        self.name, self.namespace = (manifest["metadata"][key] for key in ("name", "namespace"))
        try:
            super().execute(context)
        except ApiException as error:
            raise explain("POST", f"pods/{self.name}", error.status, error.body) from None
        except HTTPError as error:
            raise PaddockError(f"The Kubernetes API does not answer: {error}") from None

    def invoke_defer_method(self, last_log_time: Any = None, context: Any = None) -> None:
        """`execute` defers instead, to a trigger that holds only the run's id.

        The provider's would store the kubeconfig in Airflow's database, give up on an API server
        that restarts, and keep the pod's log from the submission's.
        """
