"""The `stress_check` stage."""

import asyncio
from functools import partial

from paddock.checks.stress import StressReport, run_stress
from paddock.errors import PermanentError
from paddock.ledger.runs import Run
from paddock.lifecycle.installation import Installation
from paddock.lifecycle.stages import Progress
from paddock.lifecycle.submit.deploying import require_alive, wait_for_route
from paddock.responders.clients.client import EngineClient
from paddock.responders.hosted import Responders


def stress_check(installation: Installation, run: Run) -> None:
    ledger, settings = installation.ledger, installation.settings
    model = Responders(ledger, settings).open(ledger.runs.check(run))

    async def measure() -> StressReport:
        async with EngineClient(settings.request_timeout) as client:
            return await run_stress(
                partial(model.answer, client),
                requests=settings.stress_requests,
                concurrency=settings.stress_concurrency,
                max_input_tokens=model.params.max_input_tokens,
                max_p95=settings.stress_max_p95,
                progress=Progress(ledger, run, "requests"),
            )

    wait_for_route(installation, run)
    report = asyncio.run(measure())
    ledger.runs.update(run, stress=report.model_dump())
    if report.failed:
        # If the server died under the load, its last lines say more than a refused connection.
        require_alive(installation, run, patience=15 if report.connection_resets else 0)
    if not report.passed:
        raise PermanentError(
            f"The stress check failed: {'; '.join(report.errors)}.",
            "Check the formatter and the stop words with `paddock prompt`. "
            "A model that thinks needs a higher max_output_tokens. "
            "For speed, lower best_of or max_output_tokens.",
        )
