"""Mark pairs of replies, ask a judge about none twice, and notice a judge that is broken."""

import asyncio
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace

from paddock.errors import PermanentError, ReplyError
from paddock.evaluation.asking import retrying
from paddock.evaluation.scorers.scorer import Scorer
from paddock.evaluation.statistics import is_mostly
from paddock.ledger import Ledger
from paddock.ledger.evaluations import Evaluation
from paddock.ledger.marks import Grade, Mark, Outcome, Place
from paddock.ledger.replies import KeptReply
from paddock.ledger.sets import SetRow, digest
from paddock.redaction import redact

_NONSENSE = KeptReply(["zx qv 7 ## wug the the of ;; blorp"])
_MAX_ERRORS = 5


class BrokenJudgeError(PermanentError):
    def __init__(self, judge: str, fault: str) -> None:
        hint = "Check the judge and its rubric, or name another."
        super().__init__(f"There is no verdict, because the judge {judge} {fault}", hint)


@dataclass(frozen=True)
class Pair:
    """A model's reply to a row, and its rival's. A text in a reply's place is why there is none."""

    row: SetRow
    own_id: str
    rival_id: str
    own: KeptReply | str
    rival: KeptReply | str | None

    @property
    def place(self) -> Place:
        return self.row.number, self.own_id, self.rival_id

    @property
    def texts(self) -> tuple[str, str] | None:
        if isinstance(self.own, str) or isinstance(self.rival, str):
            return None
        return self.own.text, self.rival.text if self.rival else self.row.example.expected

    @property
    def length_gap(self) -> float | None:
        own, rival = map(len, self.texts or ("", ""))
        return (own - rival) / (own + rival) if own + rival else None


def _mirrored(mark: Mark) -> Mark:
    outcome = "lost" if mark.outcome == "won" else "won" if mark.outcome == "lost" else mark.outcome
    return replace(mark, outcome=outcome, reason=f"With A and B swapped: {mark.reason}")


class Marker:
    def __init__(self, ledger: Ledger, evaluation: Evaluation, scorer: Scorer) -> None:
        self._marks, self._evaluation, self._scorer = ledger.marks, evaluation, scorer
        # How the judge has answered pairs that differ, and one such pair.
        self._answers: Counter[str | None] = Counter()
        self._sample: Pair | None = None

    def _key(self, pair: Pair, order: int = 1) -> str | None:
        evaluation = self._evaluation
        if evaluation.is_graded or not pair.texts:
            return None
        judge = evaluation.judge, evaluation.judge_url, evaluation.rubric
        return digest(*judge, pair.row.key, *pair.texts[::order])

    async def _without_reply(self, pair: Pair) -> Mark:
        """To skip such a row would let a model pass by failing on the hard ones."""
        if isinstance(pair.rival, str) and pair.rival_id == self._evaluation.against:
            return Mark(outcome="skipped", reason=f"The rival gave no reply. {pair.rival}")
        reason = f"It gave no reply. {pair.own if isinstance(pair.own, str) else pair.rival}"
        if pair.rival is None:
            return Mark("no_reply", None, None if self._evaluation.is_graded else "lost", reason)
        own, rival = [await self._grade(pair, side) for side in (pair.own, pair.rival)]
        outcomes: list[Outcome] = ["tied", "won", "lost"]
        lead = (own in (None, "passed")) - (rival in (None, "passed"))
        return Mark(own, rival, outcomes[lead], reason)

    async def _grade(self, pair: Pair, reply: KeptReply | str) -> Grade | None:
        if isinstance(reply, str):
            return "no_reply"
        is_graded = self._evaluation.is_graded
        return (await self._scorer.mark(pair.row.example, reply, None)).grade if is_graded else None

    async def _mark(self, pair: Pair, known: dict[str, Mark]) -> Mark:
        if isinstance(pair.own, str) or isinstance(pair.rival, str):
            return await self._without_reply(pair)
        is_identical = pair.rival is not None and pair.own.texts == pair.rival.texts
        if self._evaluation.is_graded:
            mark = await self._scorer.mark(pair.row.example, pair.own, pair.rival)
            return replace(mark, is_identical=is_identical)
        if not (pair.rival or pair.row.example.expected):
            return Mark(outcome="skipped", reason="The row has no `expected` to compare with.")
        if len(set(pair.texts or ())) == 1:
            return Mark(outcome="tied", reason="The replies are the same.", is_identical=True)
        if earlier := known.get(str(self._key(pair))):
            return earlier
        if earlier := known.get(str(self._key(pair, -1))):
            return _mirrored(earlier)
        try:
            return await retrying()(self._scorer.mark, pair.row.example, pair.own, pair.rival)
        except ReplyError as error:
            message, errors = redact(error.message)[:600], self._evaluation.errors
            errors[:] = [*(each for each in errors if each != message), message][-_MAX_ERRORS:]
            self._answers["error"] += 1
            return Mark(outcome="skipped", reason=f"The judge failed. {message}")

    async def mark(self, pairs: Sequence[Pair]) -> list[Mark]:
        """Mark them all at once, and store the marks."""
        keys = {key for pair in pairs for order in (1, -1) if (key := self._key(pair, order))}
        known = self._marks.known(keys) if keys else {}
        marks = await asyncio.gather(*(self._mark(pair, known) for pair in pairs))
        new = []
        for pair, mark in zip(pairs, marks, strict=True):
            key = self._key(pair) if mark.outcome != "skipped" else None
            new.append((pair.place, key, mark))
            if key and not mark.is_identical:
                self._answers[mark.outcome] += 1
                self._sample = self._sample or pair
        self._marks.add(self._evaluation.evaluation_id, new)
        self._require_answers(is_end=False)
        return marks

    def _require_answers(self, *, is_end: bool) -> None:
        answers, asked, judge = self._answers, self._answers.total(), self._evaluation.judge
        if is_mostly(answers["error"], asked) or (is_end and 2 * answers["error"] > asked):
            cause = self._evaluation.errors[-1]
            raise BrokenJudgeError(judge, f"failed on {answers['error']} of {asked} pairs: {cause}")
        if is_mostly(answers["flipped"], asked - answers["error"]):
            fault = f"changed its verdict with the order in {answers['flipped']} of {asked} pairs."
            raise BrokenJudgeError(judge, f"picks a side, not a reply: it {fault}")

    async def require_sound_judge(self) -> None:
        """Call before a result is given. A judge that chose no winner must know nonsense."""
        self._require_answers(is_end=True)
        pair, answers = self._sample, self._answers
        if pair and pair.texts and not (answers["won"] or answers["lost"]):
            good = KeptReply([pair.row.example.expected or max(pair.texts, key=len)])
            mark: Mark = await retrying()(self._scorer.mark, pair.row.example, good, _NONSENSE)
            if mark.outcome in ("tied", "flipped"):
                fault = "always ties" if mark.outcome == "tied" else "picks a side, not a reply"
                raise BrokenJudgeError(self._evaluation.judge, f"{fault}, even against nonsense.")
