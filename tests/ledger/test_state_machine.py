"""Any order of calls, also from stale runs and stale plans, against a model of the statuses."""

import tempfile
import uuid
from dataclasses import dataclass, field

import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import Bundle, RuleBasedStateMachine, invariant, rule

from paddock.errors import ConflictError
from paddock.ledger import Ledger
from paddock.ledger.pool import Pool
from paddock.ledger.runs import OwnershipLostError
from paddock.ledger.services import Need
from paddock.submission.request import parse_request

pytestmark = pytest.mark.slow
CEILING, ROOM = 2, 3


@dataclass
class Expected:
    history: list = field(default_factory=lambda: ["pending"])
    attempt: int = 1
    pinned: bool = False
    rolling_back: bool = False
    tearing_down: bool = False
    artifact: str | None = None
    # The service's name, and the attempt that took it.
    holds: tuple | None = None

    @property
    def service(self):
        return self.holds and self.holds[0]

    @property
    def status(self):
        return self.history[-1]


class LedgerMachine(RuleBasedStateMachine):
    runs = Bundle("runs")

    def __init__(self):
        super().__init__()
        self.folder = tempfile.TemporaryDirectory()
        self.ledger = Ledger(f"sqlite:///{self.folder.name}/ledger.db")
        self.expected = {}

    def teardown(self):
        self.ledger.database.engine.dispose()
        self.folder.cleanup()

    def is_current(self, run):
        model = self.expected[run.submission_id]
        return (model.status, model.attempt) == ("pending", run.attempt)

    def owning(self, run, action):
        """The model if the run may act. Else None, once the ledger has refused it too."""
        model = self.expected[run.submission_id]
        if self.is_current(run) and not model.rolling_back:
            action()
            return model
        with pytest.raises(OwnershipLostError):
            action()
        return None

    @rule(target=runs, repo=st.sampled_from(["a/b", "a/B", "c/d"]))
    def register(self, repo):
        request, run_id = parse_request({"model_repo": repo, "developer_uid": "ada"}), uuid.uuid4()
        run = self.ledger.runs.register(run_id.hex, request)
        assert self.ledger.runs.register(run_id.hex, request) == run
        assert run.submission_id not in self.expected
        self.expected[run.submission_id] = Expected()
        return run

    @rule(run=runs, key=st.sampled_from("xy"))
    def refer(self, run, key):
        if model := self.owning(run, lambda: self.ledger.artifacts.refer(run, "s", key, key)):
            model.artifact = key

    @rule(
        run=runs, uri=st.sampled_from("xy"), context=st.integers(1, 2), is_dedicated=st.booleans()
    )
    def claim(self, run, uri, context, is_dedicated):
        name, services = run.submission_id, self.ledger.services
        if not (model := self.owning(run, lambda: self.ledger.runs.check(run))):
            return
        self.leave_as(name, run.attempt - 1, finishes=True)
        need = Need(uri, "engine", context, 1, {}, is_dedicated=is_dedicated)
        if services.claim(run, need, pool=Pool(CEILING), max_holders=ROOM) and not model.holds:
            service = self.ledger.submissions.get(name).service
            assert service.holders == [name] or need.is_met_by(service)
            assert service.holders == [name] or service.state == "open"
            model.holds = (service.name, run.attempt)

    def leave_as(self, name, attempt, finishes):
        model = self.expected[name]
        is_held = model.holds and model.holds[1] <= attempt
        holders = [each for each in self.expected.values() if each.service == model.service]
        last = self.ledger.services.leave_if_shared(name, attempt)
        assert (last is not None) == bool(is_held and len(holders) == 1)
        if finishes:
            self.ledger.services.forget(name, attempt)
        if is_held and (finishes or last is None):
            model.holds = None

    @rule(run=runs, finishes=st.booleans())
    def leave(self, run, finishes):
        """Also late, and cut short before the service is deleted."""
        model = self.expected[run.submission_id]
        if model.attempt > run.attempt or model.status not in ("pending", "deployed"):
            self.leave_as(run.submission_id, run.attempt, finishes)

    @rule(run=runs)
    def mark_deployed(self, run):
        if model := self.owning(run, lambda: self.ledger.runs.mark_deployed(run)):
            model.history.append("deployed")

    @rule(run=runs, finishes=st.booleans())
    def roll_back(self, run, finishes):
        model, is_current = self.expected[run.submission_id], self.is_current(run)
        assert (self.ledger.runs.begin_rollback(run, "A fault.") is not None) == is_current
        model.rolling_back |= is_current
        if finishes:
            self.ledger.runs.finish_rollback(run)
            model.history += ["failed"] * is_current

    @rule(run=runs)
    def retire(self, run):
        model = self.expected[run.submission_id]
        self.ledger.submissions.retire(run.submission_id, run.attempt, "a verdict")
        if (model.status, model.attempt, model.pinned) == ("deployed", run.attempt, False):
            model.history.append("inactive")

    @rule(run=runs, pinned=st.booleans())
    def pin(self, run, pinned):
        model = self.expected[run.submission_id]
        if pinned and model.tearing_down:
            with pytest.raises(ConflictError):
                self.ledger.submissions.pin(run.submission_id, pinned)
        else:
            self.ledger.submissions.pin(run.submission_id, pinned)
            model.pinned = pinned

    @rule(target=runs, run=runs)
    def redeploy(self, run):
        model, arguments = self.expected[run.submission_id], (uuid.uuid4().hex, run.submission_id)
        if model.status not in ("inactive", "failed") or model.tearing_down:
            with pytest.raises(ConflictError):
                self.ledger.runs.redeploy(*arguments, "ada")
            return run
        model.history.append("pending")
        model.attempt, model.rolling_back = model.attempt + 1, False
        return self.ledger.runs.redeploy(*arguments, "ada")

    @rule(run=runs)
    def expire(self, run):
        model = self.expected[run.submission_id]
        self.ledger.submissions.expire(run.submission_id, run.attempt)
        is_idle = model.status in ("inactive", "failed") and not model.pinned
        model.tearing_down |= is_idle and model.attempt == run.attempt

    @rule(run=runs)
    def begin_teardown(self, run):
        model = self.expected[run.submission_id]
        self.ledger.submissions.begin_teardown(run.submission_id, "a test")
        model.history += {"pending": ["failed"], "deployed": ["inactive"]}.get(model.status, [])
        model.tearing_down = True

    @rule(run=runs)
    def finish_teardown(self, run):
        name, model = run.submission_id, self.expected[run.submission_id]
        if model.tearing_down and model.status != "torndown":
            self.leave_as(name, model.attempt, finishes=True)
            if uri := model.artifact:
                model.artifact = None
                is_shared = any(other.artifact == uri for other in self.expected.values())
                assert self.ledger.artifacts.leave_if_shared(uri, name) == is_shared
                if not is_shared:
                    self.ledger.artifacts.forget(uri, name)
            model.history.append("torndown")
        self.ledger.submissions.finish_teardown(name, "a test")

    @invariant()
    def the_ledger_agrees(self):
        stored = self.ledger.submissions.named(list(self.expected))
        events = self.ledger.submissions.events(self.expected)
        for each, model in zip(stored, self.expected.values(), strict=True):
            assert [event.status for event in events[each.id]] == model.history
            assert (each.status, each.attempt) == (model.status, model.attempt)
            assert each.artifact_reference == model.artifact
            assert each.queued_at is None or each.status == "pending"
            assert each.service_reference == model.service
        running = self.ledger.services.running()
        assert {each.name for each in running} == {each.service_reference for each in stored} - {
            None
        }
        assert all(0 < len(each.holders) <= ROOM for each in running)
        assert sum(each.gpus for each in running) <= CEILING
        recorded = {artifact.uri for artifact in self.ledger.artifacts.all()}
        assert {model.artifact for model in self.expected.values()} - {None} <= recorded


LedgerMachine.TestCase.settings = settings(max_examples=30, stateful_step_count=50, deadline=None)
TestLedger = LedgerMachine.TestCase
