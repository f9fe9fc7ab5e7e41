"""Small random chat models.

`write_model` needs only numpy and takes milliseconds. `save_model` has transformers build any
of `FAMILIES`. Both come with a byte-level tokenizer and a ChatML template.
"""

import json
from pathlib import Path

import numpy as np

from paddock.weights.checkpoint.header import Tensor, encode_header, read_shard
from paddock.weights.source.repo import FolderRepo

SPECIAL_TOKENS = ["<|endoftext|>", "<|im_start|>", "<|im_end|>"]
VOCAB_SIZE = 264
CHAT_TEMPLATE = (
    "{% for message in messages %}<|im_start|>{{ message['role'] }}\n"
    "{{ message['content'] }}<|im_end|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
)
SIZES = {
    "vocab_size": VOCAB_SIZE,
    "hidden_size": 64,
    "intermediate_size": 128,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "max_position_embeddings": 2048,
    "bos_token_id": 1,
    "eos_token_id": 2,
    "pad_token_id": 0,
}
_EXPERTS = {"num_experts_per_tok": 2, "moe_intermediate_size": 32, "head_dim": 16}
_VISION = {
    "hidden_size": 32,
    "intermediate_size": 32,
    "num_hidden_layers": 1,
    "num_attention_heads": 2,
    "image_size": 28,
    "patch_size": 14,
}
FAMILIES = {
    "llama": {"model_type": "llama", **SIZES, "tie_word_embeddings": False},
    "llama-tied": {"model_type": "llama", **SIZES, "tie_word_embeddings": True},
    "mistral": {"model_type": "mistral", **SIZES},
    "mixtral": {"model_type": "mixtral", **SIZES, "num_local_experts": 4},
    "qwen3-moe": {"model_type": "qwen3_moe", **SIZES, **_EXPERTS, "num_experts": 4},
    "glm4-moe": {"model_type": "glm4_moe", **SIZES, **_EXPERTS, "n_routed_experts": 4},
    "gemma3": {
        "model_type": "gemma3",
        "text_config": {**SIZES, "head_dim": 16},
        "vision_config": {**_VISION, "vision_use_head": False},
        "mm_tokens_per_image": 4,
    },
    "gpt-neox": {"model_type": "gpt_neox", **SIZES},
    "gpt2": {"model_type": "gpt2", **SIZES},
}


def write_json(path, document):
    Path(path).write_text(json.dumps(document, indent=2))


def edit_json(path, **changes):
    write_json(path, {**json.loads(Path(path).read_text()), **changes})


def write_tokenizer(folder, chat_template=CHAT_TEMPLATE):
    """One token for each byte, after the three special ones."""
    from tokenizers import Tokenizer, decoders, models, pre_tokenizers

    folder = Path(folder)
    folder.mkdir(parents=True, exist_ok=True)
    tokens = [*SPECIAL_TOKENS, *sorted(pre_tokenizers.ByteLevel.alphabet())]
    tokens += [f"spare{number}" for number in range(VOCAB_SIZE - len(tokens))]
    tokenizer = Tokenizer(models.BPE({token: n for n, token in enumerate(tokens)}, []))
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    tokenizer.add_special_tokens(SPECIAL_TOKENS)
    tokenizer.save(str(folder / "tokenizer.json"))
    roles = dict(zip(("pad_token", "bos_token", "eos_token"), SPECIAL_TOKENS, strict=True))
    config = {"tokenizer_class": "PreTrainedTokenizerFast", **roles}
    write_json(folder / "tokenizer_config.json", config)
    write_json(folder / "generation_config.json", {"bos_token_id": 1, "eos_token_id": 2})
    if chat_template:
        (folder / "chat_template.jinja").write_text(chat_template)
    return folder


def to_bytes(values, dtype):
    values = np.asarray(values, np.float32)
    if dtype == "BF16":
        return (values.view(np.uint32) >> 16).astype(np.uint16).tobytes()
    return values.astype({"F16": np.float16, "F32": np.float32}[dtype]).tobytes()


def write_safetensors(path, tensors, content=lambda tensor: bytes(tensor.size)):
    """Write one tensor at a time, so that a file may be larger than memory."""
    with Path(path).open("wb") as file:
        file.write(encode_header(tensors))
        for tensor in tensors:
            file.write(content(tensor))


def rewrite_tensors(folder, change, pattern="model*.safetensors"):
    """`change` gives the tensors that take one's place. They keep its bytes, or get zeros."""
    homes = {}
    for path in Path(folder).glob(pattern):
        repo, data, made = FolderRepo(path.parent), path.read_bytes(), {}
        for old in read_shard(repo, repo.file(path.name)).tensors:
            for new in change(old):
                kept = data[old.start : old.start + old.size]
                made[new] = kept if new.size == old.size else bytes(new.size)
        write_safetensors(path, list(made), made.get)
        homes |= {tensor.name: path.name for tensor in made}
    if (index := Path(folder, "model.safetensors.index.json")).exists():
        edit_json(index, weight_map=homes)


def write_adapter(folder, base_name, *, spread=0.2, modules=None, **config):
    """A LoRA adapter for `write_model`'s Llama, on the matrices whose shapes `modules` gives."""
    Path(folder).mkdir(parents=True, exist_ok=True)
    modules = modules or {f"model.layers.{n}.self_attn.q_proj": (64, 64) for n in range(2)}
    targets = sorted({name.rpartition(".")[2] for name in modules})
    config |= {"peft_type": "LORA", "r": 4, "lora_alpha": 8, "target_modules": targets}
    write_json(
        Path(folder, "adapter_config.json"), {"base_model_name_or_path": base_name, **config}
    )
    tensors = [
        Tensor(f"base_model.model.{name}.lora_{side}.weight", "F32", shape)
        for name, (rows, columns) in modules.items()
        for side, shape in (("A", (4, columns)), ("B", (rows, 4)))
    ]
    generator = np.random.default_rng(1)
    write_safetensors(
        Path(folder, "adapter_model.safetensors"),
        tensors,
        lambda tensor: to_bytes(generator.normal(0, spread, tensor.shape), "F32"),
    )
    return Path(folder)


def llama_tensors(config, dtype="BF16"):
    hidden, wide, vocab = config["hidden_size"], config["intermediate_size"], config["vocab_size"]
    keys = hidden // config["num_attention_heads"] * config["num_key_value_heads"]
    layer = {
        "input_layernorm": (hidden,),
        "mlp.down_proj": (hidden, wide),
        "mlp.gate_proj": (wide, hidden),
        "mlp.up_proj": (wide, hidden),
        "post_attention_layernorm": (hidden,),
        "self_attn.k_proj": (keys, hidden),
        "self_attn.o_proj": (hidden, hidden),
        "self_attn.q_proj": (hidden, hidden),
        "self_attn.v_proj": (keys, hidden),
    }
    shapes = {} if config["tie_word_embeddings"] else {"lm_head": (vocab, hidden)}
    shapes["model.embed_tokens"] = (vocab, hidden)
    for number in range(config["num_hidden_layers"]):
        shapes |= {f"model.layers.{number}.{name}": shape for name, shape in layer.items()}
    shapes["model.norm"] = (hidden,)
    return [Tensor(f"{name}.weight", dtype, shape) for name, shape in shapes.items()]


def write_model(folder, *, dtype="BF16", shards=1, seed=0, content=None, **config):
    """A Llama. Keywords change its config, and `content` may give a tensor's bytes."""
    folder = write_tokenizer(folder)
    config = {
        "architectures": ["LlamaForCausalLM"],
        "dtype": {"BF16": "bfloat16", "F16": "float16", "F32": "float32"}[dtype],
        **FAMILIES["llama"],
        **config,
    }
    write_json(folder / "config.json", config)
    generator = np.random.default_rng(seed)

    def fill(tensor):
        if content and (given := content(tensor)) is not None:
            return given
        noise = generator.standard_normal(tensor.shape, np.float32) * 0.02
        return to_bytes(noise + (len(tensor.shape) == 1), dtype)

    tensors = llama_tensors(config, dtype)
    if shards == 1:
        write_safetensors(folder / "model.safetensors", tensors, fill)
        return folder
    weight_map = {}
    for number in range(shards):
        name = f"model-{number + 1:05}-of-{shards:05}.safetensors"
        share = tensors[number * len(tensors) // shards : (number + 1) * len(tensors) // shards]
        write_safetensors(folder / name, share, fill)
        weight_map |= {tensor.name: name for tensor in share}
    index = {"metadata": {"total_size": sum(t.size for t in tensors)}, "weight_map": weight_map}
    write_json(folder / "model.safetensors.index.json", index)
    return folder


def save_model(folder, family="llama", *, dtype="bfloat16", seed=0, **changes):
    import torch
    from transformers import AutoConfig, AutoModelForCausalLM

    torch.manual_seed(seed)
    config = AutoConfig.for_model(**{**FAMILIES[family], **changes})
    AutoModelForCausalLM.from_config(config, dtype=getattr(torch, dtype)).save_pretrained(folder)
    return write_tokenizer(folder)


def save_adapter(folder, base_folder, base_name, *, vocab_size=None, tables=False, **lora):
    """A LoRA adapter whose effect is far from zero. Returns the base with the adapter on it."""
    import torch
    from peft import LoraConfig, get_peft_model
    from transformers import AutoModelForCausalLM

    torch.manual_seed(1)
    base = AutoModelForCausalLM.from_pretrained(base_folder)
    if vocab_size:
        base.resize_token_embeddings(vocab_size, mean_resizing=False)
    options = {"r": 4, "target_modules": ["q_proj", "v_proj", "down_proj"], **lora}
    model = get_peft_model(base, LoraConfig(init_lora_weights=False, **options))
    with torch.no_grad():
        for name, parameter in model.named_parameters():
            if "modules_to_save" in name or "trainable_tokens" in name or "magnitude" in name:
                parameter.add_(torch.randn_like(parameter) * 0.02)
    model.save_pretrained(folder, save_embedding_layers=tables)
    edit_json(Path(folder) / "adapter_config.json", base_model_name_or_path=base_name)
    return model.eval()
