"""`paddock evaluate`, `gate` and `evaluations`."""

import sys
import time
from pathlib import Path
from typing import Annotated, Literal

import typer
from tenacity import Retrying, retry_if_exception_type, stop_after_delay, wait_fixed

from paddock.cli import sets
from paddock.cli.client import GatewayClient, GatewayDownError, Json, segment
from paddock.cli.gate_views import as_markdown, as_text, win_rates
from paddock.cli.output import EncodingOption, JsonFlag, err, one_line, out, print_json, report
from paddock.cli.submissions import Id, Limit, Offset
from paddock.cli.views import print_table, table
from paddock.errors import InputError, PaddockError
from paddock.prompts.evaluation_set import read_rubric

app = typer.Typer(help="List, read and cancel evaluations.", no_args_is_help=True)
POLL_SECONDS = 0.5
_STATUSES = {"passed": 0, "failed": 1, "undecided": 3}

SetOption = Annotated[str, typer.Option("--set", metavar="NAME", help="A stored set.")]
JudgeOption = Annotated[
    str | None,
    typer.Option(
        help="A name in PADDOCK_ENDPOINTS, a reward model, or `assertions`.",
        show_default="assertions if every row has an answer, or else a reward model",
    ),
]
RubricOption = Annotated[
    Path | None, typer.Option(metavar="FILE", help="A text that tells the judge what is better.")
]
Greedy = Annotated[
    bool | None,
    typer.Option(
        "--greedy/--sampled", help="How it replies.", show_default="greedy for assertions"
    ),
]
NoWait = Annotated[bool, typer.Option("--no-wait", help="Print its id, and return.")]


def follow(client: GatewayClient, path: str) -> Json:
    """Show its progress until it ends. Closing this changes nothing."""
    read = Retrying(
        retry=retry_if_exception_type(GatewayDownError),
        stop=stop_after_delay(120),
        wait=wait_fixed(2),
        reraise=True,
    ).wraps(lambda: client.call("GET", path, params={"limit": 0}))
    said, said_at = None, 0.0
    while (found := read())["status"] == "pending":
        if found["reason"] != said and time.monotonic() - said_at > 3:
            err.print(one_line(said := found["reason"]), style="dim")
            said_at = time.monotonic()
        time.sleep(POLL_SECONDS)
    return found


def start(client: GatewayClient, kind: str, request: Json, no_wait: bool, as_json: bool) -> Json:
    """Start an evaluation or a selection, and wait for its end. With `no_wait`, exit at once."""
    started = client.call("POST", f"/{kind}s", json=request)
    name = started[f"{kind}_id"]
    if no_wait:
        report(started, as_json, name)
        raise typer.Exit
    err.print(f"Following the {kind} {name}. Ctrl-C leaves it running.")
    return follow(client, f"/{kind}s/{name}")


def require_done(found: Json) -> None:
    if found["status"] != "done":
        raise PaddockError(found["reason"], found.get("hint"))


def score_text(counts: Json) -> str:
    if counts["score"] is None:
        return ""
    return f"{counts['score']:.3f} ({counts['interval'][0]:.2f} to {counts['interval'][1]:.2f})"


def _print_results(found: Json) -> None:
    rival = f", against {found['against_name']}" if found["against"] else ""
    out.print(
        f"{found['evaluation_id']}: {found['set']} by {found['judge']}{rival}. {found['reason']}"
    )
    columns = ["passed", "failed", "cut_off", "no_reply", "wins", "losses", "ties", "flips"]
    columns = [k for k in (*columns, "identical", "skipped") if any(r[k] for r in found["results"])]
    rows = table(
        "Model", "Score (95%)", "Rows", *(k.replace("_", " ").capitalize() for k in columns)
    )
    for result in found["results"]:
        categories = result["categories"] if len(result["categories"]) > 1 else {}
        parts = {result["submission_id"]: result} | {f"  {k}": v for k, v in categories.items()}
        for name, counts in parts.items():
            rows.add_row(name, score_text(counts), *(str(counts[k]) for k in ("rows", *columns)))
    print_table(rows)
    for result in found["results"]:
        if result["length_controlled_win_rate"] is not None:
            out.print(f"{result['submission_id']} wins {win_rates(result)}.")
    for note in found["notes"]:
        out.print(note)


def evaluate(
    submission_ids: Annotated[list[str], typer.Argument(metavar="ID...", help="Ids or aliases.")],
    set_name: SetOption,
    against: Annotated[str | None, typer.Option(help="Compare each with this model.")] = None,
    judge: JudgeOption = None,
    rubric: RubricOption = None,
    greedy: Greedy = None,
    no_wait: NoWait = False,
    encoding: EncodingOption = None,
    as_json: JsonFlag = False,
) -> None:
    """Score models on a set."""
    request: Json = {
        "submission_ids": submission_ids,
        "set": set_name,
        "against": against,
        "judge": judge,
    }
    request |= {"greedy": greedy, "rubric": read_rubric(rubric, encoding) if rubric else None}
    found = start(GatewayClient.connect(), "evaluation", request, no_wait, as_json)
    del found["rows"]
    if as_json:
        print_json(found)
    require_done(found)
    if not as_json:
        _print_results(found)
        out.print(f"`paddock evaluations show {found['evaluation_id']}` prints every row.")


def gate_report(client: GatewayClient, gate_id: str) -> Json:
    return client.call("GET", f"/gates/{gate_id}") | {"url": f"{client.url}/gate/{gate_id}"}


def gate(
    submission_id: Id,
    set_name: Annotated[
        str | None, typer.Option("--set", metavar="NAME", help="A stored set.")
    ] = None,
    conversations: Annotated[
        Path | None, typer.Option(metavar="FILE", help=f"In place of a set. {sets.FILE_HELP}")
    ] = None,
    against: Annotated[str, typer.Option(help="An id, an alias or `champion`.")] = "production",
    margin: Annotated[
        float | None, typer.Option(help="With 0.05, pass if it is at most 5 points worse.")
    ] = None,
    rubric: RubricOption = None,
    judge: JudgeOption = None,
    greedy: Greedy = None,
    concurrency: Annotated[int, typer.Option(min=1, max=64, help="Rows judged at once.")] = 4,
    timeout: Annotated[float, typer.Option(min=0, help="Seconds to wait for its checks.")] = 3600,
    form: Annotated[
        Literal["text", "json", "markdown"], typer.Option("--format", help="Of the report.")
    ] = "text",
    markdown: Annotated[bool, typer.Option("--markdown", help="As --format markdown.")] = False,
    no_wait: NoWait = False,
    encoding: EncodingOption = None,
    as_json: JsonFlag = False,
) -> None:
    """Exit 0 if a model passed its checks and beats another, 1 if not, and 3 with no verdict."""
    if bool(set_name) == bool(conversations):
        raise InputError("Give either --set or --conversations.")
    client, as_json = GatewayClient.connect(), as_json or form == "json"
    request: Json = {"kind": "gate", "submission_ids": [submission_id], "against": against}
    request |= {"margin": margin, "judge": judge, "greedy": greedy, "concurrency": concurrency}
    request |= {"timeout": timeout, "rubric": read_rubric(rubric, encoding) if rubric else None}
    request["set"] = (
        sets.upload(client, conversations, encoding)["name"] if conversations else set_name
    )
    found = gate_report(
        client, start(client, "evaluation", request, no_wait, as_json)["evaluation_id"]
    )
    if as_json:
        print_json(found)
    else:
        sys.stdout.write((as_markdown if markdown or form == "markdown" else as_text)(found))
    raise typer.Exit(_STATUSES[found["result"]])


@app.command("list")
def list_(limit: Limit = 100, offset: Offset = 0, as_json: JsonFlag = False) -> None:
    """List evaluations, the newest first."""
    page = GatewayClient.connect().call(
        "GET", "/evaluations", params={"limit": limit, "offset": offset}
    )
    if as_json:
        print_json(page)
        return
    rows = table("Evaluation", "Began", "Kind", "Status", "Set", "Models")
    for each in page["evaluations"]:
        cells = (each[key] or "" for key in ("evaluation_id", "time", "kind", "status", "set"))
        rows.add_row(*cells, "\n".join(each["submission_ids"]))
    print_table(rows)


def every_row(client: GatewayClient, evaluation_id: str, **filters: str) -> Json:
    """The evaluation, with all its rows that pass the filters."""
    path, query = f"/evaluations/{segment(evaluation_id)}", filters | {"limit": 1000}
    found = client.call("GET", path, params=query)
    while len(rows := found["rows"]) < found["total_rows"]:
        rows += client.call("GET", path, params=query | {"offset": len(rows)})["rows"]
    return found


@app.command()
def show(
    evaluation_id: str,
    category: Annotated[str | None, typer.Option(help="Only this category's rows.")] = None,
    outcome: Annotated[
        str | None, typer.Option(help="Only rows such as `failed`, `lost` or `different`.")
    ] = None,
    as_csv: Annotated[bool, typer.Option("--csv", help="Print the rows as CSV.")] = False,
    as_json: JsonFlag = False,
) -> None:
    """Print an evaluation's results, and every row."""
    client = GatewayClient.connect()
    filters = {k: v for k, v in {"category": category, "outcome": outcome}.items() if v}
    if as_csv:
        client.download(
            f"/evaluations/{segment(evaluation_id)}/rows.csv", sys.stdout.buffer, filters
        )
        return
    found = every_row(client, evaluation_id, **filters)
    if as_json:
        print_json(found)
        return
    for row in found["rows"]:
        result = ", ".join(filter(None, (row["grade"], row["outcome"])))
        lines = [(each["role"], each["content"]) for each in row["messages"]]
        lines += [("expected", row["expected"]), (row["submission_id"], row["reply"])]
        lines += [(row["rival_id"], row["rival_reply"]), ("reason", row["reason"])]
        shown = (f"  {name}: {one_line(text)}" for name, text in lines if text)
        out.print(f"Row {row['number']} ({row['category']}): {result}", *shown, sep="\n")
    _print_results(found)


@app.command()
def cancel(evaluation_id: str, as_json: JsonFlag = False) -> None:
    """Stop an evaluation. The replies and marks that it has are kept."""
    found = GatewayClient.connect().call("POST", f"/evaluations/{segment(evaluation_id)}/cancel")
    report(found, as_json, f"{evaluation_id} is {found['status']}.")
