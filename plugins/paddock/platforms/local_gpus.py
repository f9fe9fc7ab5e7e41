"""Give each server that fills its GPUs some of its own, on one machine."""

import os
import shutil
import subprocess

from paddock.errors import PaddockError, PermanentError

VISIBLE = "CUDA_VISIBLE_DEVICES"


def _installed() -> list[str]:
    """By UUID, because CUDA and nvidia-smi number them in different orders."""
    if VISIBLE in os.environ:
        names = [name.strip() for name in os.environ[VISIBLE].split(",")]
        return [name for name in names if name not in ("", "-1")]
    if (program := shutil.which("nvidia-smi")) is None:
        return []
    command = [program, "--query-gpu=uuid", "--format=csv,noheader"]
    try:
        listing = subprocess.run(command, capture_output=True, text=True, timeout=60)
    except subprocess.TimeoutExpired:
        raise PaddockError("nvidia-smi does not answer.", "Check the GPUs' driver.") from None
    return listing.stdout.split() if listing.returncode == 0 else []


def choose(count: int, taken: set[str]) -> list[str]:
    """None on a machine without NVIDIA GPUs, where the server chooses for itself."""
    installed = _installed()
    free = [name for name in installed if name not in taken]
    if installed and len(free) < count:
        raise PermanentError(
            f"The model needs {count} of this machine's {len(installed)} GPUs, "
            f"and other models leave {len(free)} free.",
            f"Deactivate a model, or set PADDOCK_MAX_GPUS to {len(installed)} to have them queue.",
        )
    return free[:count]
