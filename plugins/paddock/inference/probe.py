"""Tell an engine that hangs from one that is only busy."""

import asyncio

from paddock.inference.client import EngineClient, EngineError, EngineTimeoutError
from paddock.inference.load import generated_tokens
from paddock.inference.protocol import Sampling, Target
from paddock.prompts.formatter import Stops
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
    """It takes a request for one token, and for that long makes none, for anyone."""
    before = generated_tokens(target.url)
    if asyncio.run(_answers(target, seconds)):
        return False
    return generated_tokens(target.url) in (before, None)
