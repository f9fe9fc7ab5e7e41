"""Tell an engine that hangs from one that is only busy."""

import asyncio
import math
from typing import Literal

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


def probe(target: Target, seconds: float) -> Literal["working", "silent", "hung"]:
    """Ask for one token. `silent` is an engine that gives neither it nor a count of its tokens."""
    before = generated_tokens(target.url)
    if asyncio.run(_answers(target, seconds)):
        return "working"
    if (after := generated_tokens(target.url)) is not None:
        return "hung" if after == before else "working"
    is_frozen = open_requests(target.url) == math.inf
    return "hung" if is_frozen else "silent"
