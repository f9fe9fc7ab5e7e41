"""The commands for services: where the GPUs go, and sleeping, waking and scaling by hand."""

import logging
import signal
import threading
from typing import Annotated, Literal

import typer

from paddock.cli.client import GatewayClient, Json
from paddock.cli.output import JsonFlag, err, out, print_json, report
from paddock.cli.submissions import Id
from paddock.cli.views import print_table, table
from paddock.errors import InputError


def gpus_text(count: int) -> str:
    return f"{count} GPU{'s' * (count != 1)}"


def services(as_json: JsonFlag = False) -> None:
    """List the services, their GPUs, and the submissions that share each."""
    found = GatewayClient.connect().call("GET", "/services")
    if as_json:
        print_json(found)
        return
    rows = table("Service", "State", "Replicas", "GPUs", "Engine", "Context", "Submissions")
    for each in found["services"]:
        keys = ("name", "service_state", "replicas", "gpus", "engine", "context_tokens")
        holders = "\n".join(each["submissions"]) or each["artifact"]
        rows.add_row(*(str(each[key]) for key in keys), holders)
    print_table(rows)
    ceiling = f", of at most {found['max_gpus']}" if found["max_gpus"] else ""
    out.print(f"In use: {gpus_text(found['gpus'])}{ceiling}.")
    if found["queued"]:
        out.print(f"Waiting for GPUs: {', '.join(found['queued'])}")


def gpu_hours(
    by: Annotated[
        Literal["submission", "developer", "tag", "day"], typer.Option(help="What a row is.")
    ] = "submission",
    days: Annotated[int | None, typer.Option(min=1, help="Only the last days.")] = None,
    as_json: JsonFlag = False,
) -> None:
    """Show the GPU hours that were used, and how many of them were busy and idle."""
    found = GatewayClient.connect().call("GET", "/gpu-hours", params={"days": days} if days else {})
    if as_json:
        print_json(found)
        return
    rows = table(by.title(), "Used", "Busy", "Idle")
    for name, hours in (*found[f"by_{by}"].items(), ("Total", found["total"])):
        rows.add_row(name, *(f"{hours[key]:.2f}" for key in ("used", "busy", "idle")))
    print_table(rows)


def say_if_waking(record: Json) -> None:
    if record["service_state"] in ("asleep", "waking"):
        seconds = record["wake_seconds"]
        last_time = f" Last time that took {seconds:.0f} s." if seconds else ""
        err.print(f"{record['submission_id']} is waking.{last_time}", style="dim")


def _report_state(record: Json, as_json: bool) -> None:
    report(record, as_json, f"{record['submission_id']} is {record['service_state']}.")


def sleep(submission_id: Id, as_json: JsonFlag = False) -> None:
    """Free a model's GPUs now. The next request wakes it."""
    _report_state(GatewayClient.connect().model("POST", submission_id, "/sleep"), as_json)


def wake(submission_id: Id, as_json: JsonFlag = False) -> None:
    """Wake a model, and return when it answers."""
    client = GatewayClient.connect()
    say_if_waking(client.model("GET", submission_id))
    _report_state(client.model("POST", submission_id, "/wake"), as_json)


def scale(
    submission_id: Id,
    least: Annotated[int | None, typer.Option("--min", help="Above 0, it never sleeps.")] = None,
    most: Annotated[int | None, typer.Option("--max", help="The most that load gets.")] = None,
    as_json: JsonFlag = False,
) -> None:
    """Change a model's least and most replicas."""
    if least is None and most is None:
        raise InputError("Give --min, --max or both.")
    bounds = {"min_replicas": least, "max_replicas": most}
    record = GatewayClient.connect().model("POST", submission_id, "/scale", json=bounds)
    least, most = (record["request"][name] for name in bounds)
    report(record, as_json, f"{submission_id} has {least} to {most or 'the usual'} replicas.")


def reconciler() -> None:
    """Run the reconciler in the foreground. It wakes, scales and restarts services."""
    from paddock.installation import Installation
    from paddock.serving.reconciler import Reconciler

    logging.basicConfig(format="%(asctime)s %(message)s")
    logger, stopping = logging.getLogger("paddock"), threading.Event()
    logger.handlers, logger.propagate = [], True
    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, lambda *_: stopping.set())
    Reconciler(Installation()).run(stopping)
