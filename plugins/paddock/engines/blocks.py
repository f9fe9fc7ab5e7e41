"""Which layers of a model have their scales by block or group, which a GPU can only hold whole."""

from collections.abc import Collection
from typing import Any

from paddock.engines.shape import Shape
from paddock.weights.checkpoint.header import Tensor
from paddock.weights.quantize.groups import choose_group_size, split_widths
from paddock.weights.schemes import schemes_of

_EXPERTS = ("num_experts", "num_local_experts", "n_routed_experts")


def _stated_block(quantization: dict[str, Any]) -> int:
    match quantization:
        case {"quant_method": "fp8", "weight_block_size": [int(side), int()]}:
            return max(side, 0)
        case {"config_groups": dict(groups)}:
            for group in groups.values():
                match group:
                    case {"weights": {"num_bits": 8, "block_structure": [int(side), int()]}}:
                        return max(side, 0)
    return 0


def block_facts(
    shape: Shape, mode: str, quantization: dict[str, Any] | None, tensors: Collection[Tensor] = ()
) -> dict[str, Any]:
    """`mode` is what Paddock will do to the weights, and `quantization` what has been done."""
    scheme = schemes_of("safetensors").get(mode)
    if scheme and scheme.calibration:
        group = choose_group_size(tensors)
        return {"block": group, "widths": split_widths(tensors)}
    block = (scheme and scheme.block) or _stated_block(quantization or {})
    if not block:
        return {}
    count = shape.count
    widths = [count("intermediate_size_mlp"), count("shared_expert_intermediate_size")]
    dense, expert = count("intermediate_size"), count("moe_intermediate_size")
    if count(*_EXPERTS) and not expert:
        dense, expert = 0, dense
    # For this method vLLM makes experts' blocks finer, or pads them, to suit any split.
    is_native = (quantization or {}).get("quant_method") == "fp8"
    widths += [dense, 0 if is_native else expert]
    in_fp8 = [tensor.name for tensor in tensors if tensor.dtype.startswith("F8")]
    fused = []
    if not in_fp8 or any("attn" in name or "attention" in name for name in in_fp8):
        queries = shape.heads * shape.head_size
        if shape.latent:
            plain, rotary, value = map(
                count, ("qk_nope_head_dim", "qk_rope_head_dim", "v_head_dim")
            )
            widths += [shape.heads * size for size in (plain + rotary, plain + value, value)]
        else:
            widths.append(queries)
            fused = [queries, shape.kv_heads * shape.head_size] if shape.hidden % block == 0 else []
    return {
        "block": block,
        # A layer whose input is not whole blocks has stayed as it was.
        "widths": sorted({width for width in widths if width and width % block == 0}),
        # The outputs of q and k, which vLLM joins with v into one matrix.
        "fused_widths": fused,
    }
