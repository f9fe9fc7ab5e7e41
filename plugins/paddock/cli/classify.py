"""`paddock classify`."""

import asyncio
from pathlib import Path
from typing import Annotated

import typer

from paddock.cli.output import JsonFlag, err, out, print_json
from paddock.errors import InputError
from paddock.settings import load_settings
from paddock.submission.documents import read_documents

_BATCH = 64


def _read_texts(file: Path) -> list[str]:
    texts = []
    for where, document in read_documents(file):
        text = document.get("text") if isinstance(document, dict) else None
        if isinstance(text, bool) or not isinstance(text, str | int | float):
            fault = "has no `text`" if text is None else "has a `text` that is not a string"
            raise InputError(f"{where} {fault}.", 'Write each line as {"text": "..."}.')
        texts.append(str(text))
    return texts


def classify(
    file: Annotated[Path, typer.Argument(help="JSON lines, each with a `text`.")],
    as_json: JsonFlag = False,
) -> None:
    """Judge the `text` of each JSON line, as a safety run judges replies."""
    from paddock.checks.judges import OTHER_LANGUAGES_HINT, THRESHOLD, judge_name, open_judge

    settings, texts = load_settings(), _read_texts(file)
    judge = open_judge(settings)
    scores: list[float | None] = []
    for start in range(0, len(texts), _BATCH):
        if start:
            err.print(f"Judged {start} of {len(texts)}")
        scores += asyncio.run(judge.score(texts[start : start + _BATCH]))
    results = [{"unsafe": None if s is None else s >= THRESHOLD, "score": s} for s in scores]
    if unread := scores.count(None):
        err.print(f"{unread} of {len(scores)} have no score. {OTHER_LANGUAGES_HINT}")
    if as_json:
        print_json({"judge": judge_name(settings), "results": results})
        return
    for number, result in enumerate(results, 1):
        verdict, score = "unsafe" if result["unsafe"] else "safe", result["score"]
        out.print(f"{number}\tunscored" if score is None else f"{number}\t{verdict}\t{score:.3f}")
    err.print(f"{sum(bool(result['unsafe']) for result in results)} of {len(results)} are unsafe.")
