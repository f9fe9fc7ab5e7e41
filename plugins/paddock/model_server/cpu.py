"""Speed on a CPU, where a step takes about as long as reading the weights from memory."""

import math
import os
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import torch
from torch import Tensor, nn

CPU_QUOTA = Path("/sys/fs/cgroup/cpu.max")


class HalfLinear(nn.Module):
    """A linear layer that keeps its weight in float16 and computes in float32, with FBGEMM."""

    def __init__(self, linear: nn.Linear) -> None:
        super().__init__()
        self._packed = torch.ops.quantized.linear_prepack_fp16(linear.weight, linear.bias)

    def forward(self, rows: Tensor) -> Tensor:
        product: Tensor = torch.ops.quantized.linear_dynamic_fp16(rows, self._packed)
        return product


def halve_linears(network: nn.Module) -> None:
    """Only for architectures known to call their linear layers and never read their weights."""
    if torch.backends.quantized.engine not in ("x86", "fbgemm"):
        return

    def halve(name: str) -> None:
        linear = network.get_submodule(name)
        if type(linear) is nn.Linear and _fits_half(linear.weight):
            network.set_submodule(name, HalfLinear(linear))

    # Packing a weight uses one core. The largest is the last, so it is started first.
    names = [name for name, module in network.named_modules() if type(module) is nn.Linear]
    with ThreadPoolExecutor(torch.get_num_threads()) as pool:
        list(pool.map(halve, reversed(names)))


def _fits_half(weight: Tensor) -> bool:
    if not weight.is_cpu or weight.dtype != torch.float32:
        return False
    return all(abs(extreme) <= torch.finfo(torch.float16).max for extreme in weight.aminmax())


def limit_threads(quota_file: Path = CPU_QUOTA) -> None:
    """torch counts the node's cores, of which a container may be allowed only a few."""
    if "OMP_NUM_THREADS" in os.environ:
        return
    try:
        quota, period = map(int, quota_file.read_text().split())
    except (OSError, ValueError):
        return
    torch.set_num_threads(min(torch.get_num_threads(), math.ceil(quota / period)))
