"""Merge a LoRA adapter into a loaded model, so that the result computes what peft does."""

import zlib
from pathlib import Path
from typing import Any

from paddock.errors import InputError
from paddock.weights.checkpoint.adapter import no_change, peft_name
from paddock.weights.child import Json
from paddock.weights.source import contents


def merge(
    model: Any, folder: Path, tensors: Json, rows: int | None, where: str
) -> tuple[Any, Json]:
    """Return the merged model, and what the adapter changes in its config."""
    import torch

    text, changes = model.config.get_text_config(), {}
    before, layers = set(map(_fingerprint, model.parameters())), text.num_hidden_layers
    if rows and rows != text.vocab_size:
        model.resize_token_embeddings(rows, mean_resizing=False)
        changes["vocab_size"] = rows
    was_tied = model.get_output_embeddings().weight is model.get_input_embeddings().weight
    try:
        adapted = _adapt(model, folder, tensors, where)
        _separate_shared(adapted)
        model = adapted.merge_and_unload()
    except (ValueError, RuntimeError, KeyError) as error:
        raise InputError(f"{where} does not fit its base model: {str(error)[:500]}") from None
    head, embeddings = model.get_output_embeddings(), model.get_input_embeddings()
    if was_tied and torch.equal(head.weight, embeddings.weight):
        head.weight, model.config.tie_word_embeddings = embeddings.weight, True
    if text.num_hidden_layers != layers:
        changes["num_hidden_layers"] = text.num_hidden_layers
        if getattr(text, "layer_types", None):
            changes["layer_types"] = text.layer_types
    if not changes and all(_fingerprint(weight) in before for weight in model.parameters()):
        raise no_change(where)
    return model, changes


def _adapt(model: Any, folder: Path, tensors: Json, where: str) -> Any:
    from peft import LoraConfig, get_peft_model
    from safetensors.torch import save_file

    config = LoraConfig.from_pretrained(str(folder))
    # peft imports the module that these name, and neither matters to a merge.
    config.megatron_config = config.auto_mapping = None
    config.inference_mode, config.lora_dropout = True, 0.0
    if (names := list(map(peft_name, tensors))) != list(tensors):
        renamed = {
            name: t.clone().contiguous() for name, t in zip(names, tensors.values(), strict=True)
        }
        # This may be a link to the source's own file.
        (folder / contents.ADAPTER_WEIGHTS[0]).unlink(missing_ok=True)
        save_file(renamed, folder / contents.ADAPTER_WEIGHTS[0])
    _repeat_layer_types(model.config.get_text_config(), config.layer_replication)
    adapted = get_peft_model(model, config)
    report = adapted.load_adapter(str(folder), "default", torch_device="cpu")
    # With its embedding layers, peft saves two more copies of a table, and never reads them.
    copies = (".original_module.", ".modules_to_save.")
    if unused := [n for n in report.unexpected_keys if not any(part in n for part in copies)]:
        raise InputError(f"{where} does not fit its base model, which has no {unused[0]}.")
    absent = [name for name in report.missing_keys if ".lora_" in name]
    if absent and config.init_lora_weights is False:
        raise InputError(f"{where} lacks {absent[0]}, which would be random.", "Save it again.")
    return adapted


def _repeat_layer_types(config: Any, ranges: list[tuple[int, int]] | None) -> None:
    if ranges and (kinds := getattr(config, "layer_types", None)):
        config.layer_types = [kind for start, end in ranges for kind in kinds[start:end]]


def _separate_shared(model: Any) -> None:
    """peft merges in place, which would change a tied table or a repeated layer for both users."""
    import torch

    seen = set()
    for module in model.modules():
        for name, weight in list(module.named_parameters(recurse=False)):
            if weight.data_ptr() in seen:
                setattr(module, name, torch.nn.Parameter(weight.detach().clone(), False))
            seen.add(weight.data_ptr())


def _fingerprint(weight: Any) -> int:
    import torch

    return zlib.crc32(weight.detach().reshape(-1).view(torch.uint8).numpy())
