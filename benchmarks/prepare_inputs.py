"""The synthetic checkpoints of the prepare benchmark."""

import functools
import itertools

import numpy as np

from tests.support.models import to_bytes, write_model

# TinyLlama 1.1B's shape: 2.2 GB.
SMALL = {
    "vocab_size": 32000,
    "hidden_size": 2048,
    "intermediate_size": 5632,
    "num_hidden_layers": 22,
    "num_attention_heads": 32,
    "num_key_value_heads": 4,
}
# Llama 3 8B's shape with more layers: 22 GB, with single tensors of 1 GB.
LARGE = {
    "vocab_size": 128256,
    "hidden_size": 4096,
    "intermediate_size": 14336,
    "num_hidden_layers": 46,
    "num_attention_heads": 32,
    "num_key_value_heads": 8,
}
_FRESH_ROWS, _OFFSETS = 8192, 509


def write_llama(folder, sizes, shards=1):
    """Rows differ in magnitude, as trained ones do."""
    generator = np.random.default_rng(0)
    numbers = itertools.count()

    @functools.cache
    def pool(rows, columns):
        values = generator.standard_normal((min(rows, _FRESH_ROWS), columns), np.float32)
        values *= generator.lognormal(np.log(0.02), 0.4, (len(values), 1)).astype(np.float32)
        bits = np.frombuffer(to_bytes(values, "BF16"), np.uint16)
        return np.resize(bits, (rows + _OFFSETS, columns))

    def content(tensor):
        if len(tensor.shape) == 1:
            return None
        # Each matrix starts at another row, since `oneshot` drops one that equals another.
        return pool(*tensor.shape)[next(numbers) % _OFFSETS :][: tensor.shape[0]]

    return write_model(folder, shards=shards, content=content, **sizes)


def weight_bytes(folder):
    return sum(path.stat().st_size for path in folder.glob("*.safetensors"))
