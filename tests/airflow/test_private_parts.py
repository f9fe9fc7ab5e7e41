"""What Paddock uses of Airflow that is not public, and that pyproject.toml has ceilings for.

The end-to-end tests run each. This names the one that a newer Airflow has changed.
"""

import os
import subprocess
import sys
import tomllib

import pytest
from packaging.requirements import Requirement

from tests.support.needs import ROOT

CHECK = """
from inspect import getsource, signature
from airflow.models.pool import Pool
from airflow.providers.cncf.kubernetes.operators.pod import KubernetesPodOperator
from airflow.sdk.exceptions import DagRunTriggerException

# checks.py
signature(DagRunTriggerException).bind(
    trigger_dag_id="", dag_run_id="", conf={}, logical_date=None, reset_dag_run=False,
    skip_when_already_exists=False, wait_for_completion=False, allowed_states=[],
    failed_states=[], poke_interval=0, deferrable=False,
)
# pods.py
assert "self.invoke_defer_method(" in getsource(KubernetesPodOperator.execute_async)
assert set(signature(KubernetesPodOperator.invoke_defer_method).parameters) <= {
    "self", "last_log_time", "context"
}
# pool.py
signature(Pool.get_pool).bind("name")
signature(Pool.create_or_update_pool).bind("name", slots=1, description="", include_deferred=True)
"""


@pytest.mark.slow
def test_they_are_as_paddock_calls_them(tmp_path):
    env = os.environ | {"AIRFLOW_HOME": str(tmp_path)}
    result = subprocess.run([sys.executable, "-c", CHECK], env=env, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr


@pytest.mark.parametrize(
    ("name", "in_airflows_constraints", "untried"),
    [
        ("apache-airflow", "3.3.2", "3.4"),
        ("apache-airflow-providers-cncf-kubernetes", "10.22.0", "13"),
        ("kubernetes", "36.0.3", "35"),
    ],
)
def test_the_extra_admits_airflows_own_pins_and_no_untried_release(
    name, in_airflows_constraints, untried
):
    extra = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["optional-dependencies"]
    (versions,) = (
        each.specifier for each in map(Requirement, extra["airflow"]) if each.name == name
    )
    assert (in_airflows_constraints in versions, untried in versions) == (True, False)
