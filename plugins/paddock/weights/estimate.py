"""How large an artifact will be, and how much memory it takes to make."""

from paddock.store.manifest import Recipe
from paddock.weights.checkpoint.read import Checkpoint
from paddock.weights.formats import is_custom
from paddock.weights.quantize.selection import select_matrices
from paddock.weights.schemes import get_scheme

# torch, llmcompressor and a GPU's libraries, and a shard on its way to the disk.
_PROGRAM_BYTES = 6 * 2**30
# A matrix of each layer's inputs by its inputs, and the copies that inverting it makes.
_HESSIAN_COPIES = 5


def artifact_bytes(checkpoint: Checkpoint, recipe: Recipe) -> int:
    weights, mode = checkpoint.weights, recipe.quantization_mode
    size = sum(file.size for file in weights.files)
    if recipe.weight_format == "gguf" and not checkpoint.gguf:
        size = round(checkpoint.num_parameters * get_scheme(mode, "gguf").bits / 8)
    elif is_custom(recipe.weight_format):
        # A low guess of 4 bits, so that no model is refused before its real size is known.
        size = min(size, checkpoint.num_parameters // 2)
    elif mode != "none":
        selection, bits = select_matrices(weights.tensors.values(), mode), get_scheme(mode).bits
        for name in (*selection.quantized, *selection.unknown):
            tensor = weights.tensors[name]
            group = recipe.calibration.group_size if recipe.calibration else tensor.shape[-1]
            size -= tensor.size - int(tensor.elements * bits) // 8 - tensor.size // max(group, 1)
        size -= pair[0].size if (pair := weights.tied_pair(checkpoint.config)) else 0
    return size + sum(file.size for _, file in checkpoint.companions.values())


def working_memory(checkpoint: Checkpoint, *, is_whole: bool) -> int:
    """The largest tensor and a copy of it in 32 bits, and with `is_whole` all of the model."""
    weights = checkpoint.weights
    largest = max((tensor.elements for tensor in weights.tensors.values()), default=0)
    return _PROGRAM_BYTES + 8 * largest + is_whole * sum(file.size for file in weights.files)


def calibration_memory(checkpoint: Checkpoint, recipe: Recipe, tokens: int, has_gpu: bool) -> int:
    """Of the host: the whole model, its packed copy, and every token's state between layers."""
    weights = checkpoint.weights
    widths = [tensor.shape[1] for tensor in weights.tensors.values() if len(tensor.shape) == 2]
    hidden = max(set(widths), key=widths.count, default=0)
    if has_gpu:
        work = sum(file.size for file in weights.files) + 2 * 2 * tokens * hidden
    else:
        hessians = _HESSIAN_COPIES * max(widths, default=0) ** 2
        work = 4 * (checkpoint.num_parameters + 2 * tokens * hidden + hessians)
    return _PROGRAM_BYTES + work + artifact_bytes(checkpoint, recipe)
