"""`paddock up`, `down`, `status` and `gateway`."""

from typing import Annotated, Any

import typer

from paddock.cli.output import JsonFlag, out, print_json
from paddock.cli.stack.access import Access
from paddock.errors import InputError
from paddock.gateway.pages.link import sign_in_link
from paddock.processes.daemon import port_is_free
from paddock.settings import Settings, load_settings


def print_access(settings: Settings, access: Access) -> None:
    where = settings.home / "access.json"
    out.print(
        f"Airflow  {access.airflow_url}  (user {access.airflow_username}; password in {where})"
    )
    out.print(f"Gateway  {access.gateway_url}")
    out.print(f"Sign in  {sign_in_link(access.gateway_url, access.token)}")


def up(as_json: JsonFlag = False) -> None:
    """Start Airflow, the gateway and the reconciler on 127.0.0.1. Models wake on demand."""
    from paddock.cli.stack.control import Stack

    settings = load_settings()
    access = Stack(settings).up()
    if as_json:
        print_json(access.model_dump())
    else:
        print_access(settings, access)


def down(as_json: JsonFlag = False) -> None:
    """Stop all that Paddock started on this machine, model servers too."""
    from paddock.cli.stack.control import Stack

    Stack(load_settings()).down()
    if as_json:
        print_json({"running": False})
    else:
        out.print("The stack is down.")


def status(as_json: JsonFlag = False) -> None:
    """Say which processes of the stack run, and whether each deployed model answers."""
    from paddock.cli.stack.parts import Parts
    from paddock.installation import Installation

    settings = load_settings()
    installation, access = Installation(settings), Access.read(settings.home)
    parts = Parts(settings.home)
    processes = parts.pids()
    deployed = installation.ledger.submissions.with_running_service() if access else []
    report: dict[str, Any] = {
        "running": all(processes.values()),
        "processes": processes,
        "restarts": {name: each.model_dump() for name, each in parts.restarts().items()},
        "airflow_url": access and access.airflow_url,
        "gateway_url": access and access.gateway_url,
        "models": {
            each.id: "ready" if each.service.phase == "awake" else each.service.service_state
            for each in deployed
            if each.service
        },
    }
    if as_json:
        print_json(report)
        return
    for name, text in parts.describe().items():
        out.print(f"{name:34}{text}")
    for name, state in report["models"].items():
        out.print(f"{name:34}{state}")
    if access and report["running"]:
        print_access(settings, access)
    else:
        out.print(f"`paddock up` starts what is stopped. The logs are in {parts.folder}.")


def gateway(
    host: Annotated[str, typer.Option(help="The address to listen on.")] = "127.0.0.1",
    workers: Annotated[
        int | None, typer.Option(min=1, help="Processes.", show_default="PADDOCK_GATEWAY_WORKERS")
    ] = None,
) -> None:
    """Run the gateway in the foreground, as its container does."""
    from paddock.gateway.server import run

    settings = load_settings()
    if not port_is_free(settings.gateway_port):
        message = f"Port {settings.gateway_port} is in use."
        raise InputError(message, "Set PADDOCK_GATEWAY_PORT to a free port.")
    run(settings, host, workers or settings.gateway_workers)
