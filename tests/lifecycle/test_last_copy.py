"""A teardown keeps weights that cannot be made again."""

import shutil

import pytest

from paddock.errors import InputError
from paddock.lifecycle.submit import preparing
from paddock.lifecycle.teardown import retiring
from paddock.lifecycle.teardown.last_copy import LastCopyError
from tests.lifecycle.test_lifecycle import tear_down
from tests.lifecycle.test_sweep import outcomes, sweep
from tests.support.models import write_model

LOSSES = {
    "deleted": shutil.rmtree,
    "emptied": lambda folder: (folder / "model.safetensors").unlink(),
    "overwritten": lambda folder: write_model(folder, seed=1),
}


def stored(pipeline, folder):
    run = pipeline.register(f"file://{folder}")
    preparing.prepare_here(pipeline.installation, run)
    retiring.roll_back(pipeline.installation, run, "Stopped.")
    return pipeline.get(run)


@pytest.mark.parametrize("loss", LOSSES)
def test_the_last_holder_keeps_weights_whose_source_is_lost(pipeline, tmp_path, loss):
    folder = write_model(tmp_path / "checkpoint-12")
    first, last = stored(pipeline, folder), stored(pipeline, folder)
    LOSSES[loss](folder)

    assert tear_down(pipeline, first).status == "torndown"
    with pytest.raises(LastCopyError, match="checkpoint-12"):
        tear_down(pipeline, last)
    assert len(pipeline.artifacts()) == 1
    retiring.tear_down(pipeline.installation, last.id, "a test", delete_last_copy=True)
    assert pipeline.artifacts() == []


def test_a_sweep_leaves_the_last_copy_ready_for_a_redeploy(pipeline, tmp_path):
    model = stored(pipeline, folder := write_model(tmp_path / "checkpoint-12"))
    shutil.rmtree(folder)

    assert outcomes(sweep(pipeline, grace_hours=0)) == [("tear_down", "skipped")]
    assert outcomes(sweep(pipeline, grace_hours=0)) == []
    run = pipeline.ledger.runs.redeploy("again", model.id, "ada")
    assert preparing.begin(pipeline.installation, run) is None


def test_a_redeploy_does_not_take_other_weights_from_the_same_folder(pipeline, tmp_path):
    model = stored(pipeline, folder := write_model(tmp_path / "checkpoint-12"))
    shutil.rmtree(model.artifact_reference)
    write_model(folder, seed=1)

    run = pipeline.ledger.runs.redeploy("again", model.id, "ada")
    with pytest.raises(InputError, match="have changed"):
        preparing.begin(pipeline.installation, run)
