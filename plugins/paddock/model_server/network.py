"""Load a checkpoint's weights into the transformers class for its architecture."""

from pathlib import Path
from typing import Any

import psutil
import torch
from transformers import MODEL_FOR_CAUSAL_LM_MAPPING, MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING

from paddock.model_server import fp8, int4

# Parts of a multimodal model that text never reaches.
NOT_FOR_TEXT = ("vision_tower.", "multi_modal_projector.")


def load_network(folder: Path, config: Any) -> Any:
    holders = [c for c in (config, config.get_text_config()) if vars(c).get("quantization_config")]
    quantization = holders[0].quantization_config if holders else {}
    source: Path | None = folder
    is_packed = int4.is_int4(quantization)
    options = _placement(folder, config, 0.5 if is_packed else 1 if quantization else 2)
    if is_packed or fp8.is_fp8(quantization):
        for holder in holders:
            vars(holder).pop("quantization_config", None)
        source = None
        options["state_dict"] = (
            int4.read_unpacked(folder) if is_packed else fp8.read_dequantized(folder, quantization)
        )
    elif quantization:
        # Other formats' kernels expect the dtype that the checkpoint was made with.
        options["dtype"] = "auto"
    network, report = _architecture(config).from_pretrained(
        source,
        config=config,
        local_files_only=True,
        trust_remote_code=False,
        weights_only=True,
        output_loading_info=True,
        **options,
    )
    # transformers fills these with random numbers, and the model would answer nonsense.
    missing = sorted(
        name for name in report["missing_keys"] if not any(part in name for part in NOT_FOR_TEXT)
    )
    if missing:
        raise ValueError(f"the checkpoint lacks {len(missing)} weights, such as {missing[0]}")
    return network.requires_grad_(False)


def _architecture(config: Any) -> Any:
    for mapping in (MODEL_FOR_CAUSAL_LM_MAPPING, MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING):
        if type(config) in mapping:
            return mapping[type(config)]
    raise ValueError(f"{config.model_type} is not an architecture that generates text")


def _placement(folder: Path, config: Any, bytes_per_weight: float) -> dict[str, Any]:
    if torch.cuda.is_available():
        # Weights trained in bfloat16 can overflow float16, so an older GPU gets float32.
        native = torch.cuda.is_bf16_supported(including_emulation=False)
        dtype = torch.bfloat16 if native else torch.float32
        return {
            "dtype": torch.float16 if config.dtype == torch.float16 else dtype,
            "device_map": "auto" if torch.cuda.device_count() > 1 else "cuda",
        }
    # Most CPUs are far quicker in float32, so bfloat16 is only for a model that would not fit.
    stored = sum(file.stat().st_size for file in fp8.weight_files(folder) if file.is_file())
    if config.dtype == torch.float32 and bytes_per_weight > 1:
        bytes_per_weight = 4
    fits = 4 * stored / bytes_per_weight < 0.8 * psutil.virtual_memory().available
    return {"dtype": torch.float32 if fits else torch.bfloat16}
