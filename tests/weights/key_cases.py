"""Repos whose files are the same on every machine, for keys that a release has computed."""

import os
import shutil

from paddock.weights.checkpoint.header import Tensor
from tests.support.models import rewrite_tensors, write_adapter, write_model, write_safetensors

HEAD = {"lm_head": (264, 64)}


def _ones(tensor):
    return b"\1" * tensor.size


def write_cases(models):
    def model(name, **options):
        return write_model(models / "org" / name, **{"content": _ones, **options})

    model("plain")
    model("sharded", shards=3)
    model("awq", quantization_config={"quant_method": "awq"})
    model("tied", tie_word_embeddings=True)
    write_adapter(models / "org/lora", "org/tied")
    write_adapter(models / "org/lora-on-own-head", "org/plain", modules=HEAD)
    shutil.copy(models / "org/sharded/model.safetensors.index.json", model("stale-index"))

    write_adapter(models / "org/lora-on-tied-head", "org/tied", modules=HEAD)
    write_adapter(models / "org/repeats", "org/plain", layer_replication=[[0, 2], [0, 1]])
    write_adapter(model("beside", content=None), "/gone")
    rewrite_tensors(model("compiled"), lambda t: [t._replace(name=f"_orig_mod.{t.name}")])
    stub = model("stub", shards=2)
    write_safetensors(stub / "model.safetensors", [Tensor("lm_head.weight", "BF16", (0,))])


def publish_cases(hub, models):
    """The key of a Hub repo follows from its commit, which is made the same for all."""
    for folder in (models / "org").iterdir():
        hub.add(name := f"org/{folder.name}", folder)
        repo = hub.repos[name]
        repo.commits["c" * 40], repo.head = repo.files, "c" * 40


def date_cases(models):
    """That of a folder follows from its files' sizes and times."""
    for path in models.rglob("*"):
        if path.is_file():
            path.write_bytes(path.read_bytes().ljust(1 << 14 if path.suffix == ".json" else 0))
            os.utime(path, (0, 0))
