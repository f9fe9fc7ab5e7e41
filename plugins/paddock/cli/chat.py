"""`paddock chat`."""

import contextlib
import sys
from collections.abc import Iterator
from typing import Annotated

import typer

from paddock.cli.client import GatewayClient, Json
from paddock.cli.output import JsonFlag, err, out, print_json
from paddock.cli.services import say_if_waking
from paddock.cli.submissions import Id
from paddock.errors import PaddockError


def _typed_lines() -> Iterator[str]:
    if sys.stdin.isatty():
        err.print("Ctrl-D ends the chat.", style="dim")
    while True:
        try:
            line = err.input("You: ") if sys.stdin.isatty() else input()
        except EOFError:
            return
        if line.strip():
            yield line


def chat(
    submission_id: Id,
    message: Annotated[str | None, typer.Argument(help="Without one, the chat goes on.")] = None,
    memory: Annotated[str, typer.Option(help="The bot's persona.")] = "",
    as_json: JsonFlag = False,
) -> None:
    """Talk to a deployed model."""
    client = GatewayClient.connect()
    history: list[Json] = []
    answer: Json = {"predictions": [], "model_input": None}
    for text in _typed_lines() if message is None else [message]:
        history.append({"sender": "user", "message": text})
        conversation = {"memory": memory, "chat_history": history}
        # An alias has no record, and an app's token may read none.
        with contextlib.suppress(PaddockError):
            say_if_waking(client.model("GET", submission_id))
        answer = client.model("POST", submission_id, "/predict", json=conversation)
        reply = answer["predictions"][0].strip()
        history.append({"sender": "bot", "message": reply})
        (err if as_json else out).print(reply)
    if as_json:
        print_json(answer)
