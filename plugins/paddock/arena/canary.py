"""Withdraw an alias's candidate that fails clearly more often than its holder."""

from paddock.intervals import wilson_interval
from paddock.ledger import Ledger
from paddock.ledger.demand import Calls

# The rates are compared again and again, so chance alone would at last part two intervals.
_MIN_FAILURES, _MARGIN = 5, 0.03


def _failure_interval(calls: Calls) -> tuple[float, float]:
    return wilson_interval(calls.failed / sum(calls), sum(calls)) if sum(calls) else (0, 1)


def fails_more_often(candidate: Calls, holder: Calls) -> bool:
    is_apart = _failure_interval(candidate)[0] > _failure_interval(holder)[1] + _MARGIN
    return candidate.failed >= _MIN_FAILURES and is_apart


def withdraw_failing_candidates(ledger: Ledger) -> None:
    for alias in ledger.aliases.all():
        if not alias.candidate:
            continue
        calls = ledger.demand.calls_since(alias.moved_at)
        own, theirs = (calls.get(n, Calls()) for n in (alias.candidate, alias.submission_id))
        if fails_more_often(own, theirs):
            holders = f"{alias.submission_id} {theirs.failed} of {sum(theirs)}"
            reason = f"it failed {own.failed} of {sum(own)} requests, and {holders}"
            ledger.aliases.withdraw(alias, reason)
