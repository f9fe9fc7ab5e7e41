"""The environment of the local stack's processes."""

import base64
import json
import os
import secrets
import sys
from pathlib import Path

from paddock.cli.stack.access import Access
from paddock.files import dags_folder, write_private
from paddock.settings import Settings

# These suit one small machine, and the same variables in the user's environment override them.
_TUNING = {
    "CORE__PARALLELISM": "8",
    "CORE__KILLED_TASK_CLEANUP_TIME": "10",
    "SCHEDULER__SCHEDULER_IDLE_SLEEP_TIME": "0.25",
    "SCHEDULER__TASK_INSTANCE_HEARTBEAT_TIMEOUT": "60",
    "SCHEDULER__ORPHANED_TASKS_CHECK_INTERVAL": "15",
    "DAG_PROCESSOR__MIN_FILE_PROCESS_INTERVAL": "3600",
    "DAG_PROCESSOR__PARSING_PROCESSES": "1",
    "DAG_PROCESSOR__DAG_FILE_PROCESSOR_TIMEOUT": "180",
    "CORE__DAGBAG_IMPORT_TIMEOUT": "120",
    "WORKERS__EXECUTION_API_TIMEOUT": "30",
    "LOGGING__LOGGING_LEVEL": "INFO",
    "LOGGING__NAMESPACE_LEVELS": "httpx=WARNING",
}
_PLUGIN = "from paddock.airflow.local_stack import LocalStackPlugin\n"


def _keys(path: Path) -> dict[str, str]:
    """Made once, since Airflow's database holds values that they encrypt."""
    if not path.exists():
        names = ("CORE__FERNET_KEY", "API__SECRET_KEY", "API_AUTH__JWT_SECRET")
        sizes = zip(names, (32, 32, 64), strict=True)
        keys = {k: base64.urlsafe_b64encode(secrets.token_bytes(n)).decode() for k, n in sizes}
        write_private(path, json.dumps(keys))
    return dict(json.loads(path.read_text()))


def stack_environment(settings: Settings, access: Access) -> dict[str, str]:
    home = settings.home / "airflow"
    passwords = home / "passwords.json"
    write_private(passwords, json.dumps({access.airflow_username: access.airflow_password}))
    write_private(home / "plugins" / "paddock_local_stack.py", _PLUGIN)
    airflow = {key: os.environ.get(f"AIRFLOW__{key}", value) for key, value in _TUNING.items()}
    airflow |= _keys(home / "keys.json") | {
        # After SQLite's default of 5 s, a process that waits for its turn to write exits.
        "DATABASE__SQL_ALCHEMY_CONN": f"sqlite:///{home / 'airflow.db'}?timeout=60",
        "CORE__DAGS_FOLDER": str(dags_folder()),
        "CORE__LOAD_EXAMPLES": "False",
        "CORE__HOSTNAME_CALLABLE": "socket.gethostname",
        "CORE__SIMPLE_AUTH_MANAGER_USERS": f"{access.airflow_username}:admin",
        "CORE__SIMPLE_AUTH_MANAGER_PASSWORDS_FILE": str(passwords),
        "CORE__EXECUTION_API_SERVER_URL": f"{access.airflow_url}/execution/",
        "API__HOST": "127.0.0.1",
        "API__PORT": access.airflow_url.rpartition(":")[2],
        "API__BASE_URL": access.airflow_url,
        "API__INSTANCE_NAME": "Paddock",
    }
    # The user's own Airflow settings may name another installation's database.
    inherited = {
        name: value
        for name, value in os.environ.items()
        if not name.startswith("AIRFLOW") or name.startswith("AIRFLOW_CONN_")
    }
    no_proxy = ",".join(
        filter(None, [os.environ.get("no_proxy", os.environ.get("NO_PROXY")), "127.0.0.1"])
    )
    return (
        inherited
        | _resolved_paths(settings)
        | {f"AIRFLOW__{key}": value for key, value in airflow.items()}
        | {
            "AIRFLOW_HOME": str(home),
            "PADDOCK_AIRFLOW_URL": access.airflow_url,
            "PADDOCK_AIRFLOW_USERNAME": access.airflow_username,
            "PADDOCK_URL": access.gateway_url,
            "PATH": os.pathsep.join([str(Path(sys.executable).parent), os.environ.get("PATH", "")]),
            "no_proxy": no_proxy,
            "NO_PROXY": no_proxy,
            "DO_NOT_TRACK": "1",
            "PYTHONUNBUFFERED": "1",
        }
    )


def _resolved_paths(settings: Settings) -> dict[str, str]:
    """The stack has another working directory, so paths that were given relative must not be."""
    paths = {f"PADDOCK_{k.upper()}": str(v) for k, v in settings if isinstance(v, Path)}
    if kubeconfigs := os.environ.get("KUBECONFIG"):
        files = (Path(name).expanduser().absolute() for name in kubeconfigs.split(os.pathsep))
        paths["KUBECONFIG"] = os.pathsep.join(map(str, files))
    store = settings.store_uri
    return paths | {
        "PADDOCK_STORE": store if "://" in store else str(Path(store).expanduser().absolute())
    }
