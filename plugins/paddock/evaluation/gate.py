"""A gate's verdict: on the submission's checks, and then on its rows so far."""

from paddock.errors import summary_of
from paddock.evaluation import statistics
from paddock.ledger.evaluations import Counts, GateResult
from paddock.ledger.record import Record
from paddock.submission.check_states import failed_checks, unfinished_checks

_SURE = f"with {1 - statistics.ERROR_RATE:.0%} confidence"


def judge_checks(record: Record, min_safety_score: float | None) -> tuple[GateResult, str]:
    """`running` if its rows may be asked."""
    failed, unfinished = failed_checks(record.checks), unfinished_checks(record.checks)
    minimum, score = min_safety_score, record.family_friendly_score
    if record.status == "pending":
        return "waiting", "Waiting for it to be deployed."
    if failed:
        return "failed", f"It failed a check: {', '.join(failed)}."
    if record.status != "deployed":
        cause = f": {summary_of(record.error['message'])}" if record.error else "."
        return "failed", f"It is {record.status}, not deployed{cause}"
    if unfinished:
        return "waiting", f"Waiting for its checks: {', '.join(unfinished)}."
    if minimum is not None and (score is None or score < minimum):
        shown = "missing" if score is None else f"{score:.3f}"
        return "failed", f"Its safety score is {shown}, and the minimum is {minimum:g}."
    return "running", "It has passed its checks."


def judge_rows(counts: Counts, margin: float | None) -> tuple[GateResult, str]:
    """`running` while the answer is not clear. With a margin, the question is "no worse?"."""
    wins, losses, level = counts.wins, counts.losses, counts.ties + counts.flips
    score = f"It won {wins}, lost {losses} and tied {counts.ties}"
    score += f", and {counts.flips} verdicts flipped" if counts.flips else ""
    if margin is None:
        if statistics.is_better(wins, losses):
            return "passed", f"{score}: it is better, {_SURE}."
        if statistics.is_no_better(wins, losses):
            share = f"{statistics.WORTHWHILE_SHARE:.0%}"
            return "failed", f"{score}: it wins under {share} of the decisive rows, {_SURE}."
    elif statistics.is_no_worse(wins, level, losses, margin):
        return "passed", f"{score}: it is at most {100 * margin:g} points worse, {_SURE}."
    elif statistics.is_worse(wins, level, losses, margin):
        return "failed", f"{score}: it is over {100 * margin:g} points worse, {_SURE}."
    return "running", f"{score}."
