"""What to do about a deployed model whose service is down. Each sweep hands this to the next."""

from typing import Literal

from pydantic import BaseModel

from paddock.ledger.state import Submission
from paddock.platforms.service import Observation

Remedy = Literal["alert", "bring_back", "restart", "deactivate"]


class Outage(BaseModel, frozen=True):
    attempt: int
    cause: str
    # False for a service that waits for a node, or that answers with fewer replicas than it should.
    is_restartable: bool
    # Both count from its start, and then from its first remedy.
    since: float
    sweeps: int = 0
    has_had_remedy: bool = False


def follow(
    earlier: Outage | None, submission: Submission, seen: Observation, now: float, patience: float
) -> tuple[Outage, Remedy | None]:
    """A service gets one new start, and `patience` seconds for each. Then it gives up its GPUs."""
    is_restartable = seen.state == "failed" or not (seen.state == "ready" or seen.lacks_a_node)
    outage = fresh = Outage(
        attempt=submission.attempt,
        cause=seen.detail or "its service has vanished",
        is_restartable=is_restartable,
        since=now,
    )
    if earlier and (earlier.attempt, earlier.is_restartable) == (fresh.attempt, is_restartable):
        outage = earlier.model_copy(update={"cause": fresh.cause, "sweeps": earlier.sweeps + 1})
    remedied = fresh.model_copy(update={"has_had_remedy": True})
    # Time alone would count against a model the hours in which all of Paddock was down.
    is_overdue = now - outage.since > patience and outage.sweeps >= 2
    if not is_restartable:
        return (remedied, "alert") if is_overdue and not outage.has_had_remedy else (outage, None)
    if is_overdue and outage.has_had_remedy and not (submission.is_spared or submission.blends):
        return outage, "deactivate"
    if seen.state == "starting" and not is_overdue:
        return outage, None
    if is_overdue or not outage.has_had_remedy:
        outage = remedied
    return outage, "bring_back" if seen.state in ("absent", "failed") else "restart"
