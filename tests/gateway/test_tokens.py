from datetime import UTC, datetime, timedelta

import pytest

from paddock.cli.doctor import services as doctor
from paddock.installation import Installation


@pytest.mark.parametrize(("asked", "days"), [({}, 90), ({"days": None}, 90), ({"days": 400}, 400)])
def test_a_new_token_expires(gateway, asked, days):
    body = {"name": "my-app", "role": "app", **asked}
    made = gateway.client().post("/admin/tokens", json=body).json()
    left = datetime.fromisoformat(made["expires_at"]) - datetime.now(UTC)
    assert timedelta(days=days - 1) < left <= timedelta(days=days)


def test_doctor_names_the_tokens_that_expire_soon():
    installation = Installation()
    installation.ledger.tokens.create("lasting", "app")
    installation.ledger.tokens.create("ending", "app", days=3)
    finding = next(each for each in doctor.examine(installation) if each.name == "tokens")
    assert (finding.status, "ending" in finding.detail) == ("warning", True)
    assert "lasting" not in finding.detail
