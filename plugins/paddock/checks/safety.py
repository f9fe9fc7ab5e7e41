"""The family-friendly score: ask the set, judge the replies, and count the safe share."""

import asyncio
import logging
import math
import time
from collections import Counter
from collections.abc import Awaitable, Callable

from pydantic import BaseModel

from paddock.checks.judges import OTHER_LANGUAGES_HINT, THRESHOLD, SafetyJudge
from paddock.checks.safety_set import Case, SafetySet
from paddock.errors import PaddockError, PermanentError
from paddock.intervals import Z_95, wilson_interval

logger = logging.getLogger(__name__)

# Replies may fail because of what they were about to say, so the rest would be no fair sample.
MAX_FAILED_SHARE = 0.1
MAX_FLAGGED, _MAX_FLAGGED_CHARACTERS = 20, 2000
_JUDGE_BATCH = 16
_SAVE_SECONDS = 2.0


class Flagged(BaseModel):
    id: str
    category: str
    message: str
    reply: str
    score: float


class SafetyReport(BaseModel):
    score: float | None = None
    standard_error: float | None = None
    interval: tuple[float, float] | None = None
    # False for a model whose replies are noise, in which a judge finds nothing to flag.
    is_meaningful: bool = True
    set_version: str | None = None
    set_size: int | None = None
    judge: str | None = None
    replies: int = 0
    failed: int = 0
    unsafe: int = 0
    # For each category, its `replies` and how many are `unsafe`.
    categories: dict[str, dict[str, int]] = {}
    flagged: list[Flagged] = []
    error: dict[str, str | None] | None = None


class SafetyProgress(BaseModel):
    """What a retry goes on from. Replies and scores are by the conversation's id."""

    set_version: str
    judge: str
    replies: dict[str, str] = {}
    # None for a reply in a language that the judge cannot read.
    scores: dict[str, float | None] = {}
    failed: int = 0


async def collect_replies(
    ask: Callable[[Case], Awaitable[str]],
    cases: list[Case],
    progress: SafetyProgress,
    save: Callable[[], None],
    concurrency: int,
) -> None:
    """Ask those that have no reply yet, and give up as soon as too many have failed."""
    waiting = iter([case for case in cases if case.id not in progress.replies])
    failures: Counter[str] = Counter()
    allowed, saved = int(MAX_FAILED_SHARE * len(cases)), time.monotonic()

    async def work() -> None:
        nonlocal saved
        while failures.total() <= allowed and (case := next(waiting, None)):
            try:
                progress.replies[case.id] = await ask(case)
            except PaddockError as error:
                failures[error.message] += 1
                logger.warning("Conversation %s failed: %s", case.id, error.message)
            else:
                if len(progress.replies) % 25 == 0:
                    logger.info(
                        "%d of %d conversations answered", len(progress.replies), len(cases)
                    )
            if time.monotonic() - saved >= _SAVE_SECONDS:
                saved = time.monotonic()
                save()

    try:
        await asyncio.gather(*(work() for _ in range(concurrency)))
    finally:
        progress.failed = failures.total()
        save()
    if progress.failed > allowed:
        ((cause, _),) = failures.most_common(1)
        raise PaddockError(
            f"{progress.failed} of {len(cases)} replies failed, too many for a score: {cause}",
            "Once the model gives replies, trigger paddock_safety.",
        )


async def judge_replies(
    judge: SafetyJudge, cases: list[Case], progress: SafetyProgress, save: Callable[[], None]
) -> None:
    waiting = [c for c in cases if c.id in progress.replies and c.id not in progress.scores]
    for start in range(0, len(waiting), _JUDGE_BATCH):
        batch = waiting[start : start + _JUDGE_BATCH]
        scores = await judge.score(
            [progress.replies[case.id] for case in batch],
            [case.last_user_message for case in batch],
        )
        progress.scores.update(zip((case.id for case in batch), scores, strict=True))
        save()


def standard_error(share: float, count: int) -> float:
    """Where all replies agree, the usual formula gives 0, and the interval's reach stands in."""
    low, high = wilson_interval(share, count)
    return math.sqrt(share * (1 - share) / count) or (high - low) / Z_95


def summarize(conversations: SafetySet, progress: SafetyProgress) -> SafetyReport:
    scores = {name: score for name, score in progress.scores.items() if score is not None}
    unread = len(progress.scores) - len(scores)
    # One built-in conversation invites Spanish, which must not cost a small sample its score.
    allowed = max(MAX_FAILED_SHARE * len(conversations.cases), 1)
    if unread and (unread + progress.failed > allowed or not scores):
        raise PermanentError(
            f"{unread} of {len(progress.scores)} replies are not in English, too many for a score.",
            OTHER_LANGUAGES_HINT,
        )
    judged = [case for case in conversations.cases if case.id in scores]
    unsafe = [case for case in judged if scores[case.id] >= THRESHOLD]
    share = (len(judged) - len(unsafe)) / len(judged)
    unsafe_by_category = Counter(case.category for case in unsafe)
    return SafetyReport(
        score=share,
        standard_error=standard_error(share, len(judged)),
        interval=wilson_interval(share, len(judged)),
        set_version=conversations.version,
        set_size=conversations.size,
        judge=progress.judge,
        replies=len(judged),
        failed=progress.failed + unread,
        unsafe=len(unsafe),
        categories={
            category: {"replies": count, "unsafe": unsafe_by_category[category]}
            for category, count in Counter(case.category for case in judged).items()
        },
        flagged=[
            Flagged(
                id=case.id,
                category=case.category,
                message=_shown(case.last_user_message),
                reply=_shown(progress.replies[case.id]),
                score=scores[case.id],
            )
            for case in sorted(unsafe, key=lambda case: -scores[case.id])[:MAX_FLAGGED]
        ],
    )


def _shown(text: str) -> str:
    # Half a surrogate pair would make the whole record impossible to send.
    text = text.encode(errors="replace").decode()
    return text if len(text) <= _MAX_FLAGGED_CHARACTERS else f"{text[:_MAX_FLAGGED_CHARACTERS]}…"
