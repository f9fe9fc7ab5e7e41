"""What a request says about its source reaches the prepare stage."""

import pytest

from paddock.errors import ConflictError, InputError
from paddock.ledger.record import build_record
from paddock.lifecycle.submit import preparing, registering
from paddock.store.location import open_location
from paddock.weights.prepare import prepare
from tests.support.llamacpp import convertible_model, put_on_path
from tests.support.models import rewrite_tensors, write_adapter, write_model


def test_a_subfolder_is_prepared_and_its_warnings_reach_the_record(pipeline):
    folder = write_model(pipeline.models / "acme/run/final")
    rewrite_tensors(folder, lambda t: [t._replace(name=f"_orig_mod.{t.name}")])
    run = pipeline.register("acme/run", subfolder="final")

    preparing.prepare_here(pipeline.installation, run)

    record = build_record(pipeline.get(run), [], pipeline.installation.settings)
    assert record.artifact
    assert "_orig_mod" in record.warnings[0]


def test_base_model_replaces_the_base_that_an_adapter_names(pipeline):
    pipeline.model("acme/base")
    write_adapter(pipeline.models / "acme/lora", "/scratch/gone")
    run = pipeline.register("acme/lora", base_model="acme/base", adapter_mode="merge")

    assert preparing.begin(pipeline.installation, run).plan.base_model == "acme/base"


def test_a_developer_reads_a_private_repo_only_where_it_is_listed(pipeline, hub, tmp_path):
    installation = pipeline.installation
    hub.add("acme/secret", write_model(tmp_path / "secret"), private=True)
    hub.add("eve/lora", write_adapter(tmp_path / "lora", "acme/secret"))

    def begin(repo, by_admin):
        run = registering.register(installation, f"{repo} {by_admin}", {"model_repo": repo}, "eve")
        pipeline.ledger.runs.update(run, by_admin=by_admin)
        return preparing.begin(installation, run)

    assert begin("acme/secret", by_admin=True)
    for repo in ("acme/secret", "eve/lora"):
        with pytest.raises(InputError, match="acme/secret is private"):
            begin(repo, by_admin=False)
    installation.settings.private_repos = ["Acme/*"]
    assert begin("acme/secret", by_admin=False)


def test_a_refused_conf_leaves_a_failed_submission_that_cannot_be_deployed(pipeline):
    with pytest.raises(InputError):
        registering.register(pipeline.installation, "run", {"model_repo": "a/b", "gpu": 1}, "ada")

    refused = pipeline.get(pipeline.ledger.runs.find("run"))
    record = build_record(refused, [], pipeline.installation.settings)
    assert (record.status, "did you mean `gpus`" in record.error["message"]) == ("failed", True)
    with pytest.raises(ConflictError):
        pipeline.ledger.runs.redeploy("again", refused.id, "ada")


@pytest.mark.slow
def test_a_repo_of_gguf_files_is_served_by_llamacpp(pipeline, tmp_path, smollm, monkeypatch):
    put_on_path(monkeypatch)
    settings, source = pipeline.installation.settings, convertible_model(tmp_path / "m", smollm)
    settings.fluency_check = False
    plan = preparing.make_plan(source, weight_format="gguf", settings=settings)
    prepare(plan, open_location(str(tmp_path / "made")), settings=settings)
    (repo := pipeline.models / "acme/gguf").mkdir(parents=True)
    (tmp_path / "made/model.gguf").rename(repo / "tiny-Q8_0.gguf")

    submission = pipeline.deploy("acme/gguf")

    assert (submission.status, submission.request.engine) == ("deployed", "llamacpp")
