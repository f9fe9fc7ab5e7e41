"""The formats in which engines want their weights."""

# Each format's quantization modes. `auto` picks the first.
MODES = {"safetensors": ("fp8", "fp8_block", "none"), "gguf": ("q8_0", "q4_k_m", "none")}
# On average, with the scales, and with the tensors that q4_k_m keeps at 6 bits.
GGUF_BITS_PER_WEIGHT = {"q8_0": 8.5, "q4_k_m": 5.0, "none": 16.0}
# Starts the name of what a custom engine's own command makes. Stored keys depend on it.
CUSTOM_PREFIX = "declared-"


def quantization_modes(weight_format: str) -> tuple[str, ...]:
    """What a request may name for an engine that loads this format."""
    return ("auto", *MODES[weight_format])


def is_custom(weight_format: str) -> bool:
    return weight_format.startswith(CUSTOM_PREFIX)
