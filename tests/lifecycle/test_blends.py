"""Blends and endpoints, through the same stages as a hosted model."""

import json

import pytest

from paddock.errors import ConflictError, InputError
from paddock.lifecycle.submit import registering
from paddock.lifecycle.teardown import retiring
from paddock.settings import Settings
from tests.lifecycle.test_adapters import reply
from tests.lifecycle.test_lifecycle import tear_down
from tests.lifecycle.test_sharing import server
from tests.lifecycle.test_sweep import beat, statuses, sweep
from tests.support.servers import wait_for

pytestmark = pytest.mark.slow


def deploy(pipeline, **conf):
    name = f"run-{len(pipeline.ledger.submissions.where())}"
    return pipeline.finish(registering.register(pipeline.installation, name, conf, "ada"))


def blend_of(pipeline, *members):
    listed = [{"submission_id": each.id} for each in members]
    return deploy(pipeline, blend={"members": listed}, model_name="Our mix")


def deactivate(pipeline, submission):
    pipeline.ledger.submissions.deactivate(submission.id, "a test")
    retiring.remove_service(pipeline.installation, submission.id)


def test_a_blend_keeps_the_services_of_retired_members_until_it_goes_itself(pipeline):
    members = [pipeline.deploy(f"acme/{name}") for name in "ab"]
    blend = blend_of(pipeline, *members)
    assert (blend.id.startswith("blend-our-mix_"), blend.service, blend.gpu_hours) == (
        True,
        None,
        0,
    )
    for each in members:
        deactivate(pipeline, each)
    with pytest.raises(ConflictError, match=f"the blend {blend.id} uses it"):
        tear_down(pipeline, members[0])
    with pytest.raises(InputError, match="is inactive, not deployed"):
        blend_of(pipeline, *members)

    server(pipeline, members[0]).kill()
    wait_for(lambda: not server(pipeline, members[0]), "its death")
    assert {reply(pipeline, blend) for _ in range(6)} == {"Hello there."}
    done = sweep(pipeline, grace_hours=0)
    # Only the record of the blend that was refused goes.
    assert [each.subject.partition("_")[0] for each in done.actions] == ["refused-conf"]
    assert [each.kept_by for each in done.services] == [[blend.id]] * 2

    process = server(pipeline, members[1])
    pipeline.finish(pipeline.ledger.runs.redeploy("again", members[1].id, "ada"))
    assert server(pipeline, members[1]) == process
    deactivate(pipeline, blend)
    assert pipeline.services() == [members[1].service_name]


def test_an_endpoint_takes_no_place_and_is_never_retired(pipeline, stub, monkeypatch):
    monkeypatch.setenv("PADDOCK_ENDPOINTS", json.dumps({"big": {"url": stub.url, "model": "m"}}))
    pipeline.installation.settings = Settings()
    weak, strong, own = (
        deploy(pipeline, endpoint="big"),
        deploy(pipeline, endpoint="big"),
        pipeline.deploy(),
    )
    assert (weak.result_of("stress")["failed"], pipeline.services()) == (0, [own.service_name])
    beat(pipeline, own, weak), beat(pipeline, strong, own)
    done = sweep(pipeline, keep=1, min_battles=10)
    assert {each.submission_id: each.place for each in done.models} == {
        weak.id: None,
        strong.id: None,
        own.id: 1,
    }
    assert statuses(pipeline, weak, strong, own) == ["deployed"] * 3
    assert tear_down(pipeline, weak).status == "torndown"
