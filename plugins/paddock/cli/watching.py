"""Follow a submission through the gateway until it settles."""

import time
from collections.abc import Callable, Iterator

from rich.console import Group
from rich.filesize import decimal
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.spinner import Spinner
from rich.table import Table
from rich.text import Text

from paddock.cli.client import GatewayClient, GatewayDownError, Json
from paddock.cli.output import err
from paddock.errors import PaddockError
from paddock.submission.check_states import failed_checks, unfinished_checks

_POLL_SECONDS = 0.5
# A restart of the gateway does not end the wait, since the run goes on.
_OUTAGE_SECONDS = 60


def is_settled(record: Json) -> bool:
    return bool(record["status"] != "pending" and record["stage"] != "tearing_down")


def poll(
    client: GatewayClient, submission_id: str, until: Callable[[Json], bool] = is_settled
) -> Iterator[tuple[Json, list[Json]]]:
    """The record and the new lines of its log, again and again, until `until` holds."""
    after, last_answer = 0, time.monotonic()
    while True:
        try:
            record = client.model("GET", submission_id)
            lines = client.model("GET", submission_id, "/logs", params={"after": after})["lines"]
        except GatewayDownError:
            if time.monotonic() - last_answer > _OUTAGE_SECONDS or not after:
                raise
        else:
            after, last_answer = lines[-1]["id"] if lines else after, time.monotonic()
            yield record, lines
            if until(record) and not lines:
                return
        time.sleep(_POLL_SECONDS)


def _stages(record: Json, spinner: Spinner) -> Table | Group:
    from paddock.lifecycle.stages import STAGES

    table = Table.grid(padding=(0, 2))
    is_queued = record["stage"] == "queued"
    is_shown = record["stage"] in STAGES and record["stage"] not in record["stage_seconds"]
    for stage in STAGES:
        if (seconds := record["stage_seconds"].get(stage)) is not None:
            table.add_row(Text("✓", "green"), stage, f"{seconds:.1f} s")
        elif record["status"] == "failed" and (record["error"] or {}).get("stage") == stage:
            table.add_row(Text("✗", "red"), stage)
        elif stage == "deploy" and is_queued:
            table.add_row(spinner, stage, "waiting for GPUs")
        elif stage == record["stage"] and record.get("waiting_for"):
            table.add_row(spinner, stage, Text(record["waiting_for"]))
        elif stage == record["stage"] and (progress := record["progress"]):
            done, total = progress["done"], progress["total"]
            in_bytes = progress["unit"] == "bytes"
            text = f"{decimal(done)} of {decimal(total)}" if in_bytes else f"{done} of {total}"
            table.add_row(spinner, stage, text, ProgressBar(total, done, width=30))
        else:
            is_running = stage == record["stage"]
            table.add_row(spinner if is_running else "", Text(stage, "" if is_running else "dim"))
    if (cause := record.get("waiting_for")) and not is_shown:
        return Group(table, Text(f"Waiting: {cause}"))
    return table


def watch(client: GatewayClient, submission_id: str) -> Json:
    """Show the stages live on a terminal, and the log elsewhere. Returns the last record."""
    record: Json = {}
    if err.is_terminal:
        spinner = Spinner("dots")
        with Live(console=err) as live:
            for record, _ in poll(client, submission_id):
                live.update(_stages(record, spinner))
    else:
        said = set()
        for record, lines in poll(client, submission_id):
            for line in lines:
                err.print(line["text"])
                said.add(line["text"])
            # What holds up the run in Airflow is in the record alone, since no task runs to log it.
            if (cause := record.get("waiting_for")) and (text := f"Waiting: {cause}") not in said:
                err.print(text)
                said.add(text)
    return record


def require_deployed(record: Json) -> None:
    if record["status"] != "deployed":
        error = record["error"] or {"stage": "its run", "message": record["status"], "hint": None}
        message = f"{record['submission_id']} failed in {error['stage']}: {error['message']}"
        raise PaddockError(message, error["hint"])


def wait_for_checks(client: GatewayClient, submission_id: str) -> Json:
    """Returns the record once no check is left to run."""

    def unfinished(record: Json) -> list[str]:
        return unfinished_checks(record["checks"]) if record["status"] == "deployed" else []

    said: list[str] = []
    for record, _ in poll(client, submission_id, lambda record: not unfinished(record)):
        if (names := unfinished(record)) and names != said:
            err.print(f"Waiting for its checks: {', '.join(said := names)}")
    return record


def require_passed(record: Json) -> None:
    if failed := failed_checks(record["checks"]):
        name = record["submission_id"]
        raise PaddockError(
            f"{name} failed a check: {', '.join(failed)}.", f"`paddock logs {name}` says why."
        )
