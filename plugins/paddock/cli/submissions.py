"""Commands that submit, read and manage models through the gateway."""

import re
import secrets
from pathlib import Path
from typing import Annotated
from urllib.parse import quote

import typer

from paddock.cli.client import GatewayClient, Json
from paddock.cli.folders import submittable, with_folders_named
from paddock.cli.output import EncodingOption, JsonFlag, err, out, print_json
from paddock.cli.prepare import BaseModelOption, SubfolderOption
from paddock.cli.spreadsheet import CsvFlag, print_csv
from paddock.cli.views import print_grid, print_list, print_record
from paddock.cli.watching import poll, require_deployed, require_passed, wait_for_checks, watch
from paddock.errors import InputError
from paddock.submission.documents import read_document
from paddock.submission.grid import grid
from paddock.submission.names import FILE
from paddock.submission.request import parse_request

Id = Annotated[str, typer.Argument(metavar="ID", help="A submission's id.")]
Wait = Annotated[bool, typer.Option("--wait", help="Follow it until it is done.")]
Checks = Annotated[
    bool, typer.Option("--checks", help="Wait for its safety score and profile too.")
]
Key = Annotated[str | None, typer.Option(help="If you have sent this before, get that submission.")]
StatusFilter = Annotated[str | None, typer.Option(help="Only those with this status.")]
Limit = Annotated[int, typer.Option(help="How many to list.")]
Offset = Annotated[int, typer.Option(help="How many to skip.")]
TagFilter = Annotated[
    list[str] | None, typer.Option(help="Only those with this `key=value`, or key.")
]


def _settled(client: GatewayClient, record: Json, wait: bool, checks: bool) -> Json:
    if wait or checks:
        err.print(f"Following {record['submission_id']}. Ctrl-C leaves it running.")
        record = watch(client, record["submission_id"])
    return wait_for_checks(client, record["submission_id"]) if checks else record


def _require_success(record: Json, wait: bool, checks: bool) -> None:
    if wait or checks:
        require_deployed(record)
    if checks:
        require_passed(record)


def _follow(client: GatewayClient, record: Json, wait: bool, checks: bool, as_json: bool) -> None:
    record = _settled(client, record, wait, checks)
    print_record(record, as_json)
    _require_success(record, wait, checks)


def _headers(key: str | None) -> dict[str, str]:
    return {"Idempotency-Key": quote(key, safe="/:@ ").strip()} if key else {}


def _read_pairs(typed: list[str]) -> dict[str, str]:
    if not all(pairs := [re.fullmatch("([^=:]+)[=:](.*)", each) for each in typed]):
        raise InputError("Write a tag as `key=value`.")
    return {pair[1]: pair[2] for pair in pairs if pair}


def _make_readable(client: GatewayClient, requests: list[Json]) -> None:
    """Upload each folder that the requests name, unless the installation reads it in place."""
    for source in {str(request.get("model_repo")) for request in requests}:
        if source.startswith(FILE):
            same = [request for request in requests if request.get("model_repo") == source]
            readable = submittable(client, source, [parse_request(r).subfolder for r in same])
            for request in same:
                request["model_repo"] = readable


def submit(
    repo: Annotated[
        str | None, typer.Argument(help="`org/name`, a Hub URL, s3://bucket/folder or a folder.")
    ] = None,
    file: Annotated[Path | None, typer.Option(help="A request, as JSON or YAML.")] = None,
    subfolder: SubfolderOption = None,
    base_model: BaseModelOption = None,
    tag: Annotated[list[str] | None, typer.Option(help="A tag, as `key=value`.")] = None,
    endpoint: Annotated[
        str | None, typer.Option(help="An outside model, in place of a repo.")
    ] = None,
    vary: Annotated[
        list[str] | None,
        typer.Option(metavar="FIELD=A,B", help="Submit one for each value. Repeat it for a grid."),
    ] = None,
    idempotency_key: Key = None,
    wait: Wait = False,
    checks: Checks = False,
    encoding: EncodingOption = None,
    as_json: JsonFlag = False,
) -> None:
    """Deploy a model as the next version of its repo."""
    if not (repo or file or endpoint):
        raise InputError("Name a repo, or give a request with --file.")
    request = read_document(file, encoding) if file else {}
    given = {
        "model_repo": repo,
        "endpoint": endpoint,
        "subfolder": subfolder,
        "base_model": base_model,
    }
    if isinstance(request, dict):
        request |= {name: value for name, value in given.items() if value}
    request = with_folders_named(request)
    # Checked here too, so that a token in the file never leaves this machine.
    tags = parse_request(request).tags | _read_pairs(tag or [])
    request |= {"tags": tags} if tags else {}
    if vary:
        if idempotency_key:
            raise InputError("A key stands for one submission, so it cannot go with --vary.")
        _submit_grid(grid(request, vary), wait, checks, as_json)
        return
    parse_request(request)
    client = GatewayClient.connect()
    _make_readable(client, [request])
    record = client.call("POST", "/models/submit", json=request, headers=_headers(idempotency_key))
    _follow(client, record, wait, checks, as_json)


def _submit_grid(requests: list[Json], wait: bool, checks: bool, as_json: bool) -> None:
    name = secrets.token_hex(4)
    for request in requests:
        request["tags"] = parse_request(request).tags | {"grid": name}
    client = GatewayClient.connect()
    _make_readable(client, requests)
    page = client.call("POST", "/models/submit-many", json={"requests": requests})
    err.print(f"Submitted {page['total']}. `paddock list --tag grid={name}` shows them.")
    page["models"] = [_settled(client, record, wait, checks) for record in page["models"]]
    (print_json if as_json else print_grid)(page)
    for record in page["models"]:
        _require_success(record, wait, checks)


def resubmit(
    submission_id: Id,
    file: Annotated[Path | None, typer.Option(help="Request fields to change.")] = None,
    idempotency_key: Key = None,
    wait: Wait = False,
    checks: Checks = False,
    encoding: EncodingOption = None,
    as_json: JsonFlag = False,
) -> None:
    """Submit the same request as a new version, at the revision's present commit."""
    client, changes = GatewayClient.connect(), read_document(file, encoding) if file else {}
    options: Json = {"json": changes, "headers": _headers(idempotency_key)}
    _follow(
        client, client.model("POST", submission_id, "/resubmit", **options), wait, checks, as_json
    )


def redeploy(
    submission_id: Id, wait: Wait = False, checks: Checks = False, as_json: JsonFlag = False
) -> None:
    """Deploy an inactive or failed model again, with the same id and commit."""
    client = GatewayClient.connect()
    _follow(client, client.model("POST", submission_id, "/redeploy"), wait, checks, as_json)


def show(submission_id: Id, as_json: JsonFlag = False) -> None:
    """Print a submission's record."""
    print_record(GatewayClient.connect().model("GET", submission_id), as_json)


def read_page(path: str, status: str | None, limit: int, offset: int, **filters: object) -> Json:
    query = {name: value for name, value in {"status": status, **filters}.items() if value}
    return GatewayClient.connect().call(
        "GET", path, params={"limit": limit, "offset": offset} | query
    )


def tag_filters(typed: list[str] | None) -> list[str]:
    return [re.sub("[=:]", ":", each, count=1) for each in typed or []]


def list_(
    status: StatusFilter = None,
    tag: TagFilter = None,
    repo: Annotated[str | None, typer.Option(help="Only this repo's.")] = None,
    owner: Annotated[str | None, typer.Option(help="Only this developer's.")] = None,
    run: Annotated[str | None, typer.Option(help="Only that of this Airflow run.")] = None,
    limit: Limit = 100,
    offset: Offset = 0,
    as_csv: CsvFlag = False,
    as_json: JsonFlag = False,
) -> None:
    """List submissions, the newest first."""
    tags = tag_filters(tag)
    page = read_page(
        "/models", status, limit, offset, tag=tags, model_repo=repo, developer_uid=owner, run_id=run
    )
    if as_csv:
        print_csv(page, as_json)
    else:
        (print_json if as_json else print_list)(page)


def tag(
    submission_id: Id,
    pairs: Annotated[
        list[str] | None, typer.Argument(metavar="KEY=VALUE...", help="Tags to set.")
    ] = None,
    remove: Annotated[list[str] | None, typer.Option(help="The key of a tag to remove.")] = None,
    as_json: JsonFlag = False,
) -> None:
    """Change a submission's tags."""
    changes = dict.fromkeys(remove or []) | _read_pairs(pairs or [])
    print_record(
        GatewayClient.connect().model("PATCH", submission_id, "/tags", json=changes), as_json
    )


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
