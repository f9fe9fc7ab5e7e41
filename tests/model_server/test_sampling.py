from collections import Counter

import pytest

from paddock.model_server.protocol import CompletionRequest

pytestmark = pytest.mark.slow

CHANCES = [0.15, 0.5, 0.05, 0.3]


def shares(chances, **fields):
    """How often each token is sampled, over evenly spread draws."""
    import torch

    from paddock.model_server.sampling import sample

    draws = [index / 1000 for index in range(1000)]
    logits = torch.tensor(chances).log().expand(len(draws), -1)
    counts = Counter(sample(logits, CompletionRequest(prompt="x", **fields), draws))
    return {token: count / len(draws) for token, count in counts.items()}


@pytest.mark.parametrize(
    ("fields", "weights"),
    [
        ({}, dict(enumerate(CHANCES))),
        ({"top_k": -1}, dict(enumerate(CHANCES))),
        ({"top_k": 99}, dict(enumerate(CHANCES))),
        ({"temperature": 0}, {1: 1}),
        ({"temperature": 1e-300}, {1: 1}),
        ({"temperature": 2}, {token: chance**0.5 for token, chance in enumerate(CHANCES)}),
        ({"top_k": 2}, {1: 0.5, 3: 0.3}),
        ({"top_p": 0.85}, {1: 0.5, 3: 0.3, 0: 0.15}),
        ({"top_p": 1e-300}, {1: 1}),
        ({"min_p": 0.2}, {1: 0.5, 3: 0.3, 0: 0.15}),
        ({"min_p": 1}, {1: 1}),
        # top_p counts what top_k left, and min_p comes after the temperature.
        ({"top_k": 2, "top_p": 0.6}, {1: 1}),
        ({"temperature": 0.5, "min_p": 0.2}, {1: 0.25, 3: 0.09}),
    ],
    ids=str,
)
def test_tokens_are_sampled_in_proportion(fields, weights):
    expected = {token: weight / sum(weights.values()) for token, weight in weights.items()}
    assert shares(CHANCES, **fields) == pytest.approx(expected, abs=0.002)


def test_a_wide_nucleus_is_sampled_to_its_edge():
    falling = [2 - token / 1e6 for token in range(4000)]
    assert 1990 < max(shares(falling, top_p=0.5)) <= 2000


@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        ({"presence_penalty": 0.5}, [[2, 1.5, -2.5, 2], [2, 2, -2, 1.5]]),
        ({"frequency_penalty": 0.5}, [[2, 1, -2.5, 2], [2, 2, -2, 0.5]]),
        ({"repetition_penalty": 2}, [[1, 1, -4, 2], [1, 2, -2, 1]]),
    ],
    ids=str,
)
def test_penalties_count_each_rows_own_tokens_and_only_repetition_the_prompt(fields, expected):
    import torch

    from paddock.model_server.sampling import penalize

    logits = torch.tensor([[2.0, 2, -2, 2]] * 2)
    request = CompletionRequest(prompt=[0], **fields)
    assert penalize(logits, request, [0], [[1, 1, 2], [3, 3, 3]]).tolist() == expected
