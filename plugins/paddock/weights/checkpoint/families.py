"""The tensors of the commonest families, which spare them the seconds that torch takes to load.

A test holds each against the model that transformers builds.
"""

from paddock.weights.checkpoint.architecture import Config, default_config, ties_embeddings

Shapes = dict[str, tuple[int, ...]]

KNOWN = ("llama", "mistral", "qwen2", "qwen3", "gemma", "gemma2", "gemma3_text", "phi3")
EMBEDDINGS, HEAD = "model.embed_tokens.weight", "lm_head.weight"
_SIZES = ("vocab_size", "hidden_size", "intermediate_size", "num_attention_heads")
# More than any model has, so that a false config cannot take forever.
_MOST_LAYERS = 2000


def is_known(config: Config) -> bool:
    return config.get("model_type") in KNOWN and "text_config" not in config


def expected_shapes(config: Config) -> Shapes | None:
    """None for another family. A tied head is left out."""
    if not is_known(config):
        return None
    family = config["model_type"]
    values = default_config(family) | config
    vocab, hidden, wide, heads = (values.get(key, 0) for key in _SIZES)
    layers = values.get("num_hidden_layers", 0)
    if not all(type(size) is int and size > 0 for size in (vocab, hidden, wide, heads, layers)):
        return None
    size, key_heads = values.get("head_dim") or hidden // heads, values.get("num_key_value_heads")
    if not all(type(count) is int for count in (size, key_heads or heads)):
        return None
    queries, keys = heads * size, (key_heads or heads) * size

    inputs = {"self_attn.q_proj": queries, "self_attn.k_proj": keys, "self_attn.v_proj": keys}
    inputs |= {"mlp.gate_proj": wide, "mlp.up_proj": wide}
    if family == "phi3":
        inputs = {"self_attn.qkv_proj": queries + 2 * keys, "mlp.gate_up_proj": 2 * wide}
    modules: Shapes = {name: (rows, hidden) for name, rows in inputs.items()}
    modules |= {"self_attn.o_proj": (hidden, queries), "mlp.down_proj": (hidden, wide)}

    biased: tuple[str, ...] = ()
    if family == "qwen2":
        biased = ("self_attn.q", "self_attn.k", "self_attn.v")
    elif values.get("attention_bias") and family not in ("mistral", "phi3"):
        biased = ("self_attn",)
    if values.get("mlp_bias") and family == "llama":
        biased += ("mlp",)
    layer: Shapes = {f"{n}.bias": shape[:1] for n, shape in modules.items() if n.startswith(biased)}

    norms = ["input", "post_attention"]
    norms += ["pre_feedforward", "post_feedforward"] * (family in ("gemma2", "gemma3_text"))
    modules |= {f"{name}_layernorm": (hidden,) for name in norms}
    if family in ("qwen3", "gemma3_text"):
        modules |= {"self_attn.q_norm": (size,), "self_attn.k_norm": (size,)}
    layer |= {f"{name}.weight": shape for name, shape in modules.items()}

    shapes: Shapes = {EMBEDDINGS: (vocab, hidden), "model.norm.weight": (hidden,)}
    for number in range(min(layers, _MOST_LAYERS)):
        shapes |= {f"model.layers.{number}.{name}": shape for name, shape in layer.items()}
    return shapes if ties_embeddings(config) else shapes | {HEAD: (vocab, hidden)}
