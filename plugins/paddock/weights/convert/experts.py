"""llmcompressor gives experts' matrices names of its own, and engines look for the family's."""

from collections.abc import Collection
from typing import Any

from paddock.errors import PermanentError

_MIXTRAL_NAMES = {"w1": "gate_proj", "w2": "down_proj", "w3": "up_proj"}


def keep_expert_names(model: Any, names: Collection[str]) -> None:
    """Have the model save its experts as they are called in `names`."""
    from llmcompressor.modeling.moe.conversion_mappings import set_save_conversion_mapping
    from transformers.core_model_loading import WeightRenaming

    if any(name.endswith(".experts.0.w1.weight") for name in names):
        renamings = [
            WeightRenaming(rf"\.experts\.(\d+)\.{stored}\.", rf".experts.\1.{loaded}.")
            for stored, loaded in _MIXTRAL_NAMES.items()
        ]
        set_save_conversion_mapping(model, [*model._weight_conversions, *renamings])


def require_same_experts(names: Collection[str], saved: Collection[str], label: str) -> None:
    for name in sorted(names):
        if ".experts." in name and name not in saved and f"{name}_packed" not in saved:
            raise PermanentError(
                f"llmcompressor saved {name} of {label} under a name that engines would not find.",
                "Use the quantization mode `none`.",
            )
