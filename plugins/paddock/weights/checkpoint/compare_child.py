"""The process in which transformers loads a checkpoint of shapes, with no data, on the meta device.

Its own loader knows every older naming that it accepts, and how experts are joined.
"""

import json
from pathlib import Path
from typing import Any

from paddock.weights.child import Json, answer_parent


def load_tensors(folder: Path, tensors: dict[str, Any], **options: Any) -> tuple[Any, Json]:
    """The model of the config in `folder`, and transformers' report on these tensors."""
    import transformers

    config = transformers.AutoConfig.from_pretrained(folder, trust_remote_code=False)
    named = (config.architectures or [""])[0]
    loader = getattr(transformers, named, None)
    loader = loader or transformers.MODEL_FOR_CAUSAL_LM_MAPPING[type(config)]
    options |= {"attn_implementation": "eager", "output_loading_info": True}
    model, report = loader.from_pretrained(None, config=config, state_dict=tensors, **options)
    return model, report


def run(task: Json) -> Json:
    import torch

    Path("config.json").write_text(json.dumps(task["config"]))
    tensors = {name: torch.empty(shape, device="meta") for name, shape in task["shapes"].items()}
    try:
        _, report = load_tensors(
            Path.cwd(), tensors, device_map="meta", ignore_mismatched_sizes=True
        )
    except RuntimeError as error:
        if "conversion" not in str(error):
            raise
        return {"unconvertible": True}
    return {
        "unconvertible": False,
        "missing": sorted(report["missing_keys"]),
        "unexpected": sorted(report["unexpected_keys"]),
        "misshapen": sorted(report["mismatched_keys"]),
    }


if __name__ == "__main__":
    answer_parent(run)
