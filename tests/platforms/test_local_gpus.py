import pytest

from paddock.engines.transformers import TransformersEngine
from paddock.errors import PermanentError
from paddock.lifecycle.teardown import retiring
from paddock.platforms import local_gpus
from tests.support.fixtures import STUB_SPEC


def test_gpus_come_from_the_variable_or_else_from_nvidia_smi(monkeypatch, tmp_path):
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    monkeypatch.setenv("PATH", str(tmp_path))
    assert local_gpus.choose(2, set()) == []
    (tmp_path / "nvidia-smi").write_text("#!/bin/sh\necho GPU-a; echo GPU-b\n")
    (tmp_path / "nvidia-smi").chmod(0o755)
    assert local_gpus.choose(1, {"GPU-a"}) == ["GPU-b"]
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "3, 1")
    assert local_gpus.choose(2, set()) == ["3", "1"]


def test_vllm_asks_for_gpus_of_its_own(make_service):
    assert make_service(request={"engine": "vllm"}).spec.fills_its_gpus
    assert not make_service(request={"engine": "transformers"}).spec.fills_its_gpus


@pytest.mark.slow
def test_no_two_servers_get_one_gpu(pipeline, monkeypatch):
    def gpus_of(model):
        server = pipeline.installation.platform._daemon(model.service_name).process()
        return server.environ()["CUDA_VISIBLE_DEVICES"]

    spec = STUB_SPEC.model_copy(update={"fills_its_gpus": True})
    monkeypatch.setattr(TransformersEngine, "serving_spec", lambda *_: spec)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "4,5,6")
    first, second = pipeline.deploy(gpus=2), pipeline.deploy(dedicated=True)
    assert (gpus_of(first), gpus_of(second)) == ("4,5", "6")
    with pytest.raises(PermanentError, match="leave 0 free"):
        pipeline.deploy(dedicated=True)
    retiring.tear_down(pipeline.installation, first.id, "a test")
    assert gpus_of(pipeline.deploy(dedicated=True)) == "4"
