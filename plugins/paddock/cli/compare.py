"""`paddock compare`."""

import json
from typing import Annotated

import typer

from paddock.cli.client import GatewayClient, Json
from paddock.cli.output import JsonFlag, one_line, out, print_json
from paddock.cli.views import latency_text, print_table, rating_text, safety_text, table
from paddock.errors import PaddockError

_Name = Annotated[str, typer.Argument(help="An id, an alias or `champion`.")]


def _reply(client: GatewayClient, record: Json, message: str) -> str:
    conversation = {"chat_history": [{"sender": "user", "message": message}]}
    try:
        answer = client.model("POST", record["submission_id"], "/predict", json=conversation)
    except PaddockError as error:
        return f"(no reply: {error.message})"
    return str(answer["predictions"][0])


def _print(found: Json) -> None:
    sides = found["a"], found["b"]
    rows = table("", *(f"{side.upper()}: {found[side]['submission_id']}" for side in "ab"))
    for name, values in found["differences"].items():
        rows.add_row(name, *(json.dumps(value, ensure_ascii=False) for value in values))
    rows.add_row("Status", *(each["status"] for each in sides))
    rows.add_row(
        "Rating (95%)", *(rating_text(e["celo_rating"], e["celo_interval"]) for e in sides)
    )
    rows.add_row("Median latency", *map(latency_text, sides))
    rows.add_row("Safety", *map(safety_text, sides))
    rows.add_row("GPU hours", *(f"{each['gpu_hours']:.2f}" for each in sides))
    for name, score in [("all", found["votes"]), *found["categories"].items()]:
        rows.add_row(
            f"Wins, {one_line(name)} ({score['ties']} ties)",
            str(score["wins"]),
            str(score["losses"]),
        )
    for message, replies in found["replies"].items():
        rows.add_row(one_line(message)[:30], *map(one_line, replies))
    print_table(rows)
    if (chance := found["chance_a_is_better"]) is None:
        out.print("No battles link the two, so nothing says which is better.")
    else:
        out.print(f"The chance that A is better is {min(max(chance, 0.001), 0.999):.1%}.")


def compare(
    a: _Name,
    b: _Name,
    message: Annotated[list[str] | None, typer.Option(help="Show their replies to this.")] = None,
    as_json: JsonFlag = False,
) -> None:
    """Show how two models differ, their votes against each other, and which is likely better."""
    client = GatewayClient.connect()
    found = client.call("GET", "/compare", params={"a": a, "b": b})
    found["replies"] = {
        text: [_reply(client, found[s], text) for s in "ab"] for text in message or []
    }
    (print_json if as_json else _print)(found)
