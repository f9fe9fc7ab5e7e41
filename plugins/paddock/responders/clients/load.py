"""How busy an engine says that it is."""

import contextlib
import math

import httpx
from prometheus_client.parser import text_string_to_metric_families

_OPEN = (
    "vllm:num_requests_running",
    "vllm:num_requests_waiting",
    "llamacpp:requests_processing",
    "llamacpp:requests_deferred",
)
_TOKENS = (
    "vllm:prompt_tokens_total",
    "vllm:generation_tokens_total",
    "llamacpp:prompt_tokens_total",
    "llamacpp:tokens_predicted_total",
)


def _total(endpoint: str, names: tuple[str, ...]) -> float | None:
    # Without certificates to load, a plain-HTTP client is quick to make.
    verify = endpoint.startswith("https:")
    text = httpx.get(f"{endpoint}/metrics", timeout=5, trust_env=False, verify=verify).text
    try:
        samples = [s for family in text_string_to_metric_families(text) for s in family.samples]
    except (ValueError, IndexError):
        return None
    values = [s.value for s in samples if s.name in names and math.isfinite(s.value)]
    return sum(values) if values else None


def open_requests(endpoint: str) -> float | None:
    """None if the engine does not tell. One that cannot be reached has none."""
    try:
        return _total(endpoint, _OPEN)
    except httpx.ReadTimeout:
        # It took the connection, and is too busy to answer.
        return math.inf
    except httpx.TransportError:
        return 0


def generated_tokens(endpoint: str) -> float | None:
    """The tokens that the engine has read and written since it started.

    None if it does not tell, or cannot be reached. vLLM counts a prompt once it has read all of it,
    and llama.cpp counts a reply once it has ended.
    """
    with contextlib.suppress(httpx.TransportError):
        return _total(endpoint, _TOKENS)
    return None
