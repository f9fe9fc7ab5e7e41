"""LoRA adapters beside one set of weights. Each row of a forward pass may have another."""

import contextlib
import json
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from safetensors import SafetensorError
from safetensors.torch import load_file
from torch import Tensor, nn
from transformers.pytorch_utils import Conv1D

from paddock.model_server.protocol import ApiError
from paddock.weights.checkpoint.unmerged import rank_and_alpha
from paddock.weights.source.contents import ADAPTER_CONFIG

_WEIGHTS = "adapter_model.safetensors"


@dataclass(frozen=True)
class Lora:
    folder: str
    # By module: the two matrices that its input goes through, the second with the scale in it.
    factors: dict[str, tuple[Tensor, Tensor]]


@dataclass(frozen=True)
class _Projection:
    inputs: int
    outputs: int
    device: Any


class Adapters:
    """Requests keep the adapter that they began with, so an unload cuts none short."""

    def __init__(self, network: Any) -> None:
        """Make this before any layer is replaced by one that hides its sizes."""
        self.loaded: dict[str, Lora] = {}
        self._network = network
        self._rows: list[tuple[Lora, slice]] = []
        self._projections = {
            name: _Projection(*sizes, next(module.parameters()).device)
            for name, module in network.named_modules()
            # The head is not given every token's row.
            if (sizes := _sizes(module)) and module is not network.get_output_embeddings()
        }

    def switch_on(self) -> None:
        for name in self._projections:
            self._network.get_submodule(name).register_forward_hook(partial(self._add, name))

    @contextlib.contextmanager
    def applied(self, rows: Sequence[tuple[Lora | None, slice]]) -> Iterator[None]:
        """For one forward pass: the adapter of each run of its tokens."""
        self._rows = [(lora, span) for lora, span in rows if lora]
        try:
            yield
        finally:
            self._rows = []

    def _add(self, name: str, _: nn.Module, inputs: tuple[Tensor, ...], output: Tensor) -> None:
        for lora, span in self._rows:
            if factors := lora.factors.get(name):
                output[..., span, :] += inputs[0][..., span, :] @ factors[0] @ factors[1]

    def read(self, folder: str) -> Lora:
        """It takes what Paddock stores: plain factors, and nothing else."""
        try:
            config = json.loads(Path(folder, ADAPTER_CONFIG).read_bytes())
            tensors = load_file(Path(folder, _WEIGHTS))
        except (OSError, ValueError, SafetensorError) as error:
            raise ApiError(404, f"No adapter can be read in {folder}: {error}") from error
        factors = {}
        for name, projection in self._projections.items():
            pair = [tensors.pop(f"base_model.model.{name}.lora_{s}.weight", None) for s in "AB"]
            if any(each is not None for each in pair):
                factors[name] = self._scaled(name, projection, config, *pair)
        if tensors or not factors:
            found = f"holds {min(tensors)}, which fits no layer" if tensors else "is empty"
            raise ApiError(400, f"The adapter {found}.")
        return Lora(folder, factors)

    def _scaled(
        self,
        name: str,
        projection: _Projection,
        config: dict[str, Any],
        down: Tensor | None,
        up: Tensor | None,
    ) -> tuple[Tensor, Tensor]:
        rank, alpha = rank_and_alpha(config, name)
        wanted = ((rank, projection.inputs), (projection.outputs, rank))
        if down is None or up is None or (down.shape, up.shape) != wanted:
            raise ApiError(400, f"The factors of {name} must have the shapes {wanted}.")
        scale = alpha / (math.sqrt(rank) if config.get("use_rslora") else rank)
        place = {"device": projection.device, "dtype": self._network.dtype}
        return down.T.to(**place), (scale * up.float()).T.to(**place)


def _sizes(module: nn.Module) -> tuple[int, int] | None:
    if isinstance(module, Conv1D):
        return module.nx, module.nf
    return (module.in_features, module.out_features) if isinstance(module, nn.Linear) else None
