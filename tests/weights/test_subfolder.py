"""A trainer's output folder, pushed as it is."""

import pytest

from paddock.errors import InputError
from paddock.settings import Settings
from paddock.store.location import open_location
from paddock.store.manifest import read_manifest
from paddock.weights.prepare import prepare
from paddock.weights.source.find import fetch_tokenizer
from tests.support.models import write_adapter, write_model, write_tokenizer

DEEP = "runs/sft/checkpoint-1000"


@pytest.fixture
def output(tmp_path):
    write_model(tmp_path / "output/checkpoint-500", shards=2)
    write_model(tmp_path / "output" / DEEP, seed=1)
    return tmp_path / "output"


@pytest.fixture(params=["folder", "hub"])
def source(request, hub, output):
    hub.add("org/run", output)
    return output if request.param == "folder" else "org/run"


@pytest.mark.parametrize("subfolder", [None, "checkpoint-50"])
def test_the_error_lists_the_folders_that_have_a_checkpoint(source, plan, subfolder):
    with pytest.raises(InputError, match=f"checkpoint: checkpoint-500, {DEEP}") as refusal:
        plan(source, subfolder=subfolder)
    assert "subfolder" in refusal.value.hint


def test_each_subfolder_is_a_model_of_its_own(source, output, plan, dest):
    made = plan(source, subfolder=DEEP, mode="none")

    prepare(made, open_location(str(dest)), settings=Settings())

    for path in (output / DEEP).iterdir():
        assert (dest / path.name).read_bytes() == path.read_bytes()
    manifest = read_manifest(open_location(str(dest)))
    assert (manifest.source, manifest.subfolder) == (str(source), DEEP)
    assert made.key != plan(source, subfolder="checkpoint-500", mode="none").key


@pytest.mark.parametrize("subfolder", ["../output/checkpoint-500", "/etc"])
def test_a_subfolder_stays_inside_its_repo(output, plan, subfolder):
    with pytest.raises(InputError, match="not a path inside"):
        plan(output, subfolder=subfolder)


def test_a_checkpoint_without_a_tokenizer_gets_the_one_above_it(output, model, plan, dest):
    write_tokenizer(output, chat_template="the run's own")
    write_adapter(output / "lora", str(model))

    fetch_tokenizer(output, dest, revision="main", subfolder="lora", settings=Settings())

    assert (dest / "chat_template.jinja").read_text() == "the run's own"
    assert "lora has no tokenizer" in plan(output, subfolder="lora").warnings[0]
