"""From logits to one token for each row, in vLLM's order of transforms."""

from collections.abc import Sequence

import torch
from torch import Tensor

from paddock.model_server.protocol import CompletionRequest

# vLLM raises a lower temperature to this, because dividing by it would overflow.
MIN_TEMPERATURE = 0.01

# The nucleus is nearly always among this many tokens, which spares a sort of the vocabulary.
LIKELY_NUCLEUS = 1024


def penalize(
    logits: Tensor,
    request: CompletionRequest,
    prompt: Sequence[int],
    replies: Sequence[Sequence[int]],
) -> Tensor:
    """Presence and frequency count a row's generated tokens; repetition, the prompt's too."""
    repetition = request.repetition_penalty
    if repetition == 1 and not request.presence_penalty and not request.frequency_penalty:
        return logits
    generated = torch.tensor(replies, dtype=torch.long, device=logits.device)
    counts = torch.zeros_like(logits).scatter_add_(1, generated, logits.new_ones(generated.shape))
    if repetition != 1:
        seen = counts > 0
        seen[:, list(prompt)] = True
        penalized = torch.where(logits > 0, logits / repetition, logits * repetition)
        logits = torch.where(seen, penalized.nan_to_num(), logits)
    return logits - request.frequency_penalty * counts - request.presence_penalty * (counts > 0)


def sample(logits: Tensor, request: CompletionRequest, draws: Sequence[float]) -> list[int]:
    """Each row's token, given a uniform draw from [0, 1) for each row.

    The caller draws, so a seeded reply depends neither on its company nor on the device's
    random generator.
    """
    if request.temperature == 0:
        return logits.argmax(-1).tolist()
    shifted = logits - logits.amax(-1, keepdim=True)
    # The likeliest token has weight 1, so min_p is a plain threshold.
    weights = (shifted / max(request.temperature, MIN_TEMPERATURE)).exp()
    if request.min_p:
        weights = weights.masked_fill(weights < request.min_p, 0)
    ids = None
    if 0 < request.top_k < weights.shape[-1]:
        weights, ids = weights.topk(request.top_k)
    if request.top_p < 1:
        weights, order = _nucleus(weights, request.top_p)
        ids = order if ids is None else ids.gather(1, order)
    bounds = weights.cumsum(-1, dtype=torch.float64)
    points = bounds.new_tensor(draws)[:, None] * bounds[:, -1:]
    chosen = torch.searchsorted(bounds, points, right=True)
    return (chosen if ids is None else ids.gather(1, chosen))[:, 0].tolist()


def _nucleus(weights: Tensor, top_p: float) -> tuple[Tensor, Tensor]:
    """The fewest likeliest tokens that hold `top_p` of each row's weight, and their columns."""
    wanted = top_p * weights.sum(-1, keepdim=True, dtype=torch.float64)
    ranked, order = weights.topk(min(LIKELY_NUCLEUS, weights.shape[-1]))
    if (ranked.sum(-1, keepdim=True) < wanted).any():
        ranked, order = weights.sort(descending=True)
    before = ranked.cumsum(-1, dtype=torch.float64) - ranked
    return ranked.masked_fill(before >= wanted, 0), order
