"""Checkpoints that are submitted where training wrote them."""

import pytest

from paddock.errors import InputError, PaddockError
from paddock.lifecycle.submit.admission import admit
from paddock.settings import Settings
from paddock.store.location import open_location
from paddock.submission.names import submission_id
from paddock.weights.plan import make_plan
from paddock.weights.prepare import prepare
from tests.lifecycle.test_lifecycle import tear_down
from tests.support.models import write_model


def upload(s3_server, folder, uri):
    location = open_location(uri, s3_server.client)
    for file in folder.iterdir():
        location.write_bytes(file.name, file.read_bytes())
    return location


@pytest.mark.slow
def test_a_checkpoint_is_keyed_by_content_and_left_as_it_is(pipeline, s3_server, tmp_path):
    root, installation = s3_server.new_uri(), pipeline.installation
    installation.settings, installation.s3_client = (
        Settings(source_prefixes=[root]),
        s3_server.client,
    )
    folder = write_model(tmp_path / "saved")
    source = upload(s3_server, folder, f"{root}/sft/checkpoint-5")
    upload(s3_server, folder, f"{root}/copy/final").write_bytes("optimizer.pt", b"state")
    before = list(source.objects())

    first = pipeline.deploy(f"{root}/sft/checkpoint-5/")
    copy = pipeline.deploy(f"{root}/copy", subfolder="final")
    assert first.id == submission_id("sft/checkpoint-5", 1)
    assert (copy.artifact["uri"], copy.artifact["cache_hit"]) == (first.artifact["uri"], True)
    tear_down(pipeline, first), tear_down(pipeline, copy)
    assert (list(source.objects()), pipeline.artifacts()) == (before, [])

    upload(s3_server, write_model(tmp_path / "later", seed=1), source.uri)
    with pytest.raises(InputError, match=f"and not {first.revision}"):
        pipeline.deploy(first.model_repo, revision=first.revision)
    assert pipeline.deploy(first.model_repo).artifact["uri"] != first.artifact["uri"]


@pytest.mark.slow
def test_weights_that_are_overwritten_during_a_prepare_make_no_artifact(s3_server, tmp_path):
    uri, settings = s3_server.new_uri(), Settings()
    upload(s3_server, write_model(tmp_path / "saved"), uri)
    plan = make_plan(uri, settings=settings, s3_client=s3_server.client)
    upload(s3_server, write_model(tmp_path / "later", seed=1), uri)
    with pytest.raises(PaddockError, match="overwritten"):
        prepare(plan, open_location(str(tmp_path / "out")), settings=settings)


@pytest.mark.parametrize(
    "source",
    ["s3://runs/team-b/x", "s3://runs/team/../x", "s3://runs/team//x", "s3://key:secret@runs/team"],
)
def test_only_what_is_under_an_allowed_prefix_is_admitted(source):
    settings = Settings(source_prefixes=["s3://runs/team"])
    assert admit({"model_repo": "s3://runs/team/x"}, settings)
    with pytest.raises(InputError, match="model_repo"):
        admit({"model_repo": source}, settings)
