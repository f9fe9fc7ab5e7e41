import pytest

from paddock.lifecycle.submit.admission import admit
from paddock.lifecycle.submit.templating import describe_service
from paddock.settings import load_settings


@pytest.fixture
def make_service(monkeypatch):
    monkeypatch.setenv("PADDOCK_PLATFORM", "kubernetes")

    def make(submission_id="acme-tiny_1_v1", request=None, **fields):
        settings = load_settings()
        defaults = {"installation": "ours", "attempt": 1, "gpus": 1}
        defaults["artifact_uri"] = "s3://bucket/artifacts/key/"
        request = admit({"model_repo": "acme/tiny", **(request or {})}, settings)
        return describe_service(request, submission_id, settings=settings, **defaults | fields)

    return make
