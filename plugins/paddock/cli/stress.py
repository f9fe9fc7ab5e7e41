"""`paddock stress`."""

import asyncio
from typing import Annotated

import typer

from paddock.cli.output import JsonFlag, out, print_json
from paddock.errors import PaddockError
from paddock.settings import load_settings


def stress(
    url: Annotated[str, typer.Argument(help="An OpenAI-compatible server, with or without /v1.")],
    model: Annotated[str, typer.Option(help="The model's name on that server.")],
    requests: Annotated[
        int | None, typer.Option(min=1, help="Measured requests.", show_default="30")
    ] = None,
    concurrency: Annotated[int, typer.Option(min=1, help="How many run at once.")] = 1,
    max_input_tokens: Annotated[
        int, typer.Option(min=1, help="About the length of the longest prompt.")
    ] = 512,
    max_output_tokens: Annotated[int, typer.Option(min=1, help="The longest reply.")] = 64,
    api_key: Annotated[
        str | None, typer.Option(envvar="PADDOCK_STRESS_API_KEY", help="Sent as a bearer token.")
    ] = None,
    as_json: JsonFlag = False,
) -> None:
    """Run the stress check against any server."""
    from paddock.checks.stress import StressReport, run_stress
    from paddock.responders.clients.client import EngineClient
    from paddock.responders.clients.protocol import Target
    from paddock.responders.remote import RemoteModel

    settings, target = load_settings(), Target.parse(url, model, api_key)

    async def measure() -> StressReport:
        async with EngineClient(settings.request_timeout) as client:
            return await run_stress(
                RemoteModel(client, target, max_output_tokens).ask,
                requests=requests or settings.stress_requests,
                concurrency=concurrency,
                max_input_tokens=max_input_tokens,
                max_p95=settings.stress_max_p95,
            )

    report = asyncio.run(measure())
    if as_json:
        print_json(report.model_dump())
    if not report.passed:
        raise PaddockError(f"The stress check failed: {'; '.join(report.errors)}.")
    if not as_json:
        out.print(f"Passed: {report.requests} requests, median {report.percentiles['50']:.3f} s.")
