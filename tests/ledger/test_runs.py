import uuid
from concurrent.futures import ThreadPoolExecutor

import pytest

from paddock.errors import ConflictError, NotFoundError
from paddock.ledger.record import build_record, model_size
from paddock.ledger.runs import OwnershipLostError, QuotaError
from paddock.settings import Settings
from paddock.submission.request import parse_request
from tests.support.needs import reference_runs


def register(ledger, repo="acme/tiny", run_id=None, max_live=None):
    request = parse_request({"model_repo": repo, "developer_uid": "ada"})
    return ledger.runs.register(run_id or uuid.uuid4().hex, request, max_live)


def history(ledger, run):
    events = ledger.submissions.events([run.submission_id])[run.submission_id]
    return [event.status for event in events]


def at_once(count, action):
    with ThreadPoolExecutor(count) as pool:
        return list(pool.map(lambda _: action(), range(count)))


def test_twenty_submissions_at_once_get_twenty_versions(ledger):
    runs = at_once(20, lambda: register(ledger))
    assert sorted(ledger.submissions.get(r.submission_id).version for r in runs) == [*range(1, 21)]


def test_registering_is_idempotent_on_the_run_id(ledger):
    assert len(set(at_once(5, lambda: register(ledger, run_id="same")))) == 1
    assert ledger.submissions.page(None, 10, 0)[1] == 1


def test_the_version_skips_a_name_that_another_repo_has_taken(ledger, monkeypatch):
    monkeypatch.setattr("paddock.submission.names.submission_id", lambda repo, n: f"same_1_v{n}")
    ids = [register(ledger, repo).submission_id for repo in ("a/one", "a/two", "a/one")]
    assert ids == ["same_1_v1", "same_1_v2", "same_1_v3"]


def test_two_teardowns_at_once_log_one_event(ledger):
    run = register(ledger)
    ledger.runs.mark_deployed(run)

    def tear_down():
        ledger.submissions.begin_teardown(run.submission_id, "a test")
        ledger.submissions.finish_teardown(run.submission_id, "a test")

    at_once(8, tear_down)
    assert history(ledger, run) == ["pending", "deployed", "inactive", "torndown"]
    lines = [line.text for line in ledger.logs.read(run.submission_id)]
    assert lines.count(f"{run.submission_id} status is now torndown due to a test") == 1


def test_a_teardown_takes_a_pending_submission_from_its_run_for_good(ledger):
    run = register(ledger)
    assert ledger.submissions.begin_teardown(run.submission_id, "a test").status == "failed"
    with pytest.raises(OwnershipLostError):
        ledger.runs.mark_deployed(run)
    with pytest.raises(ConflictError, match="being torn down"):
        ledger.runs.redeploy("again", run.submission_id, "ada")


def test_an_old_run_cannot_touch_a_redeploy(ledger):
    old = register(ledger)
    ledger.runs.begin_rollback(old, "It broke.")
    ledger.runs.finish_rollback(old)
    new = ledger.runs.redeploy("again", old.submission_id, "ada")
    assert ledger.runs.begin_rollback(old, "Late.") is None
    with pytest.raises(OwnershipLostError):
        ledger.runs.update(old, stage="deploy")
    assert ledger.runs.check(new).error is None
    assert history(ledger, old) == ["pending", "failed", "pending"]


def test_the_quota_counts_live_submissions_only(ledger):
    first = register(ledger, max_live=1)
    with pytest.raises(QuotaError, match="limit of 1"):
        register(ledger, max_live=1)
    ledger.submissions.begin_teardown(first.submission_id, "a test")
    assert register(ledger, max_live=1).submission_id.endswith("_v2")


def test_a_lease_has_one_holder_until_it_expires(ledger):
    uri = ledger.artifacts.refer(register(ledger), "store", "key", "store/key")
    assert sum(at_once(8, lambda: ledger.artifacts.leases.take(uri, uuid.uuid4().hex, 60))) == 1
    ledger.artifacts.leases.end(uri, ledger.artifacts.get(uri).lease_owner)
    assert ledger.artifacts.leases.take(uri, "killed", -1)
    assert ledger.artifacts.leases.take(uri, "next", 60)


def test_logs_hold_any_text_but_no_secret(ledger, monkeypatch):
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "very-secret-value")
    name = register(ledger).submission_id
    ledger.logs.append(name, f"\0 \ud800 very-secret-value hf_{'a' * 34} db://me:pw@host")
    assert ledger.logs.read(name)[-1].text == "\ufffd ? *** *** db://***@host"
    with pytest.raises(NotFoundError):
        ledger.submissions.get("\0")


def test_tokens_are_stored_hashed_and_can_be_revoked(ledger):
    token = ledger.tokens.create("ada", "developer")
    assert ledger.tokens.identify(token).name == "ada"
    with ledger.database.read() as connection:
        assert token not in str(connection.exec_driver_sql("SELECT * FROM tokens").all())
    with pytest.raises(ConflictError):
        ledger.tokens.create("ada", "admin")
    ledger.tokens.revoke("ada")
    assert ledger.tokens.identify(token) is None


def test_the_record_has_the_fields_and_values_of_the_reference(ledger):
    reference = reference_runs()["record"]
    given = {
        name: reference[name]
        for name in ("model_repo", "developer_uid", "generation_params", "formatter")
    }
    for _ in range(8):
        run = ledger.runs.register(uuid.uuid4().hex, parse_request(given))
    checkpoint = {"architecture": "Glm4MoeForCausalLM", "num_parameters": 24110003200}
    # Ten in the evening in California is the next day in UTC.
    submission = ledger.runs.update(run, checkpoint=checkpoint, created_at=1773118800.0)
    record = build_record(submission, [], Settings(internal_developers=["example"])).model_dump()
    assert record["generation_params"].pop("repetition_penalty") == 1
    unmeasured = {
        "celo_rating",
        "win_ratio",
        "family_friendly_score",
        "family_friendly_standard_error",
    }
    differing = {name for name, value in reference.items() if record[name] != value}
    assert differing == unmeasured | {
        "status",
        "timestamp",
        "num_battles",
        "num_wins",
        "ineligible_reason",
    }
    assert {record[name] for name in unmeasured} == {None}


def test_sizes_round_to_their_unit():
    assert [model_size(n) for n in (134_515_008, 999_900_000, 107_840)] == ["135M", "1B", "108K"]
