"""`paddock battles`."""

from collections import Counter
from pathlib import Path
from typing import Annotated

import typer

from paddock.cli import batches, sets
from paddock.cli.client import GatewayClient, Json
from paddock.cli.evaluations import JudgeOption, RubricOption, require_done, start
from paddock.cli.output import EncodingOption, JsonFlag, err, out, print_json
from paddock.errors import PaddockError
from paddock.files import read_bytes
from paddock.prompts.evaluation_set import read_rubric
from paddock.settings import load_settings

app = typer.Typer(help="Add, read, void and export votes.", no_args_is_help=True)


def note_joined(spellings: dict[str, str]) -> None:
    for spelling, name in spellings.items():
        err.print(f"`{spelling}` is counted as `{name}`: they differ only in case or width.")


@app.command("import")
def import_(
    file: Annotated[Path, typer.Argument(help="Battles, as CSV, JSON, Parquet or xlsx.")],
    all_rows: Annotated[
        bool, typer.Option("--all-rows", help="Also rows that look as if imported before.")
    ] = False,
    encoding: EncodingOption = None,
    as_json: JsonFlag = False,
) -> None:
    """Add a file's battles as one batch. Of a file that has grown, only the new rows are added."""
    query = {"name": str(file)[-300:], "all_rows": all_rows}
    query |= {"encoding": encoding} if encoding else {}
    options = {"content": read_bytes(file), "params": query}
    answer = GatewayClient.connect().call("POST", "/admin/battles/import", **options)
    note_joined(answer["joined_names"])
    if outside := answer["outside_models"]:
        err.print(f"These names match no submission, and are rated unseen: {', '.join(outside)}")
    if earlier := answer["earlier_batch"]:
        old, is_void = answer["battles"] - answer["imported"], answer["earlier_batch_is_void"]
        where = f"batch {earlier}{', which is void' if is_void else ''}"
        err.print(f"{old} battles were imported before, up to {where}. --all-rows adds them again.")
    if as_json:
        print_json(answer)
    elif answer["imported"]:
        out.print(f"Imported {answer['imported']} battles as batch {answer['batch']}.")
    else:
        out.print(f"These {answer['battles']} battles were imported before, so nothing was added.")


def _results(votes: list[Json]) -> Json:
    winners = Counter(vote["models"].get(vote["winner"]) for vote in votes)
    ties = winners.pop(None, 0)
    return {"battles": len(votes), "ties": ties, "wins": dict(winners.most_common())}


def run_battles(client: GatewayClient, request: Json) -> Json:
    """Have them held and judged, and sum up the votes."""
    found = start(client, "evaluation", request | {"kind": "battles"}, False, False)
    require_done(found)
    votes = list(batches.read_votes(client, f"/batches/{found['batch']}/votes"))
    categories = sorted({vote["category"] for vote in votes if vote["category"]})
    return {
        **_results(votes),
        **{name: found[name] for name in ("evaluation_id", "batch", "repeated", "errors")},
        "source": f"judge:{found['judge']}",
        "counted": found["is_public"],
        "failed": found["battles"] - found["repeated"] - len(votes),
        "categories": {c: _results([v for v in votes if v["category"] == c]) for c in categories},
        "votes": votes,
    }


@app.command()
def run(
    file: Annotated[Path, typer.Argument(help=sets.FILE_HELP)],
    judge: JudgeOption = None,
    judge_url: Annotated[
        str | None, typer.Option(help="An OpenAI-compatible server that has the judge.")
    ] = None,
    rubric: RubricOption = None,
    battles: Annotated[
        int | None, typer.Option(min=1, help="How many.", show_default="one for each conversation")
    ] = None,
    between: Annotated[
        tuple[str, str] | None,
        typer.Option(
            metavar="ID ID", help="Only these two, or aliases.", show_default="matchmaking"
        ),
    ] = None,
    private: Annotated[
        bool, typer.Option("--private", help="Leave the ratings alone, as a developer's run does.")
    ] = False,
    concurrency: Annotated[int, typer.Option(min=1, max=256, help="Battles at once.")] = 4,
    encoding: EncodingOption = None,
    as_json: JsonFlag = False,
) -> None:
    """Replay conversations as battles, and let a model vote on them."""
    client, key = GatewayClient.connect(), load_settings().judge_api_key
    request = {
        "judge": judge,
        "judge_url": judge_url,
        "judge_api_key": key.get_secret_value() if key and judge_url else None,
        "rubric": read_rubric(rubric, encoding) if rubric else None,
        "submission_ids": between,
        "private": private,
        "battles": battles,
        "concurrency": concurrency,
        "set": sets.upload(client, file, encoding)["name"],
    }
    report = run_battles(client, request)
    (print_json if as_json else _print_run)(report)
    if report["failed"]:
        hint = f"`paddock evaluations show {report['evaluation_id']}` says why."
        raise PaddockError(f"{report['failed']} battles gave no vote.", hint)


def _print_run(report: Json) -> None:
    out.print(f"{report['battles']} votes by {report['source']}, {report['ties']} of them ties")
    for name, wins in report["wins"].items():
        out.print(f"  {name} won {wins}")
    for category, results in report["categories"].items():
        wins = "".join(f"{name} won {count}, " for name, count in results["wins"].items())
        out.print(f"{category}: {wins}{results['ties']} ties")
    if report["repeated"]:
        out.print(f"{report['repeated']} battles had been voted on before, and count only once.")
    effect = "counts toward the ratings" if report["counted"] else "moves no rating"
    out.print(f"The batch {report['batch']} {effect}. `paddock battles show` has its reasons.")


for command in (
    batches.batches,
    batches.show,
    batches.void,
    batches.restore,
    batches.lost,
    batches.export,
    batches.erase,
):
    app.command()(command)
