"""Tell an engine that hangs from one that is only busy."""

import asyncio
import math

from paddock.prompts.formatter import Stops
from paddock.responders.clients.client import EngineClient, EngineError, EngineTimeoutError
from paddock.responders.clients.load import generated_tokens, open_requests
from paddock.responders.clients.protocol import Sampling, Target
from paddock.submission.request import GenerationParams


async def _answers(target: Target, seconds: float) -> bool:
    one_token = Sampling(GenerationParams(max_output_tokens=1), Stops([], []))
    try:
        async with EngineClient(seconds) as client:
            await client.complete(target, [0], one_token)
    except EngineError as error:
        return not isinstance(error, EngineTimeoutError)
    return True


def is_hung(target: Target, seconds: float) -> bool:
    """Ask for one token. An engine hangs if it makes none in that time, for any call."""
    before = generated_tokens(target.url)
    if asyncio.run(_answers(target, seconds)):
        return False
    if (after := generated_tokens(target.url)) is not None:
        return after == before
    return open_requests(target.url) == math.inf
