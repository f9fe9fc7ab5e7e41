"""What vLLM would refuse at its start, found out before any weight moves."""

import re

from paddock.engines.sizing import ModelSize
from paddock.errors import InputError

# Values of a checkpoint's `quant_method`, in the default image's release or in a later one.
METHODS = frozenset(
    {
        *("compressed-tensors", "fp8", "fbgemm_fp8", "deepseek_v4_fp8", "w4afp8", "experts_int8"),
        *("awq", "auto_awq", "awq_marlin", "gptq", "auto_gptq", "gptq_marlin", "moe_wna16"),
        *("modelopt", "modelopt_fp4", "modelopt_int8", "modelopt_mixed", "modelopt_mxfp8"),
        *("mxfp4", "mxfp8", "gpt_oss_mxfp4", "auto-round", "inc", "humming", "inkling2"),
        *("quark", "torchao"),
    }
)
# vLLM runs an architecture that it lacks on transformers' code, if it can replace each layer's
# attention. In these it cannot. Each has the last release that had code of its own for it.
DROPPED = {
    "BambaForCausalLM": (0, 23),
    "FalconMambaForCausalLM": (0, 34),
    "JambaForCausalLM": (0, 34),
    "MambaForCausalLM": (0, 34),
    "MiniMaxForCausalLM": (0, 23),
    "MllamaForConditionalGeneration": (0, 10),
    "MptForCausalLM": (0, 28),
    "MPTForCausalLM": (0, 28),
}
NEVER_HAD = frozenset(
    {
        *("BigBirdForCausalLM", "CodeGenForCausalLM", "CpmAntForCausalLM", "GPTNeoForCausalLM"),
        *("GPTNeoXJapaneseForCausalLM", "MegatronBertForCausalLM", "MvpForCausalLM"),
        *("OpenAIGPTLMHeadModel", "ProphetNetForCausalLM", "RecurrentGemmaForCausalLM"),
        *("RemBertForCausalLM", "RoFormerForCausalLM", "RwkvForCausalLM", "TrOCRForCausalLM"),
        *("XGLMForCausalLM", "XLMWithLMHeadModel", "XLNetLMHeadModel", "ZambaForCausalLM"),
    }
)


def is_later(image: str, release: tuple[int, int]) -> bool:
    """An image whose tag names no release counts as the newest."""
    tag = re.search(r":v(\d+)\.(\d+)\.", image)
    return not tag or (int(tag[1]), int(tag[2])) > release


def check_architecture_loads(architecture: str | None, image: str) -> None:
    if architecture in NEVER_HAD:
        raise InputError(f"vLLM cannot run {architecture}.", "Use another engine.")
    if (last := DROPPED.get(str(architecture))) and is_later(image, last):
        raise InputError(
            f"vLLM has dropped {architecture}, which it ran until {last[0]}.{last[1]}.",
            "Use another engine.",
        )


def check_runs_without_bfloat16(architecture: str | None) -> None:
    """These overflow in float16, so vLLM runs them in float32, which its FP8 kernels lack."""
    if str(architecture).startswith(("Gemma2", "Gemma3", "Glm4For")):
        raise InputError(
            f"vLLM needs bfloat16 for {architecture}, which a T4 or a V100 lacks.",
            "Select newer GPUs with PADDOCK_SERVICE_PATCH, or use the engine `llamacpp`.",
        )


def check_method_loads(method: object) -> None:
    """Old checkpoints name no method, and vLLM tells it from their files."""
    if method and str(method).lower().replace("d_tensors", "d-tensors") not in METHODS:
        raise InputError(f"vLLM cannot load {method} weights.", "Submit the full-precision model.")


def check_blocks_split(size: ModelSize, gpus: int) -> None:
    # Release 0.1.0 has also recorded layers that stay in full precision.
    shares = [(width, gpus) for width in size.block_widths if width % size.block == 0]
    # On one GPU, the `fp8` method lets q and k end within a block.
    if size.fused_widths and (gpus > 1 or size.quant_method != "fp8"):
        queries, keys = size.fused_widths
        shares += [(queries, gpus), (keys, gpus // size.copies(gpus))]
    for width, parts in shares:
        if width % (size.block * parts):
            over = f" over {gpus} GPUs" if gpus > 1 else ""
            source = " on the full-precision model" if size.quant_method else ""
            raise InputError(
                f"A layer of width {width} does not split into whole blocks of {size.block}{over}.",
                f"Use the quantization mode `fp8`{source}.",
            )
