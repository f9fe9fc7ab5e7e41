"""The installation as tasks see it: its clients come from Airflow's connections."""

from functools import cache
from typing import Any

from paddock.errors import PaddockError
from paddock.installation import Installation
from paddock.platforms.kubernetes.cluster import default_client
from paddock.settings import load_settings
from paddock.store.s3_bucket import client_config


def open_installation() -> Installation:
    settings = load_settings()

    @cache
    def s3_client() -> Any:
        from airflow.providers.amazon.aws.hooks.s3 import S3Hook

        # Given a config of ours, the hook would drop the connection's `config_kwargs`.
        hook = S3Hook(settings.aws_conn_id)
        return hook.get_client_type(hook.region_name, client_config(hook.config))

    return Installation(settings, s3_client, _kubernetes_client)


def _kubernetes_client() -> Any:
    """The cluster that KubernetesPodOperator finds. Its hook is slow to import."""
    from airflow.sdk import BaseHook
    from airflow.sdk.exceptions import AirflowNotFoundException
    from kubernetes.config import ConfigException

    try:
        BaseHook.get_connection("kubernetes_default")
    except AirflowNotFoundException:
        try:
            return default_client()
        except ConfigException as error:
            # Worth a retry, since Airflow also says "not found" when it could not look.
            raise PaddockError(
                f"There are no usable credentials for Kubernetes: {str(error).rstrip('.')}.",
                "Add the connection kubernetes_default, run in a pod, or set KUBECONFIG.",
            ) from None
    from airflow.providers.cncf.kubernetes.hooks.kubernetes import KubernetesHook

    return KubernetesHook().api_client
