"""Run a selection: the rounds, the choice, and its confirmation on rows that did not make it."""

import asyncio
import logging
import time
from collections.abc import Sequence

from paddock.errors import PaddockError, PermanentError, ReplyError
from paddock.evaluation import statistics
from paddock.evaluation.request import SelectionRequest
from paddock.evaluation.runner import CancelledError, Runner, Session, open_session
from paddock.evaluation.selection import halving
from paddock.evaluation.selection.ending import drop, gpu_hours
from paddock.evaluation.selection.stays import Stays
from paddock.evaluation.starting import expiry
from paddock.evaluation.tally import summed
from paddock.installation import Installation
from paddock.ledger.evaluations import ASSERTIONS, Counts, Evaluation
from paddock.ledger.selections import Candidate, Selection, Verdict
from paddock.ledger.sets import Span
from paddock.ledger.state import iso_time

logger = logging.getLogger(__name__)

_ROWS_AT_ONCE = 16


def _score(counts: Counts) -> str:
    level = counts.ties + counts.flips
    return f"won {counts.wins}, lost {counts.losses} and tied {level} of {counts.rows} fresh rows"


class _Race:
    """A new try starts from the first round again, and finds the results of those that are done."""

    def __init__(self, session: Session, selection: Selection) -> None:
        self._session, self._selection = session, selection
        self._installation, self._ledger = session.installation, session.installation.ledger
        self._wanted = SelectionRequest.parse(selection.request)
        self._is_graded = self._wanted.judge == ASSERTIONS
        self._stays = Stays(session, selection, self._is_graded, self._save)
        self._saved_at = 0.0

    def _save(self, reason: str | None = None) -> None:
        selection = self._selection
        if reason or time.monotonic() - self._saved_at > 1:
            self._saved_at, selection.reason = time.monotonic(), reason or selection.reason
            selection.gpu_hours = gpu_hours(self._ledger, selection)
            if not self._ledger.selections.save(selection):
                raise CancelledError(f"The selection {selection.selection_id} was cancelled.")

    async def _evaluate(
        self, name: str, models: Sequence[str], span: Span, against: str | None = None
    ) -> Evaluation:
        selection, wanted = self._selection, self._wanted
        evaluation = Evaluation(
            **selection.model_dump(
                include={"selection_id", "started_by", "set", "set_version", "set_id"}
            ),
            evaluation_id=f"{selection.selection_id}-{name}",
            run_id=f"{selection.run_id}:{name}",
            time=iso_time(time.time()),
            submission_ids=list(models),
            against=against,
            against_name=against,
            span=span,
            judge=str(wanted.judge),
            rubric=wanted.rubric,
            is_graded=self._is_graded,
            greedy=self._is_graded,
            concurrency=_ROWS_AT_ONCE,
            texts_expire_at=expiry(self._installation.settings),
        )
        stored = self._ledger.evaluations.add(evaluation)
        selection.evaluation_ids = [
            *dict.fromkeys([*selection.evaluation_ids, stored.evaluation_id])
        ]
        return (
            await Runner(self._session, evaluation).run() if stored.status == "pending" else stored
        )

    async def _answer(self, candidate: Candidate, span: Span, later: Span = (0, 0)) -> None:
        try:
            await self._stays.answer(candidate.submission_id, span, later)
        except CancelledError:
            raise
        except (PermanentError, ReplyError) as error:
            candidate.error = error.message
            await self._drop([candidate])

    async def _drop(self, candidates: Sequence[Candidate]) -> None:
        for each in candidates:
            each.is_out = True
        self._save(self._selection.reason)
        await asyncio.gather(
            *(
                asyncio.to_thread(drop, self._installation, self._selection, each)
                for each in candidates
            )
        )

    def _in_race(self) -> list[Candidate]:
        if not (racing := [e for e in self._selection.ranking if not (e.is_out or e.is_baseline)]):
            faults = (
                f"{each.source}: {each.error}" for each in self._selection.ranking if each.error
            )
            raise PermanentError(f"No candidate is left. {' '.join(faults)[:2000]}")
        return racing

    async def _round(self, number: int, spans: list[Span]) -> None:
        selection, span, is_last = self._selection, spans[number], number + 1 == len(spans)
        field = [
            each for each in selection.ranking if not each.is_out and len(each.rounds) == number
        ]
        if not field:
            return
        self._save(
            f"Round {number + 1} of {len(spans)}: {len(field)} models, {span[1]} rows so far."
        )
        await asyncio.gather(*(self._answer(e, span, (span[1], spans[-1][1])) for e in field))
        field, racing = [each for each in field if not each.is_out], self._in_race()
        results: dict[str, Counts] = {}
        if span[0] < span[1] and (self._is_graded or field[1:]):
            evaluation = await self._evaluate(
                str(number + 1), [e.submission_id for e in field], span
            )
            results = {each.submission_id: each for each in evaluation.results}
        for each in field:
            total = summed([each, results.get(each.submission_id, Counts())])
            vars(each).update(dict(total), rounds=[*each.rounds, total])
        selection.ranking = halving.ranked(selection.ranking)
        losers = halving.losers(racing, len(spans) - number - 1)
        if self._wanted.prefer == "cheapest":
            # One that is cheaper than a leader may yet be shown to be no worse.
            dearest = max(self._cost(each) for each in racing if each not in losers)
            losers = [each for each in losers if self._cost(each) >= dearest]
        # The runner-up stays until the winner has been held against it.
        await self._drop(
            [each for each in losers if not (is_last and each is halving.ranked(racing)[1])]
        )

    def _cost(self, candidate: Candidate) -> tuple[float, float]:
        """The GPU memory that it needs: its GPUs, and then the bytes of its weights."""
        model = self._ledger.submissions.get(candidate.submission_id)
        return (model.gpus, model.artifact["bytes"]) if model.artifact else (float("inf"), 0)

    async def _hold_against(self, name: str, own: Candidate, rival: str, span: Span) -> Counts:
        earlier = self._ledger.evaluations.find(f"{self._selection.run_id}:{name}")
        for model in () if earlier and earlier.status == "done" else (rival, own.submission_id):
            await self._stays.answer(model, span)
        return (await self._evaluate(name, [own.submission_id], span, rival)).results[0]

    async def _cheapest(self, racing: list[Candidate], span: Span) -> tuple[Candidate, str] | None:
        best, margin = racing[0], self._wanted.margin
        cheaper = sorted((e for e in racing if self._cost(e) < self._cost(best)), key=self._cost)
        for number, each in enumerate(cheaper, 1):
            self._save(f"Testing whether {each.source} is no worse than {best.source}.")
            counts = await self._hold_against(f"cheaper-{number}", each, best.submission_id, span)
            level, error_rate = counts.ties + counts.flips, statistics.ERROR_RATE / len(cheaper)
            if statistics.is_no_worse(counts.wins, level, counts.losses, margin, error_rate):
                return each, (
                    f"It is the cheapest that is at most {100 * margin:g} points worse than the "
                    f"best, {best.source}: it {_score(counts)}."
                )
        return None

    def _verdict(self, counts: Counts) -> Verdict:
        if statistics.is_better(counts.wins, counts.losses):
            return "better"
        if statistics.is_no_worse(
            counts.wins, counts.ties + counts.flips, counts.losses, self._wanted.margin
        ):
            return "no_worse"
        return "no_better" if statistics.is_no_better(counts.wins, counts.losses) else "undecided"

    async def _choose(self, fresh: Span) -> tuple[Candidate, Verdict, list[str]]:
        racing, against, said = halving.ranked(self._in_race()), self._selection.against, []
        winner: Candidate = racing[0]
        verdict: Verdict = "alone"
        if self._wanted.prefer == "cheapest":
            middle = (fresh[0] + fresh[1]) // 2 if against else fresh[1]
            if found := await self._cheapest(racing, (fresh[0], middle)):
                winner, verdict, said = found[0], "no_worse", [found[1]]
            else:
                said.append("No cheaper candidate was shown to be no worse.")
            fresh = (middle, fresh[1]) if against else fresh
        if racing[1:] and verdict == "alone":
            second = racing[1]
            self._save(f"Confirming {winner.source} on fresh rows.")
            counts = await self._hold_against("runner-up", winner, second.submission_id, fresh)
            verdict = self._verdict(counts)
            said.append(f"Against the runner-up, {second.source}, it {_score(counts)}.")
            tie_break = (
                "the later training step, or else by their order"
                if winner.score == second.score
                else "the higher score in the rounds"
            )
            said.append(
                "It is better."
                if verdict == "better"
                else f"The two cannot be told apart, and the tie was broken by {tie_break}."
            )
        # Those that are left stay in the race on record, so that a new try chooses as this one.
        for each in self._selection.ranking:
            if each is not winner:
                await asyncio.to_thread(drop, self._installation, self._selection, each)
        if against and against != winner.submission_id:
            self._save(f"Confirming {winner.source} against {self._wanted.against}.")
            counts = await self._hold_against("confirmation", winner, against, fresh)
            verdict = self._verdict(counts)
            shown = (
                "not shown to be better" if verdict == "undecided" else verdict.replace("_", " ")
            )
            said.append(f"Against {self._wanted.against} it {_score(counts)}, and is {shown}.")
        return winner, verdict, said

    async def run(self) -> None:
        selection, rows = self._selection, self._ledger.sets.by_id(self._selection.set_id)
        racers = sum(not each.is_baseline for each in selection.ranking)
        share = 0.6 if self._wanted.prefer == "best" else 0.3
        spans, fresh = halving.schedule(max(racers, 2), rows.distinct_rows, share)
        for number in range(len(spans)):
            await self._round(number, spans)
        winner, selection.verdict, said = await self._choose(fresh)
        others = [each for each in halving.ranked(selection.ranking) if each is not winner]
        selection.ranking = [winner, *others]
        for each in selection.ranking[1:]:
            each.is_out = True
        selection.winner = winner.submission_id
        self._save(" ".join([f"{winner.source} wins.", *said]))


def run_race(installation: Installation, selection_id: str) -> None:
    """Do one try. An error that another try may get past is left in its reason, and raised."""
    selections = installation.ledger.selections
    if (selection := selections.get(selection_id)).status != "pending" or selection.winner:
        return

    async def run() -> None:
        async with open_session(installation) as session:
            await _Race(session, selection).run()

    try:
        asyncio.run(run())
    except CancelledError as error:
        logger.info("%s", error.message)
    except PaddockError as error:
        selection.reason = error.with_hint
        selections.save(selection)
        raise
