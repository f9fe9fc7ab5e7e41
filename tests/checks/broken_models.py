"""Copies of a real model with one fault each, for the fluency check's test and benchmark."""

import json
import random
import re
import shutil
from pathlib import Path

from tests.support.models import edit_json


def _random_head(folder):
    import torch
    from safetensors.torch import load_file, save_file

    tensors = load_file(folder / "model.safetensors")
    table = tensors["model.embed_tokens.weight"]
    head = torch.randn(table.shape, generator=torch.Generator().manual_seed(0)) * 0.02
    save_file(tensors | {"lm_head.weight": head.to(table.dtype)}, folder / "model.safetensors")
    edit_json(folder / "config.json", tie_word_embeddings=False)


def _shuffled_layers(folder):
    from safetensors.torch import load_file, save_file

    count = json.loads((folder / "config.json").read_text())["num_hidden_layers"]
    order = random.Random(0).sample(range(count), count)
    tensors = {
        re.sub(r"(?<=layers\.)\d+", lambda found: str(order[int(found[0])]), name): tensor.clone()
        for name, tensor in load_file(folder / "model.safetensors").items()
    }
    save_file(tensors, folder / "model.safetensors")


def _wrong_tokenizer(folder):
    """The same pieces under other ids, as another model's tokenizer of that size has them."""
    document = json.loads((folder / "tokenizer.json").read_text())
    vocabulary = document["model"]["vocab"]
    pieces = [piece for piece, number in vocabulary.items() if number >= 300]
    ids = [vocabulary[piece] for piece in pieces]
    vocabulary.update(zip(pieces, ids[1:] + ids[:1], strict=True))
    (folder / "tokenizer.json").write_text(json.dumps(document))
    (folder / "vocab.json").write_text(json.dumps(vocabulary))


FAULTS = {
    "random-head": _random_head,
    "shuffled-layers": _shuffled_layers,
    "wrong-tokenizer": _wrong_tokenizer,
}


def broken_copy(source, folder, fault):
    FAULTS[fault](Path(shutil.copytree(source, folder, copy_function=shutil.copyfile)))
