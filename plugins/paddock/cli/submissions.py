"""Commands that submit, read and manage models through the gateway."""

import time
from pathlib import Path
from typing import Annotated

import typer

from paddock.cli.client import GatewayClient, Json
from paddock.cli.output import JsonFlag, err, out, print_json
from paddock.cli.prepare import BaseModelOption, SubfolderOption
from paddock.cli.views import print_list, print_record
from paddock.cli.watching import poll, require_deployed, watch
from paddock.errors import InputError, PaddockError
from paddock.submission.documents import read_document
from paddock.submission.request import parse_request

Id = Annotated[str, typer.Argument(metavar="ID", help="A submission's id.")]
Wait = Annotated[bool, typer.Option("--wait", help="Follow it until it is done.")]
StatusFilter = Annotated[str | None, typer.Option(help="Only those with this status.")]
Limit = Annotated[int, typer.Option(help="How many to list.")]
Offset = Annotated[int, typer.Option(help="How many to skip.")]
_DEACTIVATION_SECONDS = 30
_TEARDOWN_SECONDS = 1800


def _follow(client: GatewayClient, record: Json, wait: bool, as_json: bool) -> None:
    if wait:
        err.print(f"Following {record['submission_id']}. Ctrl-C leaves it running.")
        record = watch(client, record["submission_id"])
    print_record(record, as_json)
    if wait:
        require_deployed(record)


def submit(
    repo: Annotated[str | None, typer.Argument(help="`org/name`, or a Hub URL.")] = None,
    file: Annotated[Path | None, typer.Option(help="A request, as JSON or YAML.")] = None,
    subfolder: SubfolderOption = None,
    base_model: BaseModelOption = None,
    wait: Wait = False,
    as_json: JsonFlag = False,
) -> None:
    """Deploy a model as the next version of its repo."""
    if (repo is None) == (file is None):
        raise InputError("Give either a repo or --file.")
    request = read_document(file) if file else {"model_repo": repo}
    given = {"subfolder": subfolder, "base_model": base_model}
    if isinstance(request, dict):
        request |= {name: value for name, value in given.items() if value}
    # Checked here too, so that a token in the file never leaves this machine.
    parse_request(request)
    client = GatewayClient.connect()
    _follow(client, client.call("POST", "/models/submit", json=request), wait, as_json)


def resubmit(
    submission_id: Id,
    file: Annotated[Path | None, typer.Option(help="Request fields to change.")] = None,
    wait: Wait = False,
    as_json: JsonFlag = False,
) -> None:
    """Submit the same request as a new version, at the revision's present commit."""
    client, changes = GatewayClient.connect(), read_document(file) if file else {}
    _follow(client, client.model("POST", submission_id, "/resubmit", json=changes), wait, as_json)


def redeploy(submission_id: Id, wait: Wait = False, as_json: JsonFlag = False) -> None:
    """Deploy an inactive or failed model again, with the same id and commit."""
    client = GatewayClient.connect()
    _follow(client, client.model("POST", submission_id, "/redeploy"), wait, as_json)


def show(submission_id: Id, as_json: JsonFlag = False) -> None:
    """Print a submission's record."""
    print_record(GatewayClient.connect().model("GET", submission_id), as_json)


def read_page(
    path: str, status: str | None, limit: int, offset: int, **filters: str | None
) -> Json:
    given = {name: value for name, value in {"status": status, **filters}.items() if value}
    query = {"limit": limit, "offset": offset, **given}
    return GatewayClient.connect().call("GET", path, params=query)


def list_(
    status: StatusFilter = None, limit: Limit = 100, offset: Offset = 0, as_json: JsonFlag = False
) -> None:
    """List submissions, the newest first."""
    (print_json if as_json else print_list)(read_page("/models", status, limit, offset))


def logs(
    submission_id: Id,
    follow: Annotated[bool, typer.Option("--follow", help="Go on until it has settled.")] = False,
    as_json: JsonFlag = False,
) -> None:
    """Print a submission's log."""
    client, everything = GatewayClient.connect(), []
    updates = poll(client, submission_id) if follow else poll(client, submission_id, lambda _: True)
    for _, lines in updates:
        everything += lines
        for line in [] if as_json else lines:
            out.print(f"{line['time']}  {line['text']}")
    if as_json:
        print_json({"lines": everything})


def deactivate(submission_id: Id, as_json: JsonFlag = False) -> None:
    """Stop a model's service. Its weights stay for the grace period."""
    client = GatewayClient.connect()
    record = client.model("POST", submission_id, "/deactivate")
    deadline = time.monotonic() + _DEACTIVATION_SECONDS
    while record["status"] == "inactive" and record["has_service"]:
        if time.monotonic() > deadline:
            err.print("It takes no traffic. Its service goes once its last requests have finished.")
            break
        time.sleep(0.5)
        record = client.model("GET", submission_id)
    print_record(record, as_json)


def teardown(
    submission_ids: Annotated[list[str], typer.Argument(metavar="ID...", help="Submissions' ids.")],
    wait: Wait = False,
    as_json: JsonFlag = False,
) -> None:
    """Delete models' services and weights, for good. Their records stay."""
    client, ids = GatewayClient.connect(), list(dict.fromkeys(submission_ids))
    # A mistyped id stops the command before anything is deleted.
    for submission_id in ids:
        client.model("GET", submission_id)
    records = [client.model("POST", submission_id, "/teardown") for submission_id in ids]
    if wait:
        deadline = time.monotonic() + _TEARDOWN_SECONDS
        records = [_wait_for_teardown(client, submission_id, deadline) for submission_id in ids]
    if as_json:
        print_json(records[0] if len(ids) == 1 else {"models": records, "total": len(records)})
    else:
        for record in records:
            out.print(f"{record['submission_id']} is {record['stage'] or record['status']}")


def _wait_for_teardown(client: GatewayClient, submission_id: str, deadline: float) -> Json:
    while (record := client.model("GET", submission_id))["status"] != "torndown":
        error = record["error"] or {}
        if error.get("stage") == "tearing_down" or time.monotonic() > deadline:
            cause = (
                error["message"] if error.get("stage") == "tearing_down" else "It is taking long."
            )
            raise PaddockError(
                f"{submission_id} is not torn down yet. {cause}", "Sweeps keep trying."
            )
        time.sleep(0.5)
    return record
