import pytest


@pytest.mark.parametrize("share", [1, 0.1])
def test_a_model_that_cannot_answer_or_failed_a_check_is_not_promoted(gateway, stub, share):
    admin, reports = gateway.client(), gateway.ledger.reports
    old, new = gateway.deployed(stub.url), gateway.deployed(stub.url)
    admin.put("/aliases/production", json={"submission_id": old}).raise_for_status()

    def promote():
        return admin.put("/aliases/production", json={"submission_id": new, "share": share})

    stub.status = 500
    assert "cannot answer" in promote().text
    stub.status = 200
    reports.store(new, "fluency", {}, passed=False)
    assert (promote().status_code, "failed a check: fluency" in promote().text) == (409, True)
    assert len(gateway.ledger.aliases.history("production")) == 1
    reports.store(new, "fluency", {})
    # The profile only measures, and this gateway's safety check is off.
    for check in ("profile", "safety"):
        reports.store(new, check, {}, passed=False)
    assert promote().is_success
