"""Tiny random checkpoints of real architectures, plain or FP8."""

import json

SIZES = {
    "vocab_size": 300,
    "hidden_size": 32,
    "intermediate_size": 160,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "head_dim": 8,
    "max_position_embeddings": 2048,
    # Large enough for attention to be sharp, so that a wrong mask or position shows.
    "initializer_range": 0.3,
    "bos_token_id": 256,
    "eos_token_id": 257,
    "pad_token_id": None,
}
EXPERTS = {"moe_intermediate_size": 16, "num_experts_per_tok": 2}
GEMMA = {"sliding_window": 5, "layer_types": ["sliding_attention", "full_attention"]}
VISION = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1, "image_size": 16}

PACKED = {
    "llama": SIZES,
    "mistral": {**SIZES, "sliding_window": 5},
    "mixtral": {**SIZES, "num_local_experts": 4},
    "qwen2": {**SIZES, "use_sliding_window": True, "sliding_window": 5, "max_window_layers": 1},
    "qwen3": SIZES,
    "qwen3_moe": {**SIZES, **EXPERTS, "num_experts": 4},
    "glm4_moe": {**SIZES, **EXPERTS, "n_routed_experts": 4, "first_k_dense_replace": 1},
    "gemma3_text": {**SIZES, **GEMMA},
    "gemma3": {
        "text_config": {**SIZES, **GEMMA},
        "vision_config": {**VISION, "num_attention_heads": 2, "patch_size": 8},
        "mm_tokens_per_image": 4,
        "initializer_range": 0.3,
    },
    "gpt2": {**SIZES, "scale_attn_by_inverse_layer_idx": True},
}
SEPARATE = {
    "gemma2": {**SIZES, **GEMMA},
    "gpt_neox": SIZES,
    "lfm2": {**SIZES, "layer_types": ["conv", "full_attention"]},
    "mamba": {**SIZES, "state_size": 4},
}


def save_tokenizer(folder):
    """One token for each byte, then <s> (256, which starts every text) and </s> (257)."""
    from tokenizers import Tokenizer, decoders, models, processors
    from transformers import PreTrainedTokenizerFast

    vocabulary = {f"<0x{byte:02X}>": byte for byte in range(256)}
    tokenizer = Tokenizer(models.BPE(vocabulary, [], byte_fallback=True))
    tokenizer.decoder = decoders.Sequence(
        [decoders.ByteFallback(), decoders.Fuse(), decoders.Strip(" ", 1, 0)]
    )
    tokenizer.add_special_tokens(["<s>", "</s>"])
    tokenizer.post_processor = processors.TemplateProcessing(
        single="<s> $A", special_tokens=[("<s>", 256)]
    )
    wrapped = PreTrainedTokenizerFast(tokenizer_object=tokenizer, bos_token="<s>", eos_token="</s>")
    wrapped.save_pretrained(folder)


def save_checkpoint(folder, architecture="llama", dtype="float32", **changes):
    """Returns the network, to compare with."""
    import torch
    from transformers import AutoConfig, AutoModelForCausalLM

    torch.manual_seed(0)
    config = AutoConfig.for_model(architecture, **{**(PACKED | SEPARATE)[architecture], **changes})
    network = AutoModelForCausalLM.from_config(config).eval()
    for name, weight in network.named_parameters():
        if name.endswith(".bias"):
            torch.nn.init.normal_(weight, std=0.1)
        weight.data = weight.data.to(getattr(torch, dtype))
    network.save_pretrained(folder)
    save_tokenizer(folder)
    return network.float()


def edit_json(file, **changes):
    file.write_text(json.dumps({**json.loads(file.read_text()), **changes}))


def quantize(folder, block=None):
    """Make the checkpoint FP8, by rows or by blocks. Returns the weights that it now stands for."""
    import torch
    from safetensors.torch import load_file, save_file

    stored = load_file(folder / "model.safetensors")
    plain = {name: weight.clone() for name, weight in stored.items()}
    for name, weight in plain.items():
        if not name.endswith(("proj.weight", "w1.weight", "w2.weight", "w3.weight")):
            continue
        height, width = block or (1, weight.shape[1])
        rows = [band.split(width, dim=1) for band in weight.split(height)]
        scale = torch.tensor([[tile.abs().max() / 448 for tile in row] for row in rows])
        full = torch.kron(scale, torch.ones(height, width))[: weight.shape[0], : weight.shape[1]]
        stored[name] = (weight / full).clamp(-448, 448).to(torch.float8_e4m3fn)
        stored[f"{name}_scale"] = scale
        plain[name] = stored[name].float() * full
    save_file(stored, folder / "model.safetensors", {"format": "pt"})
    strategy = {"strategy": "block", "block_structure": block} if block else {"strategy": "channel"}
    weights = {"type": "float", "num_bits": 8, "symmetric": True, **strategy}
    quantization = {
        "quant_method": "compressed-tensors",
        "format": "float-quantized",
        "quantization_status": "compressed",
        "config_groups": {"group_0": {"targets": ["Linear"], "weights": weights}},
        "ignore": ["lm_head"],
    }
    edit_json(folder / "config.json", quantization_config=quantization)
    return plain
