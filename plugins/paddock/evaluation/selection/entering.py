"""Start a selection, and register its candidates as submissions."""

import re
import secrets
import time
from collections.abc import Iterator

from paddock.arena.board import Board
from paddock.errors import InputError, NotFoundError
from paddock.evaluation.request import SelectionRequest
from paddock.evaluation.scorers.choosing import choose_scorer
from paddock.evaluation.selection.halving import FEWEST_ROWS
from paddock.evaluation.starting import usable_set
from paddock.installation import Installation
from paddock.ledger import Ledger
from paddock.ledger.selections import Candidate, Selection
from paddock.ledger.state import Json, Submission, iso_time
from paddock.ledger.tokens import Caller
from paddock.lifecycle.submit.admission import admit, without_defaults
from paddock.settings import Settings
from paddock.submission.grid import MAX_GRID, grid
from paddock.submission.names import FILE
from paddock.submission.request import Request
from paddock.weights.source.checkpoints import checkpoint_folders, training_step

# How a source is shown, and either its new request or the submission that it is.
_Entry = tuple[str, Request | Submission]


def _entries(
    ledger: Ledger, source: str, request: Json, vary: list[str], settings: Settings
) -> Iterator[_Entry]:
    """A submission enters as it is, unless it is to be varied."""
    fields = request | {"model_repo": source}
    if "/" not in source:
        try:
            found = ledger.submissions.get(source)
        except NotFoundError as error:
            raise InputError(error.message, "A source is an id, `org/name` or a folder.") from None
        if not vary:
            if found.status not in ("pending", "deployed"):
                raise InputError(f"{source} is {found.status}, not deployed.", "Redeploy it first.")
            yield source, found
            return
        fields = without_defaults(found, settings).model_dump(mode="json") | request
        fields["revision"] = found.revision or "main" if "://" not in found.model_repo else "main"
    paths = [typed.partition("=")[0].strip() for typed in vary]
    for each in grid(fields, vary):
        values = (f" {path}={_at(each, path)}" for path in paths)
        yield source.removeprefix(FILE) + "".join(values), admit(each, settings)


def _at(request: Json, path: str) -> object:
    name, _, rest = path.partition(".")
    return _at(request[name], rest) if rest else request[name]


def start_selection(
    ledger: Ledger,
    board: Board,
    settings: Settings,
    wanted: SelectionRequest,
    caller: Caller,
    run_id: str,
) -> Selection:
    """Check all that can be checked without reading a repo, and store the selection."""
    rows, is_admin = usable_set(ledger, wanted.set, caller), caller.role == "admin"
    if rows.distinct_rows < FEWEST_ROWS:
        raise InputError(f"A selection needs a set of {FEWEST_ROWS} different rows or more.")
    acting = settings.acting_for(admin=is_admin)
    entries = [
        e
        for source in wanted.sources
        for _, e in _entries(ledger, source, wanted.request, wanted.vary, acting)
    ]
    if wanted.baseline:
        entries += [
            e for _, e in _entries(ledger, wanted.baseline, _for_baseline(wanted), [], acting)
        ]
    against = board.submission_named(wanted.against) if wanted.against else None
    entries += ledger.submissions.named([against] if against else [])
    requests = [each if isinstance(each, Request) else each.request for each in entries]
    judge, _ = choose_scorer(wanted, rows, requests, settings, is_admin=is_admin)
    selection = Selection(
        selection_id=secrets.token_hex(6),
        run_id=run_id,
        time=iso_time(time.time()),
        started_by=caller.name,
        by_admin=is_admin,
        request=wanted.model_dump(mode="json") | {"judge": judge},
        set=rows.name,
        set_version=rows.version,
        set_id=rows.id,
        against=against,
    )
    ledger.selections.add(selection)
    return selection


def _for_baseline(wanted: SelectionRequest) -> Json:
    """The candidates' request, without what only fits their own repos."""
    return {
        k: v for k, v in wanted.request.items() if k not in ("revision", "subfolder", "base_model")
    }


def _with_checkpoints(
    installation: Installation, entry: _Entry, settings: Settings
) -> list[_Entry]:
    """A repo of `checkpoint-*` folders stands for each of them."""
    label, request = entry
    if not isinstance(request, Request) or request.subfolder:
        return [entry]
    folders = checkpoint_folders(
        request.model_repo, request.revision, settings, installation.s3_client
    )
    return [
        (
            re.sub(r"(?= \S+=|$)", f"/{folder}", label, count=1) if folder else label,
            request.model_copy(update={"subfolder": folder}),
        )
        for folder in folders or [None]
    ]


def register_candidates(installation: Installation, selection_id: str) -> list[str]:
    """Return the ids of the submissions whose runs are to be triggered. It can run twice."""
    ledger = installation.ledger
    selection = ledger.selections.get(selection_id)
    if selection.status == "pending" and not selection.ranking:
        selection.ranking, selection.reason = (
            _register(installation, selection),
            "Deploying its candidates.",
        )
        ledger.selections.save(selection)
    return [each.submission_id for each in selection.ranking if each.is_own]


def _register(installation: Installation, selection: Selection) -> list[Candidate]:
    ledger, wanted = installation.ledger, SelectionRequest.parse(selection.request)
    settings, by = installation.settings.acting_for(admin=selection.by_admin), selection.started_by
    entries = [
        each
        for source in dict.fromkeys(wanted.sources)
        for entry in _entries(ledger, source, wanted.request, wanted.vary, settings)
        for each in _with_checkpoints(installation, entry, settings)
    ]
    if (racing := len(entries)) > MAX_GRID:
        raise InputError(f"That makes {racing} candidates, and the most is {MAX_GRID}.")
    if wanted.baseline:
        entries += _entries(ledger, wanted.baseline, _for_baseline(wanted), [], settings)
    quota, candidates = None if selection.by_admin else settings.max_live_submissions, []
    for number, (label, entry) in enumerate(entries):
        request = entry if isinstance(entry, Request) else entry.request
        if isinstance(entry, Request):
            tags = request.tags | {"selection": selection.selection_id}
            owned = request.model_copy(update={"developer_uid": by, "tags": tags})
            run_id = f"select__{selection.selection_id}_{number}"
            columns = {"by_admin": selection.by_admin, "selection_id": selection.selection_id}
            name = ledger.runs.register(run_id, owned, quota, by, **columns).submission_id
        else:
            name = entry.id
        candidates.append(
            Candidate(
                submission_id=name,
                source=label,
                step=training_step(request.subfolder or request.model_repo),
                is_own=isinstance(entry, Request),
                is_baseline=number >= racing,
            )
        )
    return candidates
