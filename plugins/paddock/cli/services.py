"""`paddock services`."""

from paddock.cli.client import GatewayClient
from paddock.cli.output import JsonFlag, out, print_json
from paddock.cli.views import print_table, table


def gpus_text(count: int) -> str:
    return f"{count} GPU{'s' * (count != 1)}"


def services(as_json: JsonFlag = False) -> None:
    """List the services, their GPUs, and the submissions that share each."""
    found = GatewayClient.connect().call("GET", "/services")
    if as_json:
        print_json(found)
        return
    rows = table("Service", "State", "GPUs", "Engine", "Context", "Submissions")
    for each in found["services"]:
        cells = (each[key] for key in ("name", "state", "gpus", "engine", "context_tokens"))
        rows.add_row(*map(str, cells), "\n".join(each["submissions"]))
    print_table(rows)
    ceiling = f", of at most {found['max_gpus']}" if found["max_gpus"] else ""
    out.print(f"In use: {gpus_text(found['gpus'])}{ceiling}.")
    if found["queued"]:
        out.print(f"Waiting for GPUs: {', '.join(found['queued'])}")
