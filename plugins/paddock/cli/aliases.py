"""Commands that choose what ships."""

from typing import Annotated

import typer

from paddock.cli.client import GatewayClient, Json, segment
from paddock.cli.output import JsonFlag, out, print_json, report
from paddock.cli.submissions import Id

AliasOption = Annotated[str, typer.Option(help="The alias's name.")]
Reason = Annotated[str | None, typer.Option(help="Why, for its history.")]


def _path(alias: str) -> str:
    return f"/aliases/{segment(alias)}"


def alias_line(alias: Json, name: str | None = None) -> str:
    line = f"{name or alias['name']} is {alias['submission_id']}"
    return (
        f"{line}, with {100 * alias['share']:g}% to {alias['candidate']}"
        if alias["candidate"]
        else line
    )


def _print(alias: Json, as_json: bool) -> None:
    if as_json:
        print_json(alias)
        return
    out.print(alias_line(alias), style="bold")
    if until := alias["previous_kept_until"]:
        out.print(f"  {alias['previous']} stays deployed until {until}, for a rollback")


def promote(
    submission_id: Id,
    alias: AliasOption = "production",
    share: Annotated[float, typer.Option(help="Send it only this part of the traffic.")] = 1,
    reason: Reason = None,
    as_json: JsonFlag = False,
) -> None:
    """Point an alias at a deployed model."""
    body = {"submission_id": submission_id, "share": share, "reason": reason}
    _print(GatewayClient.connect().call("PUT", _path(alias), json=body), as_json)


def rollback(
    alias: AliasOption = "production", reason: Reason = None, as_json: JsonFlag = False
) -> None:
    """Take out an alias's candidate, or else return it to its previous holder."""
    path = f"{_path(alias)}/rollback"
    _print(GatewayClient.connect().call("POST", path, json={"reason": reason}), as_json)


def unalias(
    alias: Annotated[str, typer.Argument(help="The alias's name.")],
    reason: Reason = None,
    as_json: JsonFlag = False,
) -> None:
    """Remove an alias, so that its models can be taken down. Apps that call it get a 404."""
    answer = GatewayClient.connect().call("DELETE", _path(alias), json={"reason": reason})
    report(answer, as_json, f"The alias {alias} is removed.")


def aliases(as_json: JsonFlag = False) -> None:
    """List the aliases, each with its model and its moves."""
    found = GatewayClient.connect().call("GET", "/aliases")
    if as_json:
        print_json(found)
        return
    for alias in found["aliases"]:
        _print(alias, False)
        for move in reversed(alias["history"]):
            result = f": {alias_line(move, 'it')}" if move["submission_id"] else ""
            why = f" ({move['reason']})" if move["reason"] else ""
            gone = f", and {move['taken_out']} was taken out" if move["taken_out"] else ""
            out.print(f"  {move['time']}  {move['kind']} by {move['by']}{why}{result}{gone}")
    if not found["aliases"]:
        out.print("There is no alias yet. `paddock promote ID` makes a model `production`.")
