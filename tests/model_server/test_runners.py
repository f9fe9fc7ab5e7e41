"""Every architecture's logits, against transformers' own forward pass without a cache."""

import pytest

from tests.model_server.checkpoints import PACKED, SEPARATE, save_checkpoint

pytestmark = pytest.mark.slow

FIRST, SECOND = list(range(10, 27)), [40, 41, 42]


def assert_follow(logits, reference, texts):
    import torch

    with torch.no_grad():
        expected = reference(torch.tensor(texts), use_cache=False).logits[:, -1]
    torch.testing.assert_close(logits, expected, atol=2e-3, rtol=1e-3)


def load_runner(folder):
    from paddock.model_server.model import load_model

    return load_model(folder).runner


def test_every_architecture_that_is_packed_is_tested():
    from paddock.model_server.runners import PACKABLE

    assert set(PACKED) >= PACKABLE


@pytest.mark.parametrize("architecture", PACKED)
def test_requests_that_share_a_pass_get_the_logits_they_would_get_alone(
    tmp_path, architecture, monkeypatch
):
    monkeypatch.setattr("paddock.model_server.attention.GROWTH", 3)
    reference = save_checkpoint(tmp_path, architecture, "bfloat16")
    runner = load_runner(tmp_path)
    first, second = runner.open(len(FIRST)), runner.open(len(SECOND))

    runner.forward([(first, FIRST[:8])])
    _, logits = runner.forward([(first, FIRST[8:15]), (second, SECOND)])
    assert_follow(logits, reference, [SECOND])

    runner.keep(second, [0, 0, 0])
    replies = [[*SECOND, token] for token in (1, 2, 3)]
    logits, after_prompt = runner.forward([(second, [1, 2, 3]), (first, FIRST[15:])])
    assert_follow(logits, reference, replies)
    assert_follow(after_prompt, reference, [FIRST])

    runner.keep(second, [0, 2])
    replies, single = [replies[0], replies[2]], FIRST
    for token in range(50, 58):
        replies, single = [[*replies[0], token], [*replies[1], token + 9]], [*single, token]
        one, two = runner.forward([(first, [token]), (second, [token, token + 9])])
        assert_follow(one, reference, [single])
        assert_follow(two, reference, replies)


@pytest.mark.parametrize("architecture", SEPARATE)
def test_other_architectures_run_on_their_own_cache(tmp_path, architecture):
    reference = save_checkpoint(tmp_path, architecture)
    runner = load_runner(tmp_path)
    assert not runner.packs
    cache = runner.open(len(FIRST))

    assert_follow(*runner.forward([(cache, FIRST)]), reference, [FIRST])
    runner.keep(cache, [0, 0, 0])
    runner.forward([(cache, [1, 2, 3])])
    runner.keep(cache, [0, 2])
    assert_follow(*runner.forward([(cache, [4, 5])]), reference, [[*FIRST, 1, 4], [*FIRST, 3, 5]])


def test_positions_that_scale_with_the_longest_request_are_not_packed(tmp_path):
    rope = {"rope_type": "dynamic", "factor": 2.0, "rope_theta": 10000.0}
    save_checkpoint(tmp_path, rope_parameters=rope)
    assert not load_runner(tmp_path).packs
