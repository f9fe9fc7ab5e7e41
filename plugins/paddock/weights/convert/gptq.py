"""Fit a loaded model's 4-bit weights to sample prompts, with llmcompressor's GPTQ."""

from typing import Any

from paddock.store.manifest import Recipe
from paddock.weights.quantize.recipe import DAMPENING, config_groups


def calibrate(model: Any, recipe: Recipe, ignore: list[str], samples: list[list[int]]) -> None:
    """llmcompressor moves one layer at a time to the GPU, if there is one."""
    import torch
    from llmcompressor import oneshot
    from llmcompressor.modifiers.gptq import GPTQModifier
    from torch.utils.data import DataLoader
    from transformers import PreTrainedTokenizerBase

    dtype, dtypes = model.dtype, {name: t.dtype for name, t in model.state_dict().items()}
    # Most CPUs only emulate 16-bit arithmetic.
    widens = not torch.accelerator.is_available()
    if widens:
        model.float()
        # llmcompressor builds each expert's layers anew, in the dtype that this names.
        model.config.dtype = model.config.get_text_config().dtype = torch.float32
    batches: Any = [{"input_ids": torch.tensor(ids)} for ids in samples]
    oneshot(
        model=model,
        # The samples are token ids already, and without this it would look for a tokenizer.
        processor=PreTrainedTokenizerBase(),
        dataset=DataLoader(batches),
        recipe=GPTQModifier(
            config_groups=config_groups(recipe), ignore=ignore, dampening_frac=DAMPENING
        ),
    )
    if widens:
        for name, tensor in model.state_dict(keep_vars=True).items():
            if tensor.is_floating_point():
                tensor.data = tensor.data.to(dtypes.get(name, dtype))
