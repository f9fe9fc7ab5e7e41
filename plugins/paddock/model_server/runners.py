"""Two ways to run a model's forward pass: all requests at once, or each by itself."""

import inspect
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Protocol, TypeVar

import torch
from torch import Tensor
from transformers import AttentionInterface

from paddock.model_server.attention import SharedPromptCache, packed_attention
from paddock.model_server.lora import Adapters, Lora
from paddock.model_server.prompt_logprobs import PromptLogprobs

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

# Of a prompt that is scored, the logits of this many tokens are in memory at once.
SCORED_ROWS = 128

CacheT = TypeVar("CacheT")


class Runner(Protocol[CacheT]):
    packs: bool
    """Whether `forward` takes several requests, and a prompt in pieces."""
    adapters: Adapters

    def open(
        self, prompt_length: int, scored: PromptLogprobs | None = None, lora: Lora | None = None
    ) -> CacheT:
        """`scored` is shown the logits that follow every token of the prompt."""

    def forward(self, work: Sequence[tuple[CacheT, Sequence[int]]]) -> Sequence[Tensor]:
        """Feed each cache a run of its prompt, or else one token for each of its replies.

        Gives each the logits that follow: one row after a prompt, else one for each reply.
        """

    def keep(self, cache: CacheT, rows: Sequence[int]) -> None:
        """Go on with these rows of the last logits. After a prompt, each is row 0."""


class PackedCache(SharedPromptCache):
    def __init__(
        self, prompt_length: int, scored: PromptLogprobs | None, lora: Lora | None
    ) -> None:
        super().__init__(prompt_length)
        self.scored, self.lora = scored, lora


class PackedRunner:
    packs = True

    def __init__(self, network: Any) -> None:
        AttentionInterface.register("paddock_packed", packed_attention)
        network.config.get_text_config()._attn_implementation = "paddock_packed"
        self._network, self.adapters = network, Adapters(network)
        self._device = network.get_input_embeddings().weight.device

    def open(
        self, prompt_length: int, scored: PromptLogprobs | None = None, lora: Lora | None = None
    ) -> PackedCache:
        return PackedCache(prompt_length, scored, lora)

    @torch.inference_mode()
    def forward(self, work: Sequence[tuple[PackedCache, Sequence[int]]]) -> Sequence[Tensor]:
        ids: list[int] = []
        positions: list[int] = []
        segments, wanted = [], []
        for cache, tokens in work:
            start, end = len(ids), len(ids) + len(tokens)
            ids += tokens
            positions += cache.positions(len(tokens))
            segments.append((cache, slice(start, end)))
            wanted.append(range(end - 1 if cache.prefilling and not cache.scored else start, end))
        with self.adapters.applied([(cache.lora, span) for cache, span in segments]):
            output = self._network(
                input_ids=torch.tensor([ids], device=self._device),
                position_ids=torch.tensor([positions], device=self._device),
                # On the CPU, it can index the last layer's output on whichever device that is.
                logits_to_keep=torch.tensor([index for span in wanted for index in span]),
                use_cache=False,
                segments=segments,
            )
        results = list(output.logits[0].float().split([len(span) for span in wanted]))
        for index, (cache, _) in enumerate(work):
            if cache.scored and cache.prefilling:
                cache.scored.read(cache.positions(1)[0], results[index])
                results[index] = results[index][-1:]
        for cache, tokens in work:
            cache.advance(len(tokens))
        return results

    @torch.inference_mode()
    def keep(self, cache: PackedCache, rows: Sequence[int]) -> None:
        cache.keep(rows)


@dataclass
class ModelCache:
    """Whatever cache the model made for one request."""

    scored: PromptLogprobs | None
    lora: Lora | None
    state: Any = None


class SeparateRunner:
    """For any other architecture. Requests take turns, and one's replies are still a batch."""

    packs = False

    def __init__(self, network: Any) -> None:
        self._network, self.adapters = network, Adapters(network)
        self._device = network.get_input_embeddings().weight.device
        accepted = inspect.signature(network.forward).parameters
        self._options = {"logits_to_keep": 1} if "logits_to_keep" in accepted else {}
        self._state_name = "cache_params" if "cache_params" in accepted else "past_key_values"

    def open(
        self, prompt_length: int, scored: PromptLogprobs | None = None, lora: Lora | None = None
    ) -> ModelCache:
        return ModelCache(scored, lora)

    @torch.inference_mode()
    def forward(self, work: Sequence[tuple[ModelCache, Sequence[int]]]) -> Sequence[Tensor]:
        [(cache, tokens)] = work
        ids = torch.tensor(tokens, device=self._device)
        with self.adapters.applied([(cache.lora, slice(None))]):
            if cache.scored and cache.state is None:
                self._score(ids, cache.scored)
            output = self._network(
                input_ids=ids[None] if cache.state is None else ids[:, None],
                use_cache=True,
                **{self._state_name: cache.state},
                **self._options,
            )
        cache.state = output[self._state_name]
        return [output.logits[:, -1].float()]

    def _score(self, ids: Tensor, scored: PromptLogprobs) -> None:
        """Not every cache takes a prompt in pieces, so only the head gets it in pieces.

        Each piece is slipped into a pass over one token, since a model may cap or scale what its
        head gives.
        """
        head, hidden = self._network.get_output_embeddings(), []

        def hold_back(_: object, inputs: tuple[Tensor]) -> Tensor:
            hidden.append(inputs[0])
            return inputs[0][:, -1:]

        with head.register_forward_pre_hook(hold_back):
            self._network(input_ids=ids[None], use_cache=False)
        pieces = iter(hidden[0].split(SCORED_ROWS, dim=1))
        with head.register_forward_pre_hook(lambda *_: next(pieces)):
            for start in range(0, len(ids), SCORED_ROWS):
                output = self._network(input_ids=ids[None, :1], use_cache=False)
                scored.read(start, output.logits[0].float())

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
