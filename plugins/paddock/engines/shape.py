"""What sizing needs of a model's config, as facts that are small enough for the ledger."""

from collections import Counter
from typing import Any

from paddock.weights.checkpoint.architecture import Config, default_config, text_config

# Configs from before `layer_types` say only that every so many layers attend to everything.
_FULL_EVERY = {"gemma2": 2, "gemma3_text": 6, "cohere2": 4, "qwen3_next": 4, "qwen3_5_text": 4}
_KINDS = {
    "sliding_attention": "window",
    "linear_attention": "state",
    "mamba": "state",
    "conv": "state",
    "M": "state",
    "hybrid": "both",
    **dict.fromkeys(("mlp", "moe", "-", "E"), "none"),
}
_ALL_OF_A_KIND = {"mamba2": "state", "falcon_h1": "both"}
# No config is believed beyond this, so that none can make a list that fills the memory.
_MOST_LAYERS = 10_000


class Shape:
    """A language model's config, with transformers' defaults for the keys that it leaves out."""

    def __init__(self, config: Config) -> None:
        text = text_config(config)
        self._type = str(text.get("model_type"))
        self._values = {**default_config(self._type), **text}
        self.heads = self.count("num_attention_heads", "n_head", "n_heads")
        self.hidden = self.count("hidden_size", "n_embd")
        self.head_size = self.count("head_dim", "attention_head_dim") or (
            self.hidden // (self.heads or 1)
        )
        # With multi-head latent attention (MLA), all heads share one vector for each token.
        self.latent = self.count("kv_lora_rank")

    def count(self, *keys: str) -> int:
        return next((v for key in keys if type(v := self._values.get(key)) is int and v > 0), 0)

    @property
    def kv_heads(self) -> int:
        shares = self._values.get("multi_query") and not self._values.get(
            "new_decoder_architecture"
        )
        if self.latent or shares:
            return 1
        return self.count("num_key_value_heads", "num_kv_heads") or self.heads

    @property
    def window(self) -> int:
        return self.count("sliding_window") if self._values.get("use_sliding_window", True) else 0

    def layers(self) -> Counter[str]:
        """How many keep every token (`full`), the last ones (`window`), a `state`, or `both`."""
        for key in ("layer_types", "layers_block_type", "hybrid_override_pattern"):
            if isinstance(listed := self._values.get(key), list | str):
                return Counter(_KINDS.get(str(name), "full") for name in listed)
        total = min(self.count("num_hidden_layers", "n_layer"), _MOST_LAYERS)
        if kind := _ALL_OF_A_KIND.get(self._type):
            return Counter({kind: total})
        rest = "state" if self._state_bytes() else "window" if self.window else "full"
        every = self.count("full_attention_interval", "sliding_window_pattern")
        nested = self._values.get("linear_attn_config")
        full = nested.get("full_attn_layers") if isinstance(nested, dict) else None
        if isinstance(full := full or self._values.get("full_attn_idxs"), list):
            whole = min(len(full), total)
        elif every := every or _FULL_EVERY.get(self._type, 0):
            whole = total // every
        else:
            whole = min(self.count("max_window_layers"), total)
        return Counter({"full": whole}) + Counter({rest: total - whole})

    def _token_bytes(self) -> int:
        """Of one layer's cache, in 16 bits."""
        if not self.latent:
            return 2 * 2 * self.kv_heads * self.head_size
        # Sparse attention keeps an index as well: a byte for each value, and a scale for every 128.
        index = self.count("index_head_dim")
        return 2 * (self.latent + self.count("qk_rope_head_dim")) + index + index // 32

    def _state_bytes(self) -> int:
        """Of one layer and one sequence: a convolution's inputs, and a matrix in up to 32 bits."""
        count = self.count
        if heads := count("linear_num_value_heads", "linear_num_heads"):
            key = count("linear_key_head_dim", "linear_head_dim")
            values = heads * count("linear_value_head_dim", "linear_head_dim")
            keys = (count("linear_num_key_heads") or heads) * key
            kernel = count("linear_conv_kernel_dim")
        elif key := count("mamba_d_state", "ssm_state_size", "state_size"):
            values = count("mamba_num_heads") * count("mamba_head_dim") or count("mamba_d_ssm")
            values = values or count("mamba_expand", "expand") * self.hidden
            keys = count("mamba_n_groups", "mamba_ngroups", "n_groups") * key
            kernel = count("mamba_d_conv", "conv_kernel")
        else:
            return 2 * self.hidden * max(count("conv_L_cache") - 1, 0)
        return 2 * (2 * keys + values) * max(kernel - 1, 0) + 4 * values * key

    def cache_facts(self) -> dict[str, Any]:
        layers, token = self.layers(), self._token_bytes()
        return {
            "kv_heads": self.kv_heads or None,
            "cache_bytes_per_token": token * (layers["full"] + layers["window"] + layers["both"]),
            # The part of that in layers which only look back this far.
            "window_bytes_per_token": token * layers["window"] if self.window else 0,
            "window": self.window,
            "state_bytes": self._state_bytes() * (layers["state"] + layers["both"]),
        }
