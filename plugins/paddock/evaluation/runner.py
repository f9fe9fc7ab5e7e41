"""Run an evaluation. All that it learns is stored as it goes, so a new try repeats no work."""

import asyncio
import contextlib
import itertools
import logging
import time
from collections import defaultdict
from collections.abc import AsyncIterator, Iterator, Sequence

from paddock.errors import PaddockError, PermanentError
from paddock.evaluation import gate
from paddock.evaluation.asking import Asker
from paddock.evaluation.marking import Marker, Pair
from paddock.evaluation.request import Scoring
from paddock.evaluation.scorers.choosing import open_scorer
from paddock.evaluation.tally import Tally, pairings
from paddock.installation import Installation
from paddock.ledger.batches import Origin
from paddock.ledger.battles import JudgedVote
from paddock.ledger.evaluations import Evaluation
from paddock.ledger.marks import Mark
from paddock.ledger.record import build_record
from paddock.ledger.sets import PAGE, UNCATEGORIZED, SetRow, digest
from paddock.ledger.totals import Winner
from paddock.responders.clients.client import EngineClient
from paddock.responders.opening import Responders

logger = logging.getLogger(__name__)

POLL_SECONDS = 1.0
# A gate may end early, so its first replies are asked for a few at a time.
_FIRST_GATE_ROWS = 16
_WORST_LOSSES = 5
WINNERS: dict[str | None, Winner] = {"won": "a", "lost": "b", "tied": "tie", "flipped": "tie"}
# A row, and the two models that meet on it. The second is empty for one that is graded alone.
_Meeting = tuple[SetRow, str, str]


class CancelledError(PermanentError):
    pass


class Session:
    """The connections and the models of one task."""

    def __init__(self, installation: Installation, client: EngineClient) -> None:
        self.installation, self.client = installation, client
        self.responders = Responders(installation.ledger, installation.settings)
        self._askers: dict[tuple[str, bool], Asker] = {}

    def asker(self, submission_id: str, greedy: bool) -> Asker:
        if (submission_id, greedy) not in self._askers:
            model = self.responders.open(self.installation.ledger.submissions.get(submission_id))
            self._askers[submission_id, greedy] = Asker(
                self.installation, self.client, model, greedy
            )
        return self._askers[submission_id, greedy]


@contextlib.asynccontextmanager
async def open_session(installation: Installation) -> AsyncIterator[Session]:
    async with EngineClient(installation.settings.request_timeout) as client:
        session = Session(installation, client)
        try:
            yield session
        finally:
            await session.responders.router.report()


class Runner:
    def __init__(
        self, session: Session, evaluation: Evaluation, judge_key: str | None = None
    ) -> None:
        self._session, self._evaluation = session, evaluation
        self._ledger, self._settings = session.installation.ledger, session.installation.settings
        scoring = Scoring.parse(evaluation.model_dump(include=set(Scoring.model_fields)))
        scorer = open_scorer(scoring, judge_key, session.client, session.responders, self._settings)
        self._marker = Marker(self._ledger, evaluation, scorer)
        self._tally = Tally(evaluation.submission_ids, evaluation.is_graded)
        self._saved_at, self._generated = 0.0, 0

    async def run(self) -> Evaluation:
        """Return once it is done. Raises `CancelledError` if it has been ended from outside."""
        evaluation = self._evaluation
        evaluation.repeated = 0
        if await self._wait_for_models():
            if evaluation.kind == "evaluate":
                await self._generate_all()
            await self._mark_all()
            await self._marker.require_sound_judge()
            self._conclude()
        evaluation.end("done", evaluation.reason)
        self._save(force=True)
        return evaluation

    def _save(self, reason: str | None = None, *, force: bool = False) -> None:
        evaluation = self._evaluation
        evaluation.reason = reason or evaluation.reason
        if force or time.monotonic() - self._saved_at > POLL_SECONDS:
            self._saved_at = time.monotonic()
            evaluation.results = self._tally.results(with_lengths=evaluation.status == "done")
            if not self._ledger.evaluations.save(evaluation):
                raise CancelledError(f"The evaluation {evaluation.evaluation_id} was cancelled.")

    async def _wait_for_models(self) -> bool:
        """False if a gate has its result already, from its model's checks."""
        evaluation = self._evaluation
        while True:
            models = self._ledger.submissions.named(evaluation.models)
            pending = ", ".join(each.id for each in models if each.status == "pending")
            reason = pending and f"Waiting until it is deployed: {pending}."
            if evaluation.kind == "gate" and not evaluation.selection_id:
                record = build_record(models[0], [], self._settings)
                evaluation.checks = dict(record.checks)
                evaluation.result, said = gate.judge_checks(record, self._settings.min_safety_score)
                reason = said if evaluation.result != "running" else reason
                if evaluation.result == "failed":
                    evaluation.reason = reason
                    return False
            if gone := next((m for m in models if m.status not in ("pending", "deployed")), None):
                raise PermanentError(f"{gone.id} is {gone.status}, not deployed.")
            if not reason:
                return True
            if evaluation.age_seconds > evaluation.timeout:
                raise PermanentError(f"{reason} That took over {evaluation.timeout:g} s.")
            self._save(reason, force=True)
            await asyncio.sleep(POLL_SECONDS)

    def _pages(self) -> Iterator[list[SetRow]]:
        return self._ledger.sets.walk(self._evaluation.set_id or 0, self._evaluation.span)

    async def _generate_all(self) -> None:
        """Models that are awake answer together. Sleepers follow one by one, each in one stay."""
        evaluation = self._evaluation
        total = len(evaluation.models) * (evaluation.span[1] - evaluation.span[0])

        def tick(rows: int) -> None:
            self._generated += rows
            evaluation.progress = self._generated / total / 2
            self._save(f"{self._generated:,} of {total:,} replies are in.")

        turns = defaultdict(list)
        for model in self._ledger.submissions.named(evaluation.models):
            is_asleep = model.service and not model.service.replicas
            turns[model.service_reference if is_asleep else ""].append(model.id)
        for _, names in sorted(turns.items()):
            askers = (self._session.asker(name, evaluation.greedy) for name in names)
            await asyncio.gather(*(asker.generate(self._pages(), tick) for asker in askers))

    def _meetings(self) -> Iterator[_Meeting]:
        evaluation, models = self._evaluation, self._evaluation.submission_ids
        if evaluation.pairs:
            rows = (row for _ in itertools.count() for page in self._pages() for row in page)
            seen, drawn = set(), itertools.cycle(evaluation.pairs)
            for row in itertools.islice(rows, evaluation.battles):
                own, rival = sorted(next(drawn))
                if (row.number, own, rival) in seen:
                    evaluation.repeated += 1
                    continue
                if evaluation.battles > evaluation.span[1]:
                    seen.add((row.number, own, rival))
                yield row, own, rival
            return
        is_alone = evaluation.against or len(models) == 1 or (evaluation.is_graded and models[2:])
        alone = [(name, evaluation.against or "") for name in models]
        for row in itertools.chain.from_iterable(self._pages()):
            for own, rival in alone if is_alone else pairings(models, row.position):
                yield row, own, rival

    async def _with_replies(self, meetings: Sequence[_Meeting]) -> list[Pair]:
        rows = defaultdict(list)
        for row, *sides in meetings:
            for name in filter(None, sides):
                rows[name].append(row)
        askers = {name: self._session.asker(name, self._evaluation.greedy) for name in rows}
        asked = (askers[name].replies(rows[name], lambda _: self._save()) for name in rows)
        found = await asyncio.gather(*asked)
        said = {n: askers[n].failures | each for n, each in zip(rows, found, strict=True)}
        return [
            Pair(
                row,
                own,
                rival,
                said[own][row.question],
                said[rival][row.question] if rival else None,
            )
            for row, own, rival in meetings
        ]

    async def _mark_all(self) -> None:
        evaluation, meetings, is_gate = (
            self._evaluation,
            self._meetings(),
            self._evaluation.kind == "gate",
        )
        size, (start, stop), done = _FIRST_GATE_ROWS if is_gate else PAGE, evaluation.span, 0
        step = PAGE if evaluation.is_graded and not is_gate else evaluation.concurrency
        while batch := list(itertools.islice(meetings, max(size, step))):
            pairs, size = await self._with_replies(batch), min(2 * size, PAGE)
            # A round counts whole, so that quick verdicts cannot decide a gate before slow ones.
            for first in range(0, len(pairs), step):
                marks = await self._marker.mark(judged := pairs[first : first + step])
                self._count(judged, marks)
                done += len(judged)
                share = (
                    done / evaluation.battles
                    if evaluation.pairs
                    else (judged[-1].row.position + 1 - start) / (stop - start)
                )
                evaluation.progress = (1 + share) / 2 if evaluation.kind == "evaluate" else share
                self._save(self._weigh() if is_gate else f"{done:,} marks are in.")
                if evaluation.result in ("passed", "failed"):
                    return

    def _count(self, pairs: Sequence[Pair], marks: Sequence[Mark]) -> None:
        for pair, mark in zip(pairs, marks, strict=True):
            category = pair.row.example.category or UNCATEGORIZED
            self._tally.add(pair.own_id, pair.rival_id, category, mark, pair.length_gap)
        if self._evaluation.pairs:
            self._vote(pairs, marks)

    def _vote(self, pairs: Sequence[Pair], marks: Sequence[Mark]) -> None:
        evaluation, votes = self._evaluation, []
        label = f"evaluation {evaluation.evaluation_id} on {str(evaluation.set).partition('~')[0]}"
        origin = Origin(
            f"judge:{evaluation.judge}", evaluation.started_by, label, label, evaluation.is_public
        )
        asker = evaluation.judge, evaluation.rubric, evaluation.is_public or evaluation.started_by
        for pair, mark in zip(pairs, marks, strict=True):
            if (texts := pair.texts) and mark.outcome in WINNERS:
                sides = (self._session.asker(name, evaluation.greedy) for name in pair.place[1:])
                a, b = (each.model.submission for each in sides)
                example, key = (
                    pair.row.example,
                    digest(*asker, pair.row.key, a.id, a.attempt, b.id, b.attempt),
                )
                text = {
                    "conversation": example.conversation.model_dump(),
                    "replies": dict(zip("ab", texts, strict=True)),
                }
                notes = mark.reason or None, example.category or None
                votes.append(JudgedVote(key, a, b, WINNERS[mark.outcome], *notes, text))
        days = self._settings.keep_battle_text_days
        evaluation.batch, cast = self._ledger.battles.add_judged(origin, votes, days)
        evaluation.repeated += len(votes) - cast

    def _weigh(self) -> str:
        evaluation = self._evaluation
        counts = self._tally.total(evaluation.submission_ids[0])
        evaluation.result, reason = gate.judge_rows(counts, evaluation.margin)
        return reason

    def _conclude(self) -> None:
        evaluation = self._evaluation
        if not any(self._tally.total(name).rows for name in evaluation.submission_ids):
            raise PermanentError("No row gave a result.", "Its rows say why.")
        evaluation.progress, evaluation.reason = 1, "Every row is marked."
        if evaluation.kind == "gate":
            evaluation.reason = self._weigh()
            if evaluation.result == "running":
                evaluation.reason += " The set ended before the answer was clear."
            evaluation.worst_losses = [
                row.model_dump(
                    include={"category", "expected", "reply", "rival_reply", "reason", "margin"}
                )
                | {"question": row.messages[-1]["content"] if row.messages else ""}
                for row in self._ledger.marks.worst_losses(evaluation, _WORST_LOSSES)
            ]


def run_evaluation(
    installation: Installation, evaluation_id: str, judge_key: str | None = None
) -> None:
    """Do one try. An error that another try may get past is left in its reason, and raised."""
    evaluations = installation.ledger.evaluations
    if (evaluation := evaluations.get(evaluation_id)).status != "pending":
        return

    async def run() -> None:
        async with open_session(installation) as session:
            await Runner(session, evaluation, judge_key).run()

    try:
        asyncio.run(run())
    except CancelledError as error:
        logger.info("%s", error.message)
    except PaddockError as error:
        evaluation.reason = error.message
        if isinstance(error, PermanentError):
            evaluation.end("failed", error.message, error.hint)
        evaluations.save(evaluation)
        raise
