"""Whether the whole weights beside an adapter have it merged in already.

A few rows of a few matrices are projected on the adapter's update. The share of it that they
hold is near 1 after a merge, and near 0 before. The base model, if at hand, is taken off first.
"""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from paddock.weights.checkpoint.adapter import factors
from paddock.weights.checkpoint.header import Tensor
from paddock.weights.checkpoint.read import Adapter
from paddock.weights.checkpoint.weights import Weights

_MATRICES, _ROWS = 6, 256
_TOLERANCE, _MOST_NOISE = 0.25, 0.1
_DTYPES = {"BF16": "<u2", "F16": "<f2", "F32": "<f4"}
# These start from the weights themselves, so an update resembles them before any merge.
_FROM_THE_WEIGHTS = ("pissa", "olora", "corda", "loftq", "lora_ga", "astra", "mica")


def is_merged(adapter: Adapter, weights: Weights, base: Weights | None) -> bool | None:
    """None where it cannot be told."""
    config = adapter.config
    unusual = ("rank_pattern", "alpha_pattern", "fan_in_fan_out", "layer_replication", "use_bdlora")
    if any(map(config.get, unusual)) or str(config.get("init_lora_weights")).startswith(
        _FROM_THE_WEIGHTS
    ):
        return None
    usable = [
        (weight, pair["A"], pair["B"])
        for module, pair in sorted(factors(adapter).items())
        if (weight := weights.tensors.get(f"{module}.weight"))
        and all(
            t.dtype in _DTYPES and len(t.shape) == 2 and t.elements
            for t in (weight, *pair.values())
        )
        and (*weight.shape, pair["A"].shape[0])
        == (pair["B"].shape[0], pair["A"].shape[1], pair["B"].shape[1])
    ]
    if not (usable and weights.shards and adapter.weights.shards):
        return None
    shares, variances = [], []
    for weight, down, up in usable[:: math.ceil(len(usable) / _MATRICES)]:
        rank = down.shape[0]
        scale = config.get("lora_alpha", 8) / (
            math.sqrt(rank) if config.get("use_rslora") else rank
        )
        update = scale * _rows(adapter.weights, up, _ROWS) @ _rows(adapter.weights, down, rank)
        rows = _rows(weights, weight, _ROWS)
        original = base.tensors.get(weight.name) if base and base.shards else None
        if base and original and original.shape == weight.shape and original.dtype in _DTYPES:
            rows -= _rows(base, original, _ROWS)
        if energy := float((update**2).sum()):
            shares.append(float((rows * update).sum()) / energy)
            variances.append(float((rows**2).mean()) / energy + 1e-12)
    return _verdict(np.array(shares), np.array(variances)) if shares else None


def _verdict(shares: NDArray[Any], variances: NDArray[Any]) -> bool | None:
    if not (1 / variances).sum() ** -0.5 < _MOST_NOISE:
        return None
    for share in (0, 1):
        agree = (abs(shares - share) < _TOLERANCE + 3 * variances**0.5).all()
        if agree and abs(np.average(shares, weights=1 / variances) - share) < _TOLERANCE:
            return bool(share)
    return None


def _rows(weights: Weights, tensor: Tensor, count: int) -> NDArray[np.float64]:
    data = weights.read(tensor, 0, count * (tensor.size // tensor.shape[0]))
    values = np.frombuffer(data, _DTYPES[tensor.dtype])
    if tensor.dtype == "BF16":
        values = (values.astype(np.uint32) << 16).view(np.float32)
    return values.astype(np.float64).reshape(-1, tensor.shape[1])
