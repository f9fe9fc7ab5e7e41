"""The formats in which engines want their weights."""

from paddock.weights.schemes import schemes_of

# Starts the name of what a custom engine's own command makes. Stored keys depend on it.
CUSTOM_PREFIX = "declared-"


def quantization_modes(weight_format: str) -> tuple[str, ...]:
    """What a request may name for an engine that loads this format."""
    return ("auto", *schemes_of(weight_format))


def is_custom(weight_format: str) -> bool:
    return weight_format.startswith(CUSTOM_PREFIX)
