"""Two ways to run a model's forward pass: all requests at once, or each by itself."""

import inspect
from collections.abc import Sequence
from typing import Any, Protocol, TypeVar

import torch
from torch import Tensor
from transformers import AttentionInterface

from paddock.model_server.attention import SharedPromptCache, packed_attention

# In these, tokens meet only in plain or sliding-window attention. The tests compare each with
# transformers' own forward pass.
PACKABLE = frozenset(
    {
        "gemma3_text",
        "glm4_moe",
        "gpt2",
        "llama",
        "mistral",
        "mixtral",
        "qwen2",
        "qwen3",
        "qwen3_moe",
    }
)

CacheT = TypeVar("CacheT")


class Runner(Protocol[CacheT]):
    packs: bool
    """Whether `forward` takes several requests, and a prompt in pieces."""

    def open(self, prompt_length: int) -> CacheT: ...

    def forward(self, work: Sequence[tuple[CacheT, Sequence[int]]]) -> Sequence[Tensor]:
        """Feed each cache a run of its prompt, or else one token for each of its replies.

        Gives each the logits that follow: one row after a prompt, else one for each reply.
        """

    def keep(self, cache: CacheT, rows: Sequence[int]) -> None:
        """Go on with these rows of the last logits. After a prompt, each is row 0."""


class PackedRunner:
    packs = True

    def __init__(self, network: Any) -> None:
        AttentionInterface.register("paddock_packed", packed_attention)
        network.config.get_text_config()._attn_implementation = "paddock_packed"
        self._network = network
        self._device = network.get_input_embeddings().weight.device

    def open(self, prompt_length: int) -> SharedPromptCache:
        return SharedPromptCache(prompt_length)

    @torch.inference_mode()
    def forward(self, work: Sequence[tuple[SharedPromptCache, Sequence[int]]]) -> Sequence[Tensor]:
        ids: list[int] = []
        positions: list[int] = []
        segments, wanted = [], []
        for cache, tokens in work:
            start, end = len(ids), len(ids) + len(tokens)
            ids += tokens
            positions += cache.positions(len(tokens))
            segments.append((cache, slice(start, end)))
            wanted.append(range(end - 1 if cache.prefilling else start, end))
        output = self._network(
            input_ids=torch.tensor([ids], device=self._device),
            position_ids=torch.tensor([positions], device=self._device),
            # On the CPU, it can index the last layer's output on whichever device that is.
            logits_to_keep=torch.tensor([index for span in wanted for index in span]),
            use_cache=False,
            segments=segments,
        )
        logits: Tensor = output.logits[0].float()
        for cache, tokens in work:
            cache.advance(len(tokens))
        return torch.split(logits, [len(span) for span in wanted])

    @torch.inference_mode()
    def keep(self, cache: SharedPromptCache, rows: Sequence[int]) -> None:
        cache.keep(rows)


class ModelCache:
    """Whatever cache the model made for one request."""

    state: Any = None


class SeparateRunner:
    """For any other architecture. Requests take turns, and one's replies are still a batch."""

    packs = False

    def __init__(self, network: Any) -> None:
        self._network = network
        self._device = network.get_input_embeddings().weight.device
        accepted = inspect.signature(network.forward).parameters
        self._options = {"logits_to_keep": 1} if "logits_to_keep" in accepted else {}
        self._state_name = "cache_params" if "cache_params" in accepted else "past_key_values"

    def open(self, prompt_length: int) -> ModelCache:
        return ModelCache()

    @torch.inference_mode()
    def forward(self, work: Sequence[tuple[ModelCache, Sequence[int]]]) -> Sequence[Tensor]:
        [(cache, tokens)] = work
        ids = torch.tensor(tokens, device=self._device)
        output = self._network(
            input_ids=ids[None] if cache.state is None else ids[:, None],
            use_cache=True,
            **{self._state_name: cache.state},
            **self._options,
        )
        cache.state = output[self._state_name]
        return [output.logits[:, -1].float()]

    @torch.inference_mode()
    def keep(self, cache: ModelCache, rows: Sequence[int]) -> None:
        cache.state.reorder_cache(torch.tensor(rows, device=self._device))


def runner_for(network: Any) -> Runner[Any]:
    text = network.config.get_text_config()
    rope = getattr(text, "rope_parameters", None) or {}
    # These rescale every position by the furthest one in the pass, which may be a neighbour's.
    rescales = any(
        isinstance(kind, dict) and kind.get("rope_type") in ("dynamic", "longrope")
        for kind in (rope, *rope.values())
    )
    packable = (
        text.model_type in PACKABLE
        and network.config.model_type in (text.model_type, "gemma3")
        and not getattr(text, "use_bidirectional_attention", False)
        and not rescales
    )
    return PackedRunner(network) if packable else SeparateRunner(network)
