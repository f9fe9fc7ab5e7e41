"""The scheduler, stepped by hand, on tiny real models."""

import pytest

from paddock.model_server.protocol import CompletionRequest
from tests.model_server.checkpoints import save_checkpoint

pytestmark = pytest.mark.slow


class Bench:
    def __init__(self, model, cache_tokens=100_000):
        from paddock.model_server.scheduler import Scheduler

        self.model = model
        self.scheduler = Scheduler(model.runner, cache_tokens)
        self.news = {}

    def submit(self, prompt, lora=None, **fields):
        from paddock.model_server.generation import Generation

        news = []
        request = CompletionRequest(prompt=prompt, ignore_eos=True, **fields)
        generation = Generation(request, self.model, news.append, lora)
        self.news[generation] = news
        self.scheduler.submit(generation)
        return generation

    def tokens(self, generation, index=0):
        while self.scheduler.running or self.scheduler.waiting:
            self.scheduler.step()
        return [d.token for deltas in self.news[generation] for d in deltas if d.index == index]

    def alone(self, prompt, **fields):
        return self.tokens(self.submit(prompt, **fields))


def make_bench(folder, architecture):
    from paddock.model_server.model import load_model

    save_checkpoint(folder, architecture)
    return Bench(load_model(folder))


@pytest.fixture(params=["llama", "gemma2"], ids=["packed", "separate"])
def bench(request, tmp_path):
    return make_bench(tmp_path, request.param)


@pytest.fixture
def packed(tmp_path):
    return make_bench(tmp_path, "llama")


@pytest.mark.parametrize("fields", [{"temperature": 0}, {"seed": 1}], ids=["greedy", "seeded"])
def test_a_reply_is_the_same_alone_and_in_company(bench, fields):
    alone = bench.alone("Hello", **fields)

    bench.submit("An earlier request", n=3, max_tokens=5)
    bench.scheduler.step()
    watched = bench.submit("Hello", **fields)
    bench.scheduler.step()
    bench.submit("A later and longer one. " * 30, n=2)
    bench.scheduler.step()
    assert len(bench.scheduler.running) == 3
    assert bench.tokens(watched) == alone


def test_replies_keep_their_own_history_as_others_finish(bench):
    fields = {"stop_token_ids": list(range(40)), "max_tokens": 30, "frequency_penalty": 1}
    together = bench.submit("Hello", n=8, seed=5, **fields)
    replies = [bench.tokens(together, index) for index in range(8)]
    assert len(set(map(len, replies))) > 3
    assert replies == [bench.alone("Hello", seed=5 + index, **fields) for index in range(8)]


def test_a_prompt_is_read_once_and_all_replies_share_each_pass(packed):
    passes = []
    packed.model.runner._network.register_forward_hook(
        lambda _, __, inputs, output: passes.append(
            (inputs["input_ids"].numel(), output.logits.shape[1])
        ),
        with_kwargs=True,
    )
    packed.submit([1] * 10, n=8, max_tokens=2)
    packed.alone([2] * 600, n=2, max_tokens=3)
    assert passes == [(512, 2), (8 + 98, 8 + 1), (2, 2), (2, 2)]


def test_a_request_that_breaks_the_pass_fails_alone(packed):
    alone = packed.alone("Hello", temperature=0)
    healthy, broken = packed.submit("Hello", temperature=0), packed.submit("Other")
    packed.scheduler.step()
    del broken.cache._prompt[1]
    assert packed.tokens(healthy) == alone
    assert isinstance(packed.news[broken][-1], KeyError)


def test_a_request_whose_logits_are_nan_fails_alone(packed):
    alone = packed.alone("Hello", temperature=0)
    packed.model.runner._network.get_input_embeddings().weight[7] = float("nan")
    broken, healthy = packed.submit([7]), packed.submit("Hello", temperature=0)
    assert packed.tokens(healthy) == alone
    assert "NaN" in str(packed.news[broken][-1])


def test_requests_wait_their_turn_for_cache_and_a_huge_one_runs_alone(packed):
    small = Bench(packed.model, cache_tokens=40)
    first, second, huge, last = (small.submit([1, 2], n=n) for n in (1, 1, 8, 1))
    small.scheduler.step()
    assert (small.scheduler.running, list(small.scheduler.waiting)) == (
        [first, second],
        [huge, last],
    )
    assert len(small.tokens(huge)) == len(small.tokens(last)) == 16


def test_cancelled_requests_get_no_more_work(packed):
    running, waiting = packed.submit("Hello", n=256), packed.submit("Hello")
    packed.scheduler.step()
    running.cancelled = waiting.cancelled = True
    assert (len(packed.tokens(running)), packed.tokens(waiting)) == (1, [])
    assert running.cache is None


@pytest.mark.parametrize(("add", "ids"), [(True, [256, 72, 105]), (False, [72, 105])])
def test_text_gets_the_tokenizers_special_tokens_on_request(packed, add, ids):
    assert packed.submit("Hi", add_special_tokens=add).prompt == ids


@pytest.mark.parametrize("architecture", ["llama", "gemma2", "mamba"])
def test_a_prompts_logprobs_are_transformers_and_its_logits_come_in_pieces(tmp_path, architecture):
    import torch

    from paddock.model_server.model import load_model

    capped = {"final_logit_softcapping": 2.0} if architecture == "gemma2" else {}
    reference = save_checkpoint(tmp_path, architecture, **capped)
    bench, prompt, rows = Bench(load_model(tmp_path)), [n * 7 % 256 for n in range(257)], []
    plain = bench.alone(prompt, temperature=0)
    bench.model.runner._network.lm_head.register_forward_hook(
        lambda _, __, logits: rows.append(logits.shape[1])
    )
    bench.submit("A neighbour", max_tokens=9)
    scored = bench.submit(prompt, temperature=0, prompt_logprobs=0)
    assert bench.tokens(scored) == plain
    assert max(rows) <= 128 + 1

    with torch.no_grad():
        table = reference(torch.tensor([prompt])).logits[0].log_softmax(-1)
    first, *entries = scored.prompt_logprobs.entries
    assert first is None
    assert [{token: told["logprob"] for token, told in each.items()} for each in entries] == [
        {token: pytest.approx(table[row, token].item(), abs=2e-3)}
        for row, token in enumerate(prompt[1:])
    ]


def test_a_user_with_a_long_queue_does_not_keep_another_waiting(packed):
    from paddock.engines.transformers import MAX_REPLIES

    for tokens in (2, 40, 40, 40):
        packed.submit("Load", n=MAX_REPLIES // 2, max_tokens=tokens, user="profile")
    packed.scheduler.step()
    other = packed.submit("Hello", max_tokens=2, user="neighbour")
    for _ in range(3):
        packed.scheduler.step()
    assert not other.unfinished
    assert len(packed.scheduler.waiting) == 2
