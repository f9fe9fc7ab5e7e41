"""Attention for many requests in one forward pass, without padding.

The tokens of all requests lie side by side in one sequence. Only attention mixes tokens, so only
attention has to tell the requests apart. Each has a cache of its own, in which all its replies
share one copy of the prompt.
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import pad, scaled_dot_product_attention

# Room for replies grows by this many tokens, as most end long before max_tokens.
GROWTH = 64


class SharedPromptCache:
    """One request's keys and values.

    Attending writes at the current position and only `advance` moves it, so a forward pass that
    failed half-way can be run again.
    """

    def __init__(self, prompt_length: int) -> None:
        self._prompt_length = prompt_length
        self._length = 0
        self._prompt: dict[int, Tensor] = {}  # by layer: (key or value, head, token, width)
        self._replies: dict[int, Tensor] = {}  # by layer: (key or value, head, row, token, width)

    @property
    def prefilling(self) -> bool:
        return self._length < self._prompt_length

    def positions(self, count: int) -> Sequence[int]:
        """Where the next tokens stand: in a run of the prompt, or each at the end of a reply."""
        if self.prefilling:
            return range(self._length, self._length + count)
        return [self._length] * count

    def advance(self, count: int) -> None:
        self._length += count if self.prefilling else 1

    def keep(self, rows: Sequence[int]) -> None:
        for layer, stored in self._replies.items():
            self._replies[layer] = stored[:, :, list(rows)]

    def attend(
        self, layer: int, query: Tensor, new: Tensor, scale: float, window: int | None
    ) -> Tensor:
        """`query` and the result are (head, token, width); `new` stacks the keys and values."""
        oldest = max(0, self._length + 1 - window) if window else 0
        if self.prefilling:
            return self._attend_in_prompt(layer, query, new, scale, oldest, window)
        return self._attend_in_replies(layer, query, new, scale, oldest)

    def _attend_in_prompt(
        self, layer: int, query: Tensor, new: Tensor, scale: float, oldest: int, window: int | None
    ) -> Tensor:
        _, heads, count, width = new.shape
        start, end = self._length, self._length + count
        if start == 0:
            self._prompt[layer] = new.new_empty(2, heads, self._prompt_length, width)
        self._prompt[layer][:, :, start:end] = new
        keys, values = self._prompt[layer][:, None, :, oldest:end]
        mask = None
        if start or (window and count > window):
            mask = new.new_ones(count, end - oldest, dtype=torch.bool).tril(start - oldest)
            if window:
                mask = mask.triu(start - oldest - window + 1)
        return scaled_dot_product_attention(
            query[None], keys, values, mask, is_causal=mask is None, scale=scale, enable_gqa=True
        )[0]

    def _attend_in_replies(
        self, layer: int, query: Tensor, new: Tensor, scale: float, oldest: int
    ) -> Tensor:
        _, heads, rows, width = new.shape
        step = self._length - self._prompt_length
        if step == 0:
            self._replies[layer] = new.new_empty(2, heads, rows, GROWTH, width)
        elif step == self._replies[layer].shape[3]:
            self._replies[layer] = pad(self._replies[layer], (0, 0, 0, GROWTH))
        stored = self._replies[layer]
        stored[:, :, :, step] = new
        own_keys, own_values = stored[:, :, :, max(0, oldest - self._prompt_length) : step + 1]
        keys, values = self._prompt[layer][:, :, oldest:]

        # Query heads are grouped under the key head that they share: (head, row, group, width).
        grouped = (query * scale).reshape(heads, -1, rows, width).transpose(1, 2).contiguous()
        on_prompt = (grouped.flatten(1, 2) @ keys.mT).unflatten(1, (rows, -1))
        scores = torch.cat([on_prompt, grouped @ own_keys.mT], dim=-1)
        weights = scores.softmax(-1, dtype=torch.float32).to(query.dtype)
        to_prompt, to_own = weights.split_with_sizes([keys.shape[1], own_keys.shape[2]], dim=-1)
        mixed: Tensor = (to_prompt.flatten(1, 2) @ values).view_as(grouped) + to_own @ own_values
        return mixed.transpose(1, 2).flatten(0, 1)


def packed_attention(
    module: Any,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attention_mask: None,
    *,
    segments: Sequence[tuple[SharedPromptCache, slice]],
    scaling: float | None = None,
    sliding_window: int | None = None,
    **_: object,
) -> tuple[Tensor, None]:
    """An implementation of transformers' attention interface. `segments` says whose is which."""
    scale = query.shape[-1] ** -0.5 if scaling is None else scaling
    new = torch.cat([key, value]).to(query.dtype)
    parts = [
        cache.attend(module.layer_idx, query[0, :, span], new[:, :, span], scale, sliding_window)
        for cache, span in segments
    ]
    return torch.cat([part.transpose(0, 1) for part in parts])[None], None
