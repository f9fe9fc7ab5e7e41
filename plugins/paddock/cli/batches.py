"""The commands of `paddock battles` that work on stored votes."""

import json
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated

import typer

from paddock.cli.client import GatewayClient, Json, segment
from paddock.cli.output import JsonFlag, err, one_line, out, print_json, report
from paddock.cli.submissions import Id, Limit, Offset
from paddock.cli.views import print_table, table
from paddock.errors import InputError
from paddock.prompts.conversation import Conversation

BatchName = Annotated[str, typer.Argument(metavar="BATCH", help="As `battles batches` lists it.")]
SourceOption = Annotated[
    str | None, typer.Option(help="Only the votes of `live`, `import`, `judge` or `judge:NAME`.")
]
_PAGE = 500


def read_votes(client: GatewayClient, path: str, **query: str) -> Iterator[Json]:
    after = 0
    while votes := client.call("GET", path, params=query | {"after": after, "limit": _PAGE})[
        "votes"
    ]:
        yield from votes
        after = votes[-1]["id"]


def batches(limit: Limit = 100, offset: Offset = 0, as_json: JsonFlag = False) -> None:
    """List the batches of votes, the newest first."""
    query = {"limit": limit, "offset": offset}
    page = GatewayClient.connect().call("GET", "/admin/batches", params=query)
    if as_json:
        print_json(page)
        return
    rows = table("Batch", "Began", "Source", "Voter", "Votes", "State", "Label")
    for each in page["batches"]:
        state = "counts" if each["public"] else "private"
        rows.add_row(
            *(each["batch"], each["time"][:16].replace("T", " "), each["source"], each["voter"]),
            str(each["votes"]),
            f"voided by {each['changed_by']}" if each["voided"] else state,
            one_line(each["label"] or ""),
        )
    print_table(rows)
    if len(page["batches"]) < page["total"]:
        out.print(f"{len(page['batches'])} of {page['total']}; --offset shows the others.")


def _change(batch: str, action: str, done: str, as_json: bool) -> None:
    answer = GatewayClient.connect().call("POST", f"/admin/batches/{segment(batch)}/{action}")
    if as_json:
        print_json(answer)
    else:
        out.print(f"{done} {answer['batch']}, with its {answer['votes']} votes.")
    for name in answer["retired_since"]:
        err.print(f"{name} was deactivated after this batch began. `paddock show {name}` says why.")


def void(batch: BatchName, as_json: JsonFlag = False) -> None:
    """Take a batch's votes out of the ratings. They stay stored."""
    _change(batch, "void", "Voided", as_json)


def restore(batch: BatchName, as_json: JsonFlag = False) -> None:
    """Let a void batch count again."""
    _change(batch, "restore", "Restored", as_json)


def _print_votes(votes: list[Json], as_json: bool) -> None:
    if as_json:
        print_json({"votes": votes})
        return
    for vote in votes:
        models, replies = vote["models"], vote["replies"] or {}
        result = "a tie" if vote["winner"] == "tie" else f"{vote['winner'].upper()} won"
        out.print(f"A {models['a']}, B {models['b']}: {result} ({vote['source']}, {vote['time']})")
        parts = {
            "Category": vote["category"],
            "Asked": Conversation.parse(vote["conversation"] or {}).last_user_message,
            **{side.upper(): reply or " " for side, reply in replies.items()},
            "Reason": vote["reason"],
        }
        for name, text in parts.items():
            if text:
                out.print(f"  {name:10}{one_line(text)}")
    err.print(f"{len(votes)} battles")


def show(batch: BatchName, as_json: JsonFlag = False) -> None:
    """Print a batch's votes, with the judge's reasons."""
    _print_votes(
        list(read_votes(GatewayClient.connect(), f"/batches/{segment(batch)}/votes")), as_json
    )


def lost(submission_id: Id, as_json: JsonFlag = False) -> None:
    """Print the battles that your model lost, while their text is kept."""
    _print_votes(
        list(read_votes(GatewayClient.connect(), f"/models/{segment(submission_id)}/losses")),
        as_json,
    )


def _preference(vote: Json) -> Json:
    replies, winner = vote["replies"], vote["winner"]
    return {
        # With the names in the system message, as a reward model is later given them.
        "prompt": Conversation.parse(vote["conversation"]).introduced().as_messages(),
        "chosen": [{"role": "assistant", "content": replies[winner]}],
        "rejected": [{"role": "assistant", "content": replies["b" if winner == "a" else "a"]}],
    }


def export(
    file: Annotated[Path, typer.Argument(help="The file of JSON lines to write.")],
    source: SourceOption = None,
    as_json: JsonFlag = False,
) -> None:
    """Write voted battles as `prompt`, `chosen` and `rejected`, to train a reward model."""
    rows = map(
        _preference,
        read_votes(
            GatewayClient.connect(), "/admin/battles", **({"source": source} if source else {})
        ),
    )
    lines = [json.dumps(row) + "\n" for row in rows if row["chosen"] != row["rejected"]]
    try:
        with open(file, "w", opener=lambda path, flags: os.open(path, flags, 0o600)) as written:
            written.writelines(lines)
    except OSError as error:
        raise InputError(f"Cannot write {file}: {error.strerror}.") from None
    if as_json:
        print_json({"path": str(file), "battles": len(lines)})
    else:
        out.print(f"Wrote {len(lines)} battles to {file}.")


def erase(
    older_than: Annotated[float, typer.Option(min=0, metavar="DAYS", help="0 erases all.")],
    as_json: JsonFlag = False,
) -> None:
    """Erase battles' conversations and replies before they expire. The votes stay."""
    query = {"older_than_days": older_than}
    answer = GatewayClient.connect().call("DELETE", "/admin/battles/text", params=query)
    report(answer, as_json, f"Erased the text of {answer['erased']} battles.")
