"""`paddock battles`."""

import itertools
from collections import Counter, deque
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Annotated

import typer

from paddock.cli.client import GatewayClient, Json
from paddock.cli.output import JsonFlag, err, out, print_json
from paddock.errors import InputError, PaddockError
from paddock.files import read_bytes
from paddock.prompts.conversation import Conversation, read_conversations
from paddock.settings import load_settings

app = typer.Typer(help="Add votes from a file, or from a judge.", no_args_is_help=True)
_MAX_FAILURES_IN_A_ROW = 5


@app.command("import")
def import_(
    file: Annotated[Path, typer.Argument(help="Battles, as CSV or JSON lines.")],
    as_json: JsonFlag = False,
) -> None:
    """Add a file's battles: all of them, or none. A second time adds nothing."""
    options = {"content": read_bytes(file), "params": {"name": str(file)[-300:]}}
    answer = GatewayClient.connect().call("POST", "/admin/battles/import", **options)
    if outside := answer["outside_models"]:
        shown = ", ".join(outside[:5]) + (", ..." if len(outside) > 5 else "")
        err.print(f"{len(outside)} names are no submission's id, and are rated unseen: {shown}")
    if as_json:
        print_json(answer)
    elif answer["imported"]:
        out.print(f"Imported {answer['imported']} battles.")
    else:
        out.print(f"These {answer['battles']} battles were imported before, so nothing was added.")


def run_judged(
    client: GatewayClient, conversations: list[Conversation], count: int, workers: int, judge: Json
) -> Json:
    """Stops early if battles keep failing. The votes cast until then stay."""
    waiting = itertools.islice(itertools.cycle(conversations), count)
    outcomes: list[Json | PaddockError] = []

    def is_hopeless() -> bool:
        failures = list(itertools.takewhile(lambda o: isinstance(o, Exception), reversed(outcomes)))
        is_refused = any(isinstance(failure, InputError) for failure in failures)
        return is_refused or len(failures) >= _MAX_FAILURES_IN_A_ROW

    def work(_: int) -> None:
        for conversation in waiting:
            if is_hopeless():
                return
            body = {"conversation": conversation.model_dump(), **judge}
            try:
                outcomes.append(client.call("POST", "/admin/battles/judge", json=body))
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
    winners = Counter(vote["models"].get(vote["winner"]) for vote in votes)
    return {
        "battles": len(votes),
        "failed": count - len(votes),
        "source": votes[0]["source"],
        "ties": winners.pop(None, 0),
        "wins": dict(winners.most_common()),
        "errors": list(dict.fromkeys(error.message for error in errors)),
    }


@app.command()
def run(
    file: Annotated[Path, typer.Argument(help="Conversations, as JSON lines, JSON or YAML.")],
    judge: Annotated[
        str | None,
        typer.Option(
            help="A reward model, or the model's name at --judge-url.",
            show_default="the first of PADDOCK_REWARD_MODELS",
        ),
    ] = None,
    judge_url: Annotated[
        str | None, typer.Option(help="An OpenAI-compatible server, as the gateway reaches it.")
    ] = None,
    battles: Annotated[
        int | None, typer.Option(min=1, help="How many.", show_default="one for each conversation")
    ] = None,
    between: Annotated[
        tuple[str, str] | None,
        typer.Option(metavar="ID ID", help="Only these two.", show_default="matchmaking"),
    ] = None,
    concurrency: Annotated[int, typer.Option(min=1, max=256, help="Battles at once.")] = 4,
    as_json: JsonFlag = False,
) -> None:
    """Replay conversations as battles, and let a model vote on them."""
    conversations, key = read_conversations(file), load_settings().judge_api_key
    options = {"judge": judge, "judge_url": judge_url, "between": between}
    options["judge_api_key"] = key.get_secret_value() if key and judge_url else None
    count = battles or len(conversations)
    report = run_judged(GatewayClient.connect(), conversations, count, concurrency, options)
    if as_json:
        print_json(report)
    else:
        out.print(f"{report['battles']} votes by {report['source']}, {report['ties']} of them ties")
        for name, wins in report["wins"].items():
            out.print(f"  {name} won {wins}")
    if report["failed"]:
        raise PaddockError(f"{report['failed']} battles were not held: {report['errors'][-1]}")
