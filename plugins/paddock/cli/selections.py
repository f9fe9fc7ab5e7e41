"""`paddock select` and `selections`."""

from pathlib import Path
from typing import Annotated, Literal

import typer
from rich.console import Console

from paddock.cli.client import GatewayClient, Json, segment
from paddock.cli.evaluations import (
    JudgeOption,
    NoWait,
    RubricOption,
    SetOption,
    require_done,
    score_text,
    start,
)
from paddock.cli.folders import name_source, submittable, with_folders_named
from paddock.cli.output import EncodingOption, JsonFlag, one_line, out, print_json, report
from paddock.cli.views import print_table, table
from paddock.prompts.evaluation_set import read_rubric
from paddock.submission.documents import read_document
from paddock.submission.names import FILE
from paddock.submission.request import parse_request

app = typer.Typer(help="List, read and cancel selections.", no_args_is_help=True)


def _readable(client: GatewayClient, typed: str) -> str:
    """Upload a folder with its checkpoints, unless the installation reads it in place."""
    from paddock.weights.source.checkpoints import checkpoints_in
    from paddock.weights.source.repo import FolderRepo

    if not (source := name_source(typed)).startswith(FILE):
        return source
    return submittable(client, source, checkpoints_in(FolderRepo(Path(source.removeprefix(FILE)))))


def print_selection(found: Json, console: Console = out) -> None:
    rows = table("Submission", "Source", "Score (95%)", "Rows", "Note")
    for each in found["ranking"]:
        role = (
            "winner"
            if each["submission_id"] == found["winner"]
            else "baseline" * each["is_baseline"]
        )
        cells = each["submission_id"], each["source"], score_text(each), str(each["rows"])
        rows.add_row(*cells, one_line(each["error"] or role))
    print_table(rows, console)
    console.print(f"{found['reason']} GPU hours: {found['gpu_hours']:.2f}.")
    if found["status"] == "done":
        console.print(f"To ship it: paddock promote {found['winner']}")


def select(
    sources: Annotated[
        list[str],
        typer.Argument(
            metavar="SOURCE...", help="Repos, ids, or repos and folders of checkpoint-*."
        ),
    ],
    set_name: SetOption,
    judge: JudgeOption = None,
    rubric: RubricOption = None,
    against: Annotated[
        str | None, typer.Option(help="Confirm the winner against this model.")
    ] = None,
    baseline: Annotated[
        str | None, typer.Option(help="A source that runs beside them, such as the untuned base.")
    ] = None,
    vary: Annotated[
        list[str] | None, typer.Option(metavar="FIELD=A,B", help="One candidate for each value.")
    ] = None,
    file: Annotated[Path | None, typer.Option(help="Request fields for every candidate.")] = None,
    max_gpus: Annotated[int | None, typer.Option(min=1, help="For all candidates at once.")] = None,
    prefer: Annotated[
        Literal["best", "cheapest"], typer.Option(help="`cheapest` is the least that is no worse.")
    ] = "best",
    margin: Annotated[float, typer.Option(help="How much worse is still no worse.")] = 0.05,
    no_wait: NoWait = False,
    encoding: EncodingOption = None,
    as_json: JsonFlag = False,
) -> None:
    """Pick the checkpoint that should ship, and leave it deployed."""
    fields = with_folders_named(read_document(file, encoding)) if file else {}
    # Checked here too, so that a token in the file never leaves this machine.
    parse_request(fields | {"model_repo": "any/model"})
    client = GatewayClient.connect()
    request: Json = {"set": set_name, "judge": judge, "against": against, "vary": vary}
    request |= {"request": fields, "max_gpus": max_gpus, "prefer": prefer, "margin": margin}
    request["rubric"] = read_rubric(rubric, encoding) if rubric else None
    request["sources"] = [_readable(client, each) for each in sources]
    request["baseline"] = baseline and submittable(client, baseline)
    found = start(client, "selection", request, no_wait, as_json)
    if as_json:
        print_json(found)
    require_done(found)
    if not as_json:
        print_selection(found)


@app.command("list")
def list_(as_json: JsonFlag = False) -> None:
    """List selections, the newest first."""
    page = GatewayClient.connect().call("GET", "/selections")
    if as_json:
        print_json(page)
        return
    rows = table("Selection", "Began", "Status", "Set", "Winner", "Verdict")
    for each in page["selections"]:
        rows.add_row(
            *(each[k] or "" for k in ("selection_id", "time", "status", "set", "winner", "verdict"))
        )
    print_table(rows)


@app.command()
def show(selection_id: str, as_json: JsonFlag = False) -> None:
    """Print a selection's ranking so far, and its verdict."""
    found = GatewayClient.connect().call("GET", f"/selections/{segment(selection_id)}")
    (print_json if as_json else print_selection)(found)


@app.command()
def cancel(selection_id: str, as_json: JsonFlag = False) -> None:
    """Stop a selection, and tear down every submission that it made."""
    found = GatewayClient.connect().call("POST", f"/selections/{segment(selection_id)}/cancel")
    report(found, as_json, f"{selection_id} is {found['status']}.")
