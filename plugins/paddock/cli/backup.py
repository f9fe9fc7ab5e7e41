"""`paddock backup` and `paddock restore`."""

from pathlib import Path
from typing import Annotated

import typer

from paddock.cli.output import JsonFlag, out, print_json
from paddock.errors import InputError
from paddock.settings import load_settings


def backup(
    file: Annotated[Path, typer.Argument(dir_okay=False, help="It is replaced, if it exists.")],
    as_json: JsonFlag = False,
) -> None:
    """Write the ledger to one file. Paddock can go on running."""
    from paddock.ledger.backup import back_up
    from paddock.ledger.database import ledger_url

    try:
        revision = back_up(ledger_url(load_settings()), file)
    except OSError as error:
        raise InputError(f"Cannot write {file}: {error.strerror}.") from None
    size = file.stat().st_size
    if as_json:
        print_json({"file": str(file), "bytes": size, "revision": revision})
    else:
        out.print(f"Wrote {file}, {size:,} bytes.")


def restore(
    file: Annotated[Path, typer.Argument(exists=True, dir_okay=False, help="A backup.")],
    upgrade: Annotated[
        bool, typer.Option(help="Turn this off to go back to the release that wrote the backup.")
    ] = True,
    as_json: JsonFlag = False,
) -> None:
    """Replace the ledger with a backup, and keep what it replaces. Paddock must be stopped."""
    from paddock.cli.stack.parts import Parts
    from paddock.ledger import restore as ledger
    from paddock.ledger.database import ledger_url

    settings = load_settings()
    if any(Parts(settings.home).pids().values()):
        raise ledger.in_use_error()
    try:
        kept = ledger.restore(ledger_url(settings), file, settings.home, upgrade=upgrade)
    except OSError as error:
        raise InputError(f"Cannot restore {file}: {error}.") from None
    if as_json:
        print_json({"file": str(file), "replaced": kept and str(kept)})
        return
    out.print(f"Restored {file}." + (f" The ledger that it replaced is {kept}." if kept else ""))
    out.print("Start Paddock. `paddock sweep --dry-run` then lists what the backup does not know.")
