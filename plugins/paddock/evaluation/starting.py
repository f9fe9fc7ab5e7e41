"""Turn a request into a pending evaluation. The gateway and Airflow's form both come here."""

import random
import secrets
import time

from paddock.arena.board import Board
from paddock.arena.matchmaking import Matchmaker
from paddock.errors import ConflictError, ForbiddenError, InputError
from paddock.evaluation.request import EvaluationRequest
from paddock.evaluation.scorers.choosing import choose_scorer
from paddock.ledger import Ledger
from paddock.ledger.evaluations import ASSERTIONS, Evaluation
from paddock.ledger.sets import StoredSet
from paddock.ledger.state import iso_time
from paddock.ledger.tokens import Caller
from paddock.settings import Settings
from paddock.submission.schema import FieldError

GATE_ROUND, _ROUND = 4, 16
_MAX_PAIRS = 1000


def usable_set(ledger: Ledger, reference: str, caller: Caller) -> StoredSet:
    """A named set is open to every developer, and a file in its place only to its owner."""
    if (found := ledger.sets.get(reference)).expires_at and not caller.manages(found.owner):
        raise ForbiddenError(f"The set {found.name} belongs to {found.owner}.")
    return found


def expiry(settings: Settings) -> float:
    return time.time() + settings.keep_evaluation_days * 86400


def _matchmade(board: Board, count: int) -> list[tuple[str, str]]:
    matchmaker, unscored, rng = (
        Matchmaker(board.judgement()),
        board.awaiting_safety(),
        random.Random(),
    )
    pairs = [matchmaker.pick(rng, unscored) for _ in range(min(count, _MAX_PAIRS))]
    if pairs[0] is None:
        raise ConflictError("A battle needs two deployed models that have their safety scores.")
    return list(filter(None, pairs))


def _require_fit(ledger: Ledger, evaluation: Evaluation, caller: Caller, is_named: bool) -> None:
    models = ledger.submissions.named(evaluation.models)
    own = [each for each in models if each.id in evaluation.submission_ids and is_named]
    if caller.role != "admin" and not any(caller.manages(each.developer_uid) for each in own):
        raise ForbiddenError("A developer can evaluate only with a submission of their own.")
    for each in models:
        # A gate says of its own model that it has failed.
        is_gated = evaluation.kind == "gate" and each.id != evaluation.against
        if each.status not in ("pending", "deployed") and not is_gated:
            raise InputError(f"{each.id} is {each.status}, not deployed.", "Redeploy it first.")


def start_evaluation(
    ledger: Ledger,
    board: Board,
    settings: Settings,
    wanted: EvaluationRequest,
    caller: Caller,
    run_id: str,
    key_half: bytes | None = None,
) -> Evaluation:
    """Check the request, fill in its defaults, and store it. A run gets only one."""
    rows, is_admin = usable_set(ledger, wanted.set, caller), caller.role == "admin"
    ids = list(map(board.submission_named, wanted.submission_ids))
    against_name = wanted.against or ("production" if wanted.kind == "gate" else None)
    against = board.submission_named(against_name) if against_name else None
    if len({*ids, against}) <= len(ids):
        raise InputError("A model cannot be compared with itself.", "Name each one once.")
    pairs, count = [], wanted.battles or rows.distinct_rows
    if wanted.kind == "battles":
        pairs = [(ids[0], ids[1])] if ids else _matchmade(board, count)
        ids = ids or sorted({name for pair in pairs for name in pair})
    requests = (each.request for each in ledger.submissions.named([*ids, *filter(None, [against])]))
    judge, notes = choose_scorer(wanted, rows, requests, settings, is_admin=is_admin)
    is_graded = judge == ASSERTIONS
    if not (is_graded or against or ids[1:] or rows.with_expected):
        raise FieldError({"against": f"{judge} compares replies, and the rows have no `expected`"})
    if repeats := rows.rows - rows.distinct_rows:
        notes.append(f"{repeats} rows repeat earlier ones, and count once.")
    evaluation = Evaluation(
        **wanted.model_dump(include={"kind", "judge_url", "rubric", "margin", "timeout"}),
        evaluation_id=secrets.token_hex(6),
        time=iso_time(time.time()),
        started_by=caller.name,
        run_id=run_id,
        submission_ids=ids,
        against=against,
        against_name=against_name,
        set=rows.name,
        set_version=rows.version,
        set_id=rows.id,
        span=(0, rows.distinct_rows),
        judge=judge,
        notes=notes,
        is_graded=is_graded,
        greedy=is_graded if wanted.greedy is None else wanted.greedy,
        concurrency=wanted.concurrency or (GATE_ROUND if wanted.kind == "gate" else _ROUND),
        pairs=pairs,
        battles=count if pairs else 0,
        is_public=bool(pairs) and is_admin and not wanted.private,
        result="waiting" if wanted.kind == "gate" else None,
        texts_expire_at=expiry(settings),
    )
    _require_fit(ledger, evaluation, caller, bool(wanted.submission_ids))
    return ledger.evaluations.add(evaluation, key_half)
