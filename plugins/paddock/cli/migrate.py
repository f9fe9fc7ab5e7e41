"""`paddock migrate`."""

from typing import Annotated

import typer

from paddock.cli.output import err, out
from paddock.settings import load_settings


def migrate(
    wait: Annotated[int, typer.Option(min=0, help="Seconds to wait for the database.")] = 0,
) -> None:
    """Create the ledger, or bring it to this release's format, ahead of its first use."""
    import tenacity

    from paddock.ledger import open_ledger
    from paddock.ledger.database import LedgerUnavailableError

    def report(state: tenacity.RetryCallState) -> None:
        err.print(str(state.outcome and state.outcome.exception()))

    retrying = tenacity.Retrying(
        retry=tenacity.retry_if_exception_type(LedgerUnavailableError),
        stop=tenacity.stop_after_delay(wait),
        wait=tenacity.wait_fixed(2),
        before_sleep=report,
        reraise=True,
    )
    retrying(open_ledger, load_settings())
    out.print("The ledger is up to date.")
