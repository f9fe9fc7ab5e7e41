"""Commands that show the ranking, and run the sweep that acts on it."""

import time
from typing import Annotated
from urllib.parse import quote

import typer
from rich.console import Console

from paddock.cli.batches import SourceOption
from paddock.cli.client import GatewayClient, Json
from paddock.cli.evaluations import score_text
from paddock.cli.output import JsonFlag, err, out, print_json
from paddock.cli.services import gpus_text
from paddock.cli.spreadsheet import CsvFlag, print_csv
from paddock.cli.submissions import Id, Limit, Offset, StatusFilter, read_page
from paddock.cli.views import (
    name_text,
    print_record,
    print_table,
    rating_text,
    safety_text,
    table,
)
from paddock.errors import PaddockError
from paddock.submission.differences import versions_apart

_SWEEP_SECONDS = 2 * 3600


def print_leaderboard(page: Json, offset: int = 0, console: Console = out) -> None:
    rows = table("Submission", "#", "Status", "Rating (95%)", "Battles", "Safety", "Votes", "Note")
    apart = versions_apart(page["models"])
    for place, record in enumerate(page["models"], offset + 1):
        total = record["num_battles"]
        notes = [
            name_text(record),
            record["submission_id"] == page["champion"] and "champion",
            record["provisional"] and "provisional",
            record["pinned"] and "pinned",
            record["ineligible_reason"] and f"ineligible: {record['ineligible_reason']}",
            record["celo_group"] and "no battles link it to the top",
            apart[record["submission_id"]],
        ]
        rows.add_row(
            record["submission_id"],
            str(place) if record["celo_group"] == 0 and not record["provisional"] else "",
            record["status"],
            rating_text(record["celo_rating"], record["celo_interval"]),
            str(total),
            safety_text(record),
            ", ".join(f"{n / total:.0%} {name}" for name, n in record["vote_sources"].items()),
            "; ".join(filter(None, notes)),
        )
    print_table(rows, console)
    if page["champion"] not in [record["submission_id"] for record in page["models"]]:
        console.print(f"Champion: {page['champion'] or 'none yet'}")


def leaderboard(
    status: StatusFilter = None,
    limit: Limit = 100,
    offset: Offset = 0,
    source: SourceOption = None,
    set_name: Annotated[
        str | None, typer.Option("--set", metavar="NAME", help="Order by the scores on this set.")
    ] = None,
    as_csv: CsvFlag = False,
    as_json: JsonFlag = False,
) -> None:
    """List submissions, the best first."""
    page = read_page("/leaderboard", status, limit, offset, source=source, set=set_name)
    if as_csv:
        print_csv(page, as_json)
    elif as_json:
        print_json(page)
    elif set_name:
        rows = table("Submission", "Status", "Score (95%)", "Rows", "Version", "Scorer")
        for record in page["models"]:
            found = record["scores"].get(set_name.partition("@")[0])
            cells = (
                [score_text(found), *(str(found[k]) for k in ("rows", "set_version", "judge"))]
                if found
                else []
            )
            rows.add_row(record["submission_id"], record["status"], *cells)
        print_table(rows)
    else:
        print_leaderboard(page, offset)


def pin(submission_id: Id, as_json: JsonFlag = False) -> None:
    """Keep the sweep from deactivating a model, and from tearing it down."""
    print_record(GatewayClient.connect().model("POST", submission_id, "/pin", "/admin"), as_json)


def unpin(submission_id: Id, as_json: JsonFlag = False) -> None:
    """Leave a model to the sweep again."""
    print_record(GatewayClient.connect().model("POST", submission_id, "/unpin", "/admin"), as_json)


def run_sweep(client: GatewayClient, dry_run: bool) -> Json:
    """The plan of a new sweep, with its run's id and state, once that run has ended."""
    answer = client.call("POST", "/admin/sweeps", json={"dry_run": dry_run})
    run_id, deadline = answer["run_id"], time.monotonic() + _SWEEP_SECONDS
    while answer["state"] not in ("success", "failed") and not (dry_run and answer["plan"]):
        if time.monotonic() > deadline:
            raise PaddockError(f"The sweep {run_id} is still {answer['state']}.", "Is it paused?")
        time.sleep(0.5)
        answer = client.call("GET", f"/admin/sweeps/{quote(run_id)}")
    if answer["plan"] is None:
        raise PaddockError(f"The sweep {run_id} made no plan.", "Its log in Airflow says why.")
    return {"run_id": run_id, "state": answer["state"], **answer["plan"]}


def plan_lines(plan: Json) -> list[str]:
    lines = []
    for model in plan["models"]:
        rating = rating_text(model["rating"], model["interval"]) or "unrated"
        verdict = "goes" if model["retire"] else "stays"
        lines.append(f"{model['submission_id']}, {rating}, {verdict}: {model['reason']}")
    for action in plan["actions"]:
        subject = action["submission_id"] or action["uri"] or action["service"]
        what = f"{action['kind'].replace('_', ' ')} {subject}"
        why = "" if action["kind"] == "deactivate" else f" ({action['reason']})"
        outcome = ": ".join(filter(None, [action["outcome"] or "planned", action["error"]]))
        lines.append(f"{what[0].upper()}{what[1:]}{why}: {outcome}")
    lines += [] if plan["actions"] else ["There is nothing to do."]
    for service in plan["services"]:
        fate = f"kept by {', '.join(service['kept_by'])}" if service["kept_by"] else "freed"
        lines.append(f"The service {service['name']}, {gpus_text(service['gpus'])}: {fate}")
    lines += [f"Not this ledger's, so left alone: {each}" for each in plan["strangers"]]
    return lines + list(plan["problems"])


def sweep(
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only show the plan.")] = False,
    as_json: JsonFlag = False,
) -> None:
    """Retire the losers and clean up now, and print the plan with its evidence."""
    client = GatewayClient.connect()
    err.print("Waiting for the sweep", style="dim")
    plan = run_sweep(client, dry_run)
    if as_json:
        print_json(plan)
    else:
        out.print("\n".join(plan_lines(plan)))
    if plan["state"] == "failed" or plan["problems"]:
        raise PaddockError("The sweep is incomplete.", "The next one tries again.")
