"""How likely the model finds each token of a prompt, in the shape of vLLM's `prompt_logprobs`."""

from collections.abc import Callable, Sequence
from typing import Any

from torch import Tensor

# JSON has no infinity.
LOWEST_LOGPROB = -9999.0


class PromptLogprobs:
    """Takes the prompt's logits a few rows at a time, and keeps only a few numbers of each."""

    def __init__(self, prompt: Sequence[int], rivals: int, name: Callable[[int], str]) -> None:
        self._prompt, self._rivals, self._name = prompt, rivals, name
        # Nothing comes before the first token, so it has no probability.
        self.entries: list[dict[int, dict[str, Any]] | None] = [None] * len(prompt)

    def read(self, start: int, logits: Tensor) -> None:
        """Row 0 of `logits` is what follows the token at `start`."""
        tokens = list(self._prompt[start + 1 : start + 1 + len(logits)])
        if not tokens:
            return
        table = logits[: len(tokens)].log_softmax(-1)
        if table.isnan().any():
            raise ValueError("the model gave NaN or infinite logits")
        own = table[range(len(tokens)), tokens]
        ranks = (table >= own[:, None]).sum(-1).tolist()
        top = table.topk(min(self._rivals, table.shape[-1]))
        values, rivals, their_values = own.tolist(), top.indices.tolist(), top.values.tolist()
        for row, token in enumerate(tokens):
            entry = {token: self._describe(token, values[row], ranks[row])}
            for rank, rival in enumerate(rivals[row], 1):
                entry[rival] = self._describe(rival, their_values[row][rank - 1], rank)
            self.entries[start + 1 + row] = entry

    def _describe(self, token: int, value: float, rank: int) -> dict[str, Any]:
        logprob = max(value, LOWEST_LOGPROB)
        return {"logprob": logprob, "rank": rank, "decoded_token": self._name(token)}
