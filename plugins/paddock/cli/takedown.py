"""Commands that take models out of service."""

import time
from collections.abc import Callable
from typing import Annotated

import typer

from paddock.cli.client import GatewayClient, Json
from paddock.cli.output import JsonFlag, err, out, print_json
from paddock.cli.submissions import TagFilter, Wait, read_page, tag_filters
from paddock.errors import InputError, PaddockError

Ids = Annotated[list[str] | None, typer.Argument(metavar="ID...", help="Submissions' ids.")]
_DEACTIVATION_SECONDS = 30
_TEARDOWN_SECONDS = 1800


def deactivate(ids: Ids = None, tag: TagFilter = None, as_json: JsonFlag = False) -> None:
    """Stop models' services. Their weights stay for the grace period."""

    def is_stopping(record: Json) -> bool:
        return record["status"] == "inactive" and bool(record["has_service"])

    records = _change("deactivate", _choose(ids, tag, "deployed", "inactive"))
    records = _wait_while(is_stopping, records, _DEACTIVATION_SECONDS)
    for record in filter(is_stopping, records):
        name = record["submission_id"]
        err.print(f"{name} takes no traffic. Its service goes once its last requests have ended.")
    _report(records, len(ids or ()) == 1, as_json)


def teardown(
    ids: Ids = None,
    tag: TagFilter = None,
    delete_last_copy: Annotated[
        bool, typer.Option("--delete-last-copy", help="Delete weights whose source has gone, too.")
    ] = False,
    wait: Wait = False,
    as_json: JsonFlag = False,
) -> None:
    """Delete models' services and weights, for good. Their records stay."""
    records = _change("teardown", _choose(ids, tag), delete_last_copy=delete_last_copy)
    if wait:
        records = _wait_while(_is_going, records, _TEARDOWN_SECONDS)
    _report(records, len(ids or ()) == 1, as_json)
    if wait and (left := [each for each in records if each["status"] != "torndown"]):
        raise PaddockError("\n".join(map(_why_left, left)))


def _choose(ids: list[str] | None, tags: list[str] | None, *statuses: str) -> list[str]:
    """The ids as given, or else those with the tags that have one of any `statuses`."""
    if bool(ids) == bool(tags):
        raise InputError("Give either ids or --tag.")
    if ids:
        return [each.strip() for each in ids]
    found = read_page("/models", None, 10_000, 0, tag=tag_filters(tags))["models"]
    chosen = [each["submission_id"] for each in found if not statuses or each["status"] in statuses]
    if not chosen:
        raise InputError(
            f"No {' or '.join(statuses) or 'known'} submission has {' and '.join(tags or ())}.",
            "`paddock list --tag` shows those with a tag.",
        )
    return chosen


def _change(action: str, ids: list[str], **options: bool) -> list[Json]:
    body = {"submission_ids": ids, **options}
    return list(GatewayClient.connect().call("POST", f"/models/{action}", json=body)["models"])


def _wait_while(is_busy: Callable[[Json], bool], records: list[Json], seconds: int) -> list[Json]:
    client, deadline, latest = GatewayClient.connect(), time.monotonic() + seconds, []
    for record in records:
        while is_busy(record):
            record = client.model("GET", record["submission_id"])
            if time.monotonic() > deadline:
                break
            time.sleep(0.5 if is_busy(record) else 0)
        latest.append(record)
    return latest


def _teardown_error(record: Json) -> Json | None:
    return record["error"] if (record["error"] or {}).get("stage") == "tearing_down" else None


def _is_going(record: Json) -> bool:
    return record["stage"] == "tearing_down" and not _teardown_error(record)


def _why_left(record: Json) -> str:
    error = _teardown_error(record) or {"message": "It is taking long.", "hint": None}
    if record["stage"] != "tearing_down":
        return f"{error['message']} {error['hint'] or ''}"
    return f"{record['submission_id']} is not torn down yet. {error['message']} Sweeps keep trying."


def _report(records: list[Json], is_single: bool, as_json: bool) -> None:
    if as_json:
        print_json(records[0] if is_single else {"models": records, "total": len(records)})
        return
    for record in records:
        out.print(f"{record['submission_id']} is {record['stage'] or record['status']}")
