"""`paddock sets`."""

from pathlib import Path
from typing import Annotated

import typer

from paddock.cli.client import GatewayClient, Json, segment
from paddock.cli.output import EncodingOption, JsonFlag, err, one_line, out, print_json, report
from paddock.cli.views import print_table, table
from paddock.files import open_bytes

app = typer.Typer(help="Store conversations to test with.", no_args_is_help=True)
FILE_HELP = "Conversations, as JSON lines, JSON, YAML, CSV, Parquet or xlsx."
Name = Annotated[str, typer.Argument(help="A set's name, or NAME@3 for one version.")]


def upload(
    client: GatewayClient, file: Path, encoding: str | None, name: str | None = None
) -> Json:
    query = {"name": name, "file": file.name, "encoding": encoding}
    with open_bytes(file) as content:
        given = {key: value for key, value in query.items() if value is not None}
        added = client.call("POST", "/sets", content=content, params=given)
    if unused := added["unused_fields"]:
        err.print(f"{file}: these fields are not used: {', '.join(unused)}", style="yellow")
    return added


@app.command()
def add(
    name: str,
    file: Annotated[Path, typer.Argument(help=FILE_HELP)],
    encoding: EncodingOption = None,
    as_json: JsonFlag = False,
) -> None:
    """Store a file as the next version of a set. The same rows again make no new version."""
    added = upload(GatewayClient.connect(), file, encoding, name)
    report(added, as_json, f"{name}, version {added['version']}: {added['rows']:,} rows.")


@app.command("list")
def list_(as_json: JsonFlag = False) -> None:
    """List the latest version of each set."""
    found = GatewayClient.connect().call("GET", "/sets")
    if as_json:
        print_json(found)
        return
    rows = table("Set", "Version", "Rows", "With answers", "Owner", "Added")
    for each in found["sets"]:
        rows.add_row(
            *(str(each[k]) for k in ("name", "version", "rows", "with_answer", "owner", "time"))
        )
    print_table(rows)


@app.command()
def show(name: Name, as_json: JsonFlag = False) -> None:
    """Print a set's rows, as they were read."""
    client = GatewayClient.connect()
    found = client.call("GET", f"/sets/{segment(name)}")
    rows, version = found["conversations"], f"/sets/{segment(found['name'])}@{found['version']}"
    while len(rows) < found["rows"]:
        rows += client.call("GET", version, params={"offset": len(rows)})["conversations"]
    if as_json:
        print_json(found)
        return
    for number, row in enumerate(rows, 1):
        lines = [(each["role"], each["content"]) for each in row["messages"]]
        lines += [(each["type"], str(each["value"] or " ")) for each in row["assert"]]
        lines += [(key, row[key]) for key in ("expected", "category", "rubric") if row[key]]
        out.print(
            f"Row {number}", *(f"  {key:12} {one_line(text)}" for key, text in lines), sep="\n"
        )


@app.command()
def remove(name: Name, as_json: JsonFlag = False) -> None:
    """Erase a set, with the replies to it. The scores of its evaluations stay."""
    removed = GatewayClient.connect().call("DELETE", f"/sets/{segment(name)}")
    report(removed, as_json, f"Removed {len(removed['sets'])} versions of {name}.")
