"""What a request says about its source reaches the prepare stage."""

import pytest

from paddock.ledger.record import build_record
from paddock.lifecycle.submit import preparing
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


@pytest.mark.slow
def test_a_repo_of_gguf_files_is_served_by_llamacpp(pipeline, tmp_path, smollm, monkeypatch):
    put_on_path(monkeypatch)
    settings, source = pipeline.installation.settings, convertible_model(tmp_path / "m", smollm)
    plan = preparing.make_plan(source, weight_format="gguf", settings=settings)
    prepare(plan, open_location(str(tmp_path / "made")), settings=settings)
    (repo := pipeline.models / "acme/gguf").mkdir(parents=True)
    (tmp_path / "made/model.gguf").rename(repo / "tiny-Q8_0.gguf")

    submission = pipeline.deploy("acme/gguf")

    assert (submission.status, submission.request.engine) == ("deployed", "llamacpp")
