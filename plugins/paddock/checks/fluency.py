"""The fluency check: does the model predict ordinary English, and are its replies language?"""

import asyncio
import logging
import math
from collections.abc import Sequence

from pydantic import BaseModel

from paddock.checks.reply_faults import reply_faults
from paddock.errors import ReplyError
from paddock.responders.clients.client import EngineClient
from paddock.responders.clients.protocol import Reply
from paddock.responders.responder import Responder
from paddock.settings import Settings

logger = logging.getLogger(__name__)

# A change here changes every score. They are short, as llama.cpp takes a request for each token.
REFERENCE = (
    "The last bus had already gone, so we walked home along the river. It was colder than I had "
    "expected, and my brother kept asking how much farther we had to go.",
    "To make the soup, cut two onions into small pieces and cook them slowly in butter until they "
    "are soft. Then add the potatoes, a little salt and enough water to cover them.",
    "Many birds fly south in the autumn because there is not enough food for them in winter. Some "
    "travel thousands of miles, and return to the same place every spring.",
    'She opened the door and looked at him for a long time. "I thought you were never coming '
    'back," she said at last. "Come in and sit down, and tell me what happened."',
)
NOISE_BITS_PER_BYTE = 2.0
# A model expects its own words. Beyond this, it has sampled what it hardly believes.
NOISY_REPLY_BITS_PER_BYTE = 1.7
_SCORED_REPLIES, _SHORTEST, _LONGEST = 6, 60, 200


class FluencyReport(BaseModel):
    # Of the reference text, and of its own replies. Null if the engine cannot score a text.
    bits_per_byte: float | None = None
    reply_bits_per_byte: float | None = None
    # Sentences for the developer.
    problems: list[str] = []
    is_noise: bool = False
    # Why the model may not be deployed.
    failure: str | None = None


async def _bits_per_byte(
    responder: Responder, client: EngineClient, texts: Sequence[str]
) -> float | None:
    scores = await asyncio.gather(*(responder.score(client, text) for text in texts))
    size = sum(score.bytes for score in scores if score)
    nats = -sum(sum(score.logprobs) for score in scores if score)
    return nats / math.log(2) / size if size else None


async def check_fluency(
    responder: Responder, replies: Sequence[Reply], settings: Settings
) -> FluencyReport:
    """`replies` are those of the stress check."""
    report, limit = FluencyReport(), settings.max_bits_per_byte
    texts = [reply.text.strip() for reply in replies]
    # A short reply says too little without the conversation that it answers.
    scored = [text[:_LONGEST] for text in texts if len(text) >= _SHORTEST][:_SCORED_REPLIES]
    async with EngineClient(settings.request_timeout) as client:
        try:
            report.bits_per_byte = await _bits_per_byte(responder, client, REFERENCE)
            report.reply_bits_per_byte = await _bits_per_byte(responder, client, scored)
        except ReplyError as error:
            report.problems.append(f"Its fluency could not be scored: {error.message}")
    bits, own = report.bits_per_byte or 0, report.reply_bits_per_byte or 0
    is_unlikely = own > 1.5 * bits
    is_wild = is_unlikely and own > NOISY_REPLY_BITS_PER_BYTE
    report.is_noise = is_wild or bits > NOISE_BITS_PER_BYTE
    if is_wild:
        report.problems.append(f"Its replies are noise, at {own:.2f} bits per byte.")
    if limit and report.problems:
        report.failure = report.problems[0]
    # Top-k keeps hot replies to real words, and so under the figure for noise.
    temperature = responder.submission.request.generation_params.temperature
    if is_unlikely and not is_wild and temperature > 1:
        report.problems.append(
            f"At temperature {temperature:g} its replies ramble, at {own:.2f} bits per byte."
        )
    if bits > min(limit or math.inf, NOISE_BITS_PER_BYTE):
        text = f"It needs {bits:.2f} bits per byte of plain English, and a sound model about 1."
        report.problems.append(text)
        report.failure = text if limit and bits > limit else report.failure
    elif bits:
        logger.info("It needs %.2f bits per byte of plain English", bits)
    report.problems += reply_faults(texts)
    return report
