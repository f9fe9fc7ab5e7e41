"""`paddock gate`."""

import itertools
import random
import sys
import time
from pathlib import Path
from typing import Annotated, Literal

import typer
from tenacity import Retrying, retry_if_exception_type, stop_after_attempt, wait_fixed

from paddock.cli.client import GatewayClient, GatewayDownError, Json
from paddock.cli.gate_views import as_markdown, as_text
from paddock.cli.output import EncodingOption, JsonFlag, err, print_json
from paddock.cli.submissions import Id
from paddock.prompts.evaluation_set import MAX_EXAMPLE_BYTES, Example, read_examples, read_rubric

ROUND = 4
_CHECK_SECONDS = 3600
_POLL_SECONDS = 1
_STATUSES = {"passed": 0, "failed": 1, "undecided": 3}

CONVERSATIONS_HELP = "Conversations, as JSON lines, JSON, YAML, CSV, Parquet or xlsx."
JudgeOption = Annotated[
    str | None,
    typer.Option(
        help="A name in PADDOCK_ENDPOINTS, or a reward model.",
        show_default="the first of PADDOCK_REWARD_MODELS",
    ),
]
RubricOption = Annotated[
    Path | None, typer.Option(metavar="FILE", help="A text that tells the judge what is better.")
]


def _fitting(examples: list[Example]) -> list[Json]:
    """As many as one request's body holds."""
    sizes = itertools.accumulate(example.size for example in examples)
    count = max(sum(size <= MAX_EXAMPLE_BYTES for size in sizes), 1)
    return [example.model_dump() for example in examples[:count]]


def run_gate(
    client: GatewayClient,
    submission_id: str,
    against: str,
    examples: list[Example],
    judge: str | None = None,
    rubric: str | None = None,
    concurrency: int = ROUND,
    check_seconds: float = _CHECK_SECONDS,
) -> Json:
    """The report, whose `result` is `passed`, `failed` or `undecided`."""
    # In a file that is sorted by category, the first category would decide alone.
    examples = random.Random(0).sample(examples, len(examples))
    wanted = {"submission_id": submission_id, "against": against, "judge": judge, "rubric": rubric}
    report = client.call("POST", "/gates", json=wanted | {"conversations": len(examples)})
    # A round names its offset, so one that is sent twice counts once.
    patiently = Retrying(
        retry=retry_if_exception_type(GatewayDownError),
        stop=stop_after_attempt(30),
        wait=wait_fixed(2),
        reraise=True,
    )
    deadline, said = time.monotonic() + check_seconds, None
    while report["result"] not in _STATUSES:
        if report["reason"] != said:
            err.print(said := report["reason"], style="dim")
        if report["result"] == "waiting":
            if time.monotonic() > deadline:
                reason = f"{report['reason']} That took over {check_seconds:g} s."
                report |= {"result": "undecided", "reason": reason}
                break
            time.sleep(_POLL_SECONDS)
        offset = report["asked"]
        body = {"offset": offset, "examples": _fitting(examples[offset : offset + concurrency])}
        report = patiently(client.call, "POST", f"/gates/{report['gate_id']}/rounds", json=body)
    return report | {"url": f"{client.url}/gate/{report['gate_id']}"}


def gate(
    submission_id: Id,
    conversations: Annotated[Path, typer.Option(metavar="FILE", help=CONVERSATIONS_HELP)],
    against: Annotated[str, typer.Option(help="An id, an alias or `champion`.")] = "production",
    rubric: RubricOption = None,
    judge: JudgeOption = None,
    concurrency: Annotated[int, typer.Option(min=1, max=64, help="Battles at once.")] = ROUND,
    timeout: Annotated[
        float, typer.Option(min=0, help="Seconds to wait for its checks.")
    ] = _CHECK_SECONDS,
    form: Annotated[
        Literal["text", "json", "markdown"], typer.Option("--format", help="Of the report.")
    ] = "text",
    markdown: Annotated[bool, typer.Option("--markdown", help="As --format markdown.")] = False,
    encoding: EncodingOption = None,
    as_json: JsonFlag = False,
) -> None:
    """Exit 0 if a model passed its checks and beats another, 1 if not, and 3 if undecided."""
    examples = read_examples(conversations, encoding)
    text = read_rubric(rubric, encoding) if rubric else None
    client = GatewayClient.connect()
    report = run_gate(client, submission_id, against, examples, judge, text, concurrency, timeout)
    if as_json or form == "json":
        print_json(report)
    else:
        sys.stdout.write((as_markdown if markdown or form == "markdown" else as_text)(report))
    raise typer.Exit(_STATUSES[report["result"]])
