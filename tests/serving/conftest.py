import contextlib

import pytest

from paddock.installation import Installation
from tests.support.fixtures import reconciling
from tests.support.servers import wait_for
from tests.support.stack import HELLO


class Served:
    """The real gateway and reconciler, over stub engines that run as processes."""

    def __init__(self, pipeline, gateway):
        self.pipeline, self.gateway, self.ledger = pipeline, gateway, pipeline.ledger
        self.admin = gateway.client()

    def ask(self, model):
        return self.admin.post(f"/models/{getattr(model, 'id', model)}/predict", json=HELLO)

    def do(self, model, action, **body):
        return self.admin.post(f"/models/{model.id}/{action}", json=body or None)

    def record(self, model):
        return self.admin.get(f"/models/{model.id}").json()

    def service(self, model):
        return self.ledger.submissions.get(model.id).service

    def process(self, model, suffix=""):
        return self.pipeline.installation.platform._daemon(model.service.name + suffix).process()

    def wait_until(self, model, phase):
        def holds():
            service = self.service(model)
            return service.phase == phase and service.held_replicas == service.replicas

        wait_for(holds, f"{model.id} to be {phase}")


@pytest.fixture
def serve(pipeline, start_gateway, monkeypatch):
    """Call it with settings."""
    monkeypatch.setattr("paddock.serving.reconciler._SETTLING_SECONDS", 0)
    monkeypatch.setattr("paddock.serving.plan._GRACE_SECONDS", (0.3, 0.3))
    monkeypatch.setattr("paddock.serving.services.ROUTING_SECONDS", 0.2)
    with contextlib.ExitStack() as stack:

        def start(reconcilers=1, **settings):
            quiet = {"fluency_check": "false", "profile_check": "false"}
            gateway = start_gateway(**quiet, **settings)
            pipeline.installation = Installation()
            for _ in range(reconcilers):
                stack.enter_context(reconciling(Installation()))
            return Served(pipeline, gateway)

        yield start
