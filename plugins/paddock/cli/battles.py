"""`paddock battles`."""

import itertools
import secrets
from collections import Counter, deque
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Annotated

import typer

from paddock.cli import batches
from paddock.cli.client import GatewayClient, Json
from paddock.cli.gate import CONVERSATIONS_HELP, RubricOption
from paddock.cli.gate_views import one_line
from paddock.cli.output import EncodingOption, JsonFlag, err, out, print_json
from paddock.errors import InputError, PaddockError
from paddock.files import read_bytes
from paddock.prompts.evaluation_set import Example, read_examples, read_rubric
from paddock.settings import load_settings

app = typer.Typer(help="Add, read, void and export votes.", no_args_is_help=True)
_MAX_FAILURES_IN_A_ROW = 5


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
    return {
        "battles": len(votes),
        "ties": winners.pop(None, 0),
        "wins": dict(winners.most_common()),
    }


def run_judged(
    client: GatewayClient, examples: list[Example], count: int, workers: int, judge: Json
) -> Json:
    """Stops early if battles keep failing. The votes cast until then stay."""
    waiting = itertools.islice(itertools.cycle(examples), count)
    run = secrets.token_hex(8)
    outcomes: list[Json | PaddockError] = []

    def is_hopeless() -> bool:
        failures = list(itertools.takewhile(lambda o: isinstance(o, Exception), reversed(outcomes)))
        is_refused = any(isinstance(failure, InputError) for failure in failures)
        return is_refused or len(failures) >= _MAX_FAILURES_IN_A_ROW

    def work(_: int) -> None:
        for example in waiting:
            if is_hopeless():
                return
            body = {**example.model_dump(), **judge, "run": run}
            try:
                outcomes.append(client.call("POST", "/battles/judge", json=body))
            except PaddockError as error:
                outcomes.append(error)
            if len(outcomes) % 10 == 0:
                err.print(f"{len(outcomes)} of {count} battles", style="dim")

    with ThreadPoolExecutor(workers) as pool:
        try:
            list(pool.map(work, range(workers)))
        finally:
            # After Ctrl-C, the workers find no more to take.
            deque(waiting, maxlen=0)
    votes = [outcome for outcome in outcomes if isinstance(outcome, dict)]
    errors = [outcome for outcome in outcomes if isinstance(outcome, PaddockError)]
    if not votes:
        raise errors[-1]
    categories = sorted({vote["category"] for vote in votes} - {""})
    return {
        **_results(votes),
        **{name: votes[0][name] for name in ("source", "batch", "counted")},
        "failed": count - len(votes),
        "categories": {c: _results([v for v in votes if v["category"] == c]) for c in categories},
        "votes": votes,
        "errors": list(dict.fromkeys(error.message for error in errors)),
    }


@app.command()
def run(
    file: Annotated[Path, typer.Argument(help=CONVERSATIONS_HELP)],
    judge: Annotated[
        str | None,
        typer.Option(
            help="A name in PADDOCK_ENDPOINTS, a reward model, or the model at --judge-url.",
            show_default="the first of PADDOCK_REWARD_MODELS",
        ),
    ] = None,
    judge_url: Annotated[
        str | None, typer.Option(help="An OpenAI-compatible server, as the gateway reaches it.")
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
    examples, key = read_examples(file, encoding), load_settings().judge_api_key
    options = {
        "judge": judge,
        "judge_url": judge_url,
        "judge_api_key": key.get_secret_value() if key and judge_url else None,
        "rubric": read_rubric(rubric, encoding) if rubric else None,
        "between": between,
        "private": private,
        "label": one_line(file.name)[:200],
    }
    count = battles or len(examples)
    report = run_judged(GatewayClient.connect(), examples, count, concurrency, options)
    (print_json if as_json else _print_run)(report)
    if report["failed"]:
        raise PaddockError(f"{report['failed']} battles were not held: {report['errors'][-1]}")


def _print_run(report: Json) -> None:
    out.print(f"{report['battles']} votes by {report['source']}, {report['ties']} of them ties")
    for name, wins in report["wins"].items():
        out.print(f"  {name} won {wins}")
    for category, results in report["categories"].items():
        wins = "".join(f"{name} won {count}, " for name, count in results["wins"].items())
        out.print(f"{category}: {wins}{results['ties']} ties")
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
