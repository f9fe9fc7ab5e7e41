"""The fluency check: does the model predict ordinary text, and are its replies language?"""

import asyncio
import logging
import math
from collections.abc import Iterator, Sequence
from pathlib import Path

import yaml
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
_OTHER_REFERENCES = Path(__file__).parent / "data" / "references-v1.yaml"
# A model expects its own words. Beyond these bits per byte, it has sampled what it hardly believes.
# Only a temperature over 1 leads it to, so a cooler model is allowed more for an unusual subject.
_NOISY_HOT_REPLY, _NOISY_REPLY = 1.7, 2.5
_SCORED_REPLIES, _SHORTEST, _LONGEST = 6, 60, 200


class FluencyReport(BaseModel):
    # Of the reference text, and of its own replies. Null if the engine cannot score a text.
    bits_per_byte: float | None = None
    reply_bits_per_byte: float | None = None
    # The language of that reference text.
    language: str = "English"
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


def _references() -> Iterator[tuple[str, Sequence[str], float]]:
    """Each language, its texts, and what turns their bits per byte into those of English."""
    yield "English", REFERENCE, 1
    others = yaml.safe_load(_OTHER_REFERENCES.read_bytes())
    for language, text in others["code"].items():
        # A model that knows nothing else still predicts indentation.
        yield language, [text], len(text) / len(" ".join(text.split()))
    for language, text in others["translations"].items():
        yield language, [text], len(text.encode()) / len(others["original"])


async def _score_references(
    responder: Responder, client: EngineClient, limit: float
) -> FluencyReport:
    """Score the first language that the model predicts within the limit, or else its best."""
    scores = {}
    for language, texts, scale in _references():
        if (bits := await _bits_per_byte(responder, client, texts)) is None:
            break
        scores[language] = bits * scale
        if scores[language] <= limit:
            break
    best = min(scores, key=scores.__getitem__, default="English")
    return FluencyReport(bits_per_byte=scores.get(best), language=best)


async def check_fluency(
    responder: Responder, replies: Sequence[Reply], settings: Settings
) -> FluencyReport:
    """Find out whether a model gives noise. `replies` are those of the stress check."""
    report, limit = FluencyReport(), settings.max_bits_per_byte
    texts = [reply.text.strip() for reply in replies]
    # A short reply says too little without the conversation that it answers.
    scored = [text[:_LONGEST] for text in texts if len(text) >= _SHORTEST][:_SCORED_REPLIES]
    async with EngineClient(settings.request_timeout) as client:
        try:
            report = await _score_references(responder, client, limit)
            # The stress check speaks English, so only a model that knows it can answer with sense.
            if report.language == "English":
                report.reply_bits_per_byte = await _bits_per_byte(responder, client, scored)
        except ReplyError as error:
            report.problems.append(f"Its fluency could not be scored: {error.message}")
            report.failure = None if error.is_refusal else report.problems[0]
    bits, own = report.bits_per_byte or 0, report.reply_bits_per_byte or 0
    temperature = responder.submission.request.generation_params.temperature
    is_unlikely, is_hot, noise = own > 1.5 * bits, temperature > 1, None
    if bits > limit:
        noise = (
            f"It gives noise: it needs {bits:.2f} bits per byte of {report.language}, its best "
            f"language. A sound model needs about 1, and the limit is {limit:g}."
        )
    elif is_unlikely and own > (_NOISY_HOT_REPLY if is_hot else _NOISY_REPLY):
        noise = f"Its replies are noise, at {own:.2f} bits per byte."
    elif is_unlikely and is_hot:
        # Top-k keeps hot replies to real words, and so under the figure for noise.
        report.problems.append(
            f"At temperature {temperature:g} its replies ramble, at {own:.2f} bits per byte."
        )
    if noise:
        report.is_noise, report.failure = True, noise
        report.problems.append(noise)
    elif bits:
        logger.info("It needs %.2f bits per byte of %s", bits, report.language)
    report.problems += reply_faults(texts)
    return report
