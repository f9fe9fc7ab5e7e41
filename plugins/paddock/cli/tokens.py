"""`paddock token`."""

from enum import StrEnum
from typing import Annotated
from urllib.parse import quote

import typer

from paddock.cli.client import GatewayClient
from paddock.cli.output import JsonFlag, err, out, print_json
from paddock.cli.views import print_table, table
from paddock.settings import load_settings
from paddock.settings.core import TOKEN_DAYS

app = typer.Typer(help="Create, list and revoke the gateway's tokens.", no_args_is_help=True)
Name = Annotated[str, typer.Argument(help="Its owner, who becomes `developer_uid`.")]


class Role(StrEnum):
    viewer = "viewer"
    app = "app"
    developer = "developer"
    admin = "admin"


@app.command()
def create(
    name: Name,
    role: Annotated[Role, typer.Option(help="What it may do.")],
    days: Annotated[
        float, typer.Option(min=1e-6, max=36500, help="Days until it expires.")
    ] = TOKEN_DAYS,
    direct: Annotated[
        bool, typer.Option("--direct", help="Write to the ledger, for the first token.")
    ] = False,
    as_json: JsonFlag = False,
) -> None:
    """Make a token, and print it once."""
    if direct:
        from paddock.ledger import open_ledger

        tokens = open_ledger(load_settings()).tokens
        token = tokens.create(name, role.value, days)
        made = {"token": token, **vars(tokens.identify(token))}
    else:
        wanted = {"name": name, "role": role.value, "days": days}
        made = GatewayClient.connect().call("POST", "/admin/tokens", json=wanted)
    if as_json:
        print_json(made)
    else:
        out.print(made["token"])
        err.print(f"It expires at {made['expires_at']}. Only its hash is stored, so keep it now.")


@app.command("list")
def list_(as_json: JsonFlag = False) -> None:
    """List the tokens' names, roles and expiries."""
    answer = GatewayClient.connect().call("GET", "/admin/tokens")
    if as_json:
        print_json(answer)
        return
    rows = table("Name", "Role", "Expires")
    for token in answer["tokens"]:
        rows.add_row(token["name"], token["role"], token["expires_at"] or "never")
    print_table(rows)


@app.command()
def revoke(name: Name, as_json: JsonFlag = False) -> None:
    """Revoke a token. Its owner's submissions stay."""
    answer = GatewayClient.connect().call("DELETE", f"/admin/tokens/{quote(name, safe='')}")
    if as_json:
        print_json(answer)
    else:
        out.print(f"The token of {name} is revoked.")
