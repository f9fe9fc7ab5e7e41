"""The same quantization on a GPU, where there is one."""

import importlib.util
import logging
import os
from pathlib import Path

from paddock.weights.quantize import fp8
from paddock.weights.quantize.fp8 import Bits, Codes, Kernel

log = logging.getLogger(__name__)


def choose_kernel() -> Kernel:
    """torch takes seconds to import, so it is asked only where a driver shows a device."""
    hidden = os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1")
    driver = Path("/dev/nvidiactl").exists() or Path("/dev/dxg").exists()
    if driver and not hidden and importlib.util.find_spec("torch"):
        import torch

        if torch.cuda.is_available():
            log.info("Quantizing on %s", torch.cuda.get_device_name())
            return torch_kernel("cuda")
    return fp8.quantize


def torch_kernel(device: str) -> Kernel:
    import torch

    dtypes = {"BF16": torch.bfloat16, "F16": torch.float16, "F32": torch.float32}

    def load(dtype: str, bits: Bits) -> torch.Tensor:
        return torch.from_numpy(bits.view(f"<i{bits.itemsize}")).to(device).view(dtypes[dtype])

    def quantize(dtype: str, rows: Bits, scales: Bits, out: Codes) -> None:
        quotients = load(dtype, rows) / load(dtype, scales)[:, None]
        # Adding llmcompressor's zero point turns -0.0 into 0.0.
        codes = quotients.add_(0.0).clamp_(-448, 448).to(torch.float8_e4m3fn)
        torch.from_numpy(out).copy_(codes.view(torch.uint8))

    return quantize
