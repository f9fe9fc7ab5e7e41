"""What commands print: results on stdout, and all else on stderr."""

import json
import logging
import re
import sys
from typing import Annotated

import typer
from rich.console import Console

# Markup, emoji and highlighting are off, so that users' text is printed as it is.
out = Console(markup=False, emoji=False, highlight=False, soft_wrap=True)
err = Console(markup=False, emoji=False, highlight=False, soft_wrap=True, stderr=True)

JsonFlag = Annotated[bool, typer.Option("--json", help="Print one JSON document on stdout.")]
EncodingOption = Annotated[
    str | None,
    typer.Option(metavar="NAME", help="The file's encoding, such as cp1251, if it is not Unicode."),
]


def print_json(document: object) -> None:
    sys.stdout.write(json.dumps(document, indent=2) + "\n")


class _ConsoleHandler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        err.print(record.getMessage(), style="yellow" if record.levelno > logging.INFO else None)


def show_logs() -> None:
    logger = logging.getLogger("paddock")
    logger.setLevel(logging.INFO)
    logger.handlers = [_ConsoleHandler()]
    logger.propagate = False


def report(data: object, as_json: bool, text: str) -> None:
    """Print a command's result: `data` under --json, and else `text`."""
    if as_json:
        print_json(data)
    else:
        out.print(text)


def one_line(text: str) -> str:
    """Without the codes that would steer a terminal, or the line starts that steer a CI log."""
    return re.sub(r"[\s\x00-\x1f\x7f-\x9f]+", " ", text).strip()
