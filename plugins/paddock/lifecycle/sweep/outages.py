"""What to do about a deployed model whose service is down. Each sweep hands this to the next."""

from typing import Literal

from pydantic import BaseModel

from paddock.ledger.state import Submission
from paddock.platforms.service import Observation

Remedy = Literal["bring_back", "restart", "deactivate"]


class Outage(BaseModel, frozen=True):
    attempt: int
    cause: str
    # Both count from its start, and then from when the service was started anew.
    since: float
    sweeps: int = 0
    was_restarted: bool = False


def follow(
    earlier: Outage | None, submission: Submission, seen: Observation, now: float, patience: float
) -> tuple[Outage, Remedy | None]:
    """A service gets one new start, and `patience` seconds for each. Then it gives up its GPUs."""
    cause = seen.detail or "its service has vanished"
    outage = Outage(attempt=submission.attempt, cause=cause, since=now)
    if earlier and earlier.attempt == submission.attempt:
        outage = earlier.model_copy(update={"cause": cause, "sweeps": earlier.sweeps + 1})
    # Time alone would count against a model the hours in which all of Paddock was down.
    is_overdue = now - outage.since > patience and outage.sweeps >= 2
    if is_overdue and outage.was_restarted and not submission.pinned:
        return outage, "deactivate"
    if seen.state == "starting" and not is_overdue:
        return outage, None
    if is_overdue or not outage.was_restarted:
        outage = Outage(attempt=submission.attempt, cause=cause, since=now, was_restarted=True)
    return outage, "bring_back" if seen.state in ("absent", "failed") else "restart"
