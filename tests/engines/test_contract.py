"""One contract for every engine, each serving SmolLM2 on the local platform."""

import asyncio
import collections
import math
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from tokenizers import Tokenizer

from paddock.lifecycle.submit import deploying, preparing, templating
from paddock.prompts.formatter import Stops
from paddock.responders.clients import llamacpp as llamacpp_client
from paddock.responders.clients.client import EngineClient, EngineError
from paddock.responders.clients.load import generated_tokens, open_requests
from paddock.responders.clients.protocol import Sampling
from paddock.responders.opening import Responders
from paddock.submission.request import GenerationParams
from tests.engines.through_the_gateway import ThroughTheGateway
from tests.support import llamacpp
from tests.support.fixtures import Pipeline
from tests.support.servers import wait_for

pytestmark = pytest.mark.slow

# tests/cluster/test_vllm.py holds vLLM to the same contract.
ENGINES = ["transformers", "llamacpp"]
REPO = "acme/smol"
COUNTING = "1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12,"
OPEN = "My favourite animal is the"
ASKED = "<|im_start|>user\nSay hi.<|im_end|>\n<|im_start|>assistant\n"


@pytest.fixture(scope="module")
def paddock(tmp_path_factory, smollm):
    folder = tmp_path_factory.mktemp("contract")
    (folder / "models" / "acme").mkdir(parents=True)
    (folder / "models" / REPO).symlink_to(smollm)
    with pytest.MonkeyPatch.context() as patch:
        llamacpp.put_on_path(patch)
        patch.setenv("PADDOCK_HOME", str(folder / "home"))
        patch.setenv("PADDOCK_MODELS_DIR", str(folder / "models"))
        patch.setenv("PADDOCK_STRESS_REQUESTS", "1")
        # Two servers' spinning threads would starve each other on a small machine.
        patch.setenv("LLAMA_ARG_THREADS", "1")
        pipeline = Pipeline(folder / "models")
        try:
            pipeline.deployed = {engine: deploy(pipeline, engine) for engine in ENGINES}
            yield pipeline
        finally:
            pipeline.installation.platform.stop_all()


def deploy(pipeline, engine):
    params = {"max_input_tokens": 160, "max_output_tokens": 24, "best_of": 4}
    mode = "auto" if engine == "llamacpp" else "none"
    run = pipeline.register(REPO, engine=engine, quantization_mode=mode, generation_params=params)
    for step in (preparing.prepare_here, templating.template, deploying.deploy):
        step(pipeline.installation, run)
    wait_for(lambda: deploying.is_ready(pipeline.installation, run), engine, 300)
    return pipeline.finish(run)


class Served:
    def __init__(self, target, tokenizer):
        self.target, self.tokenizer = target, tokenizer

    def ids(self, text):
        return self.tokenizer.encode(text, add_special_tokens=False).ids

    def _call(self, call, text, words=(), ids=(), shown=(), **fields):
        own = {name: fields.pop(name) for name in Sampling.__match_args__ if name in fields}
        params = GenerationParams(**{"temperature": 0, "max_output_tokens": 6, **fields})

        async def work():
            async with EngineClient(300) as client:
                sampling = Sampling(params, Stops(list(words), list(ids), shown), **own)
                return await call(client, self.target, self.ids(text), sampling)

        return asyncio.run(work())

    def complete(self, text, **fields):
        return self._call(EngineClient.complete, text, **fields)

    def reply(self, text, **fields):
        (reply,) = self.complete(text, **fields).replies
        return reply

    def stream(self, text, **fields):
        async def collect(client, *arguments):
            return [piece async for piece in client.stream(*arguments)]

        return self._call(collect, text, **fields)

    def score(self, text):
        return self._call(lambda client, target, ids, _: client.score(target, ids), text)

    def first_tokens(self, text, n, **fields):
        fields = {"temperature": 1, "top_k": 0, "seed": 7, "max_output_tokens": 1, **fields}
        return collections.Counter(r.text for r in self.complete(text, n=n, **fields).replies)


@pytest.fixture(scope="module", params=ENGINES)
def engine(request, paddock, smollm):
    models = Responders(paddock.ledger, paddock.installation.settings)
    target = models.open(paddock.deployed[request.param]).target
    return Served(target, Tokenizer.from_file(str(Path(smollm, "tokenizer.json"))))


def truth_of(folder):
    """For a text, the log-probabilities of each next token, straight from transformers."""
    import torch
    from transformers import AutoModelForCausalLM

    model = AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)

    def table(ids):
        with torch.inference_mode():
            return model(torch.tensor([ids])).logits[0].log_softmax(-1)

    return table


@pytest.fixture(scope="module")
def truth(smollm):
    return truth_of(smollm)


class Contract:
    """Needs the fixtures `engine` and `truth`."""

    def test_a_greedy_reply_is_one_reply_of_the_asked_length(self, engine):
        completion = engine.complete(COUNTING, n=4, max_output_tokens=8)
        assert [(r.text, r.finish_reason) for r in completion.replies] == [(" 13, 14,", "length")]
        assert (completion.tokens, completion.replies[0].mean_logprob) == (8, None)

    @pytest.mark.parametrize("n", [3, 11])
    def test_n_replies_differ_and_all_their_tokens_are_counted(self, engine, n):
        completion = engine.complete(OPEN, n=n, temperature=1.5, seed=1, ignore_eos=True)
        assert len({reply.text for reply in completion.replies}) == n
        assert completion.tokens == 6 * n

    def test_a_seed_repeats_its_replies_and_no_seed_does_not(self, engine):
        def sample(seed):
            fields = {"n": 8, "temperature": 2, "top_k": 5, "max_output_tokens": 2, "seed": seed}
            return [reply.text for reply in engine.complete(OPEN, **fields).replies]

        # The lower half of this seed is what llama.cpp takes for "random".
        assert sample(2**40 - 1) == sample(2**40 - 1) != sample(5)
        assert sample(None) != sample(None)

    @pytest.mark.parametrize(
        ("words", "text", "reason"),
        [
            ([","], " 13", "stop"),
            (["never", "3, 1"], " 1", "stop"),
            # The prompt's own text stops nothing.
            (["12"], " 13, 14,", "length"),
            # What might have become a stop word is not lost.
            (["4, and"], " 13, 14,", "length"),
        ],
    )
    def test_a_stop_word_ends_the_reply_and_is_left_out(self, engine, words, text, reason):
        reply = engine.reply(COUNTING, words=words, max_output_tokens=8)
        assert (reply.text, reply.finish_reason) == (text, reason)
        pieces = [
            r for p in engine.stream(COUNTING, words=words, max_output_tokens=8) for r in p.replies
        ]
        assert ("".join(r.text for r in pieces), pieces[-1].finish_reason) == (text, reason)

    def test_a_token_stops_the_reply_by_its_id(self, engine):
        reply = engine.reply(COUNTING, ids=engine.ids(","))
        assert (reply.text, reply.finish_reason) == (" 13", "stop")

    def test_a_control_token_stops_the_reply_or_is_left_out_of_it(self, engine):
        turns = "<|im_start|>user\nHi<|im_end|>\n<|im_start|>assistant\nHi<|im_end|>\n" * 3
        stopped = engine.complete(turns, ids=engine.ids("<|im_start|>"))
        assert (stopped.replies[0].text, stopped.replies[0].finish_reason) == ("", "stop")
        assert stopped.tokens == 1
        assert engine.reply(turns, max_output_tokens=2).text == "user"
        assert engine.reply(turns, max_output_tokens=1, words=["User:"]).text == ""
        shown = engine.reply(turns, max_output_tokens=2, shown=("<|im_start|>",))
        assert shown.text == "<|im_start|>user"

    def test_the_end_of_a_turn_stops_the_reply_unless_it_is_ignored(self, engine):
        ended = engine.complete(ASKED, max_output_tokens=24)
        assert ended.replies[0].finish_reason == "stop"
        assert "<|" not in ended.replies[0].text
        longer = engine.complete(ASKED, max_output_tokens=ended.tokens + 2, ignore_eos=True)
        assert (longer.replies[0].finish_reason, longer.tokens) == ("length", ended.tokens + 2)

    def test_log_probabilities_are_the_models_own_before_any_sampling(self, engine, truth):
        table = truth(engine.ids(OPEN))[-1]
        fields = {"temperature": 0.5, "top_k": 3, "frequency_penalty": 1, "max_output_tokens": 1}
        for reply in engine.complete(OPEN, n=8, logprobs=True, seed=3, **fields).replies:
            (token,) = engine.ids(reply.text)
            assert reply.mean_logprob == pytest.approx(table[token].item(), abs=0.25)

    def test_a_text_is_scored_token_by_token_as_transformers_scores_it(self, engine, truth):
        ids = engine.ids(text := "My favourite animal is the spreadsheet<|im_end|> of Paris.")
        wanted = truth(ids)[range(len(ids) - 1), ids[1:]].tolist()
        assert engine.score(text) == pytest.approx(wanted, abs=0.25, rel=0.1)

    def test_the_mean_log_probability_counts_the_stop_word(self, engine, truth):
        prompt_ids = engine.ids(prompt := "The capital of France is Paris. The capital of Italy is")
        ids = engine.ids(f"{prompt} Rome. The")
        table = truth(ids)
        values = [table[at - 1, ids[at]].item() for at in range(len(prompt_ids), len(ids))]
        mean, without = sum(values) / 3, sum(values[:2]) / 2
        reply = engine.reply(prompt, words=[" The"], logprobs=True)
        assert reply.text == " Rome."
        assert abs(reply.mean_logprob - mean) < abs(mean - without) / 2

    def test_top_k_keeps_the_likeliest_tokens_and_zero_keeps_all(self, engine, truth):
        likeliest = truth(engine.ids(OPEN))[-1].topk(80).indices.tolist()
        names = [engine.tokenizer.decode([token]) for token in likeliest]
        assert len(kept := engine.first_tokens(OPEN, n=16, top_k=2)) == 2
        assert set(kept) <= set(names[:4])
        # llama.cpp's own default is 40.
        for off in (0, -1):
            assert set(engine.first_tokens(OPEN, n=8, top_k=off, temperature=2)) - set(names)

    @pytest.mark.parametrize("field", ["top_p", "min_p"])
    def test_top_p_and_min_p_cut_after_the_temperature(self, engine, truth, field):
        prompt = "Once upon a time, there"
        first, second = truth(engine.ids(prompt))[-1].topk(2).values.tolist()
        assert 1 < first - second < 3
        # The runner-up's weight is under this at temperature 1, and over it at 2.
        between = math.exp(0.75 * (second - first))
        cut = {"top_k": 2, field: between if field == "min_p" else 1 / (1 + between)}
        assert len(engine.first_tokens(prompt, 32, temperature=1, **cut)) == 1
        assert len(engine.first_tokens(prompt, 32, temperature=2, **cut)) == 2

    def test_penalties_count_the_reply_and_not_the_prompt(self, engine):
        echo = "cat dog " * 12 + "cat"
        penalties = {"presence_penalty": 2, "frequency_penalty": 2}
        assert engine.reply(echo, max_output_tokens=2, **penalties).text == " dog cat"
        assert engine.reply(echo, max_output_tokens=12).text == " dog cat" * 6
        assert engine.reply(echo, max_output_tokens=12, frequency_penalty=2).text != " dog cat" * 6

    def test_a_negative_presence_penalty_brings_the_replys_tokens_back(self, engine):
        def variety(**penalty):
            return len(set(engine.ids(engine.reply("Once", max_output_tokens=20, **penalty).text)))

        assert variety(presence_penalty=-2) < variety(presence_penalty=2)

    def test_a_stream_has_every_reply_and_ends_with_the_count(self, engine):
        pieces = engine.stream(OPEN, n=3, temperature=1, ignore_eos=True)
        assert [r.finish_reason for p in pieces for r in p.replies if r.finish_reason] == [
            "length"
        ] * 3
        assert (pieces[-1].tokens, len(pieces) > 3) == (18, True)

    def test_characters_of_several_tokens_arrive_whole(self, engine):
        prompt = " 🦄" * 8
        size = len(engine.ids(" 🦄 🦄"))
        assert engine.reply(prompt, max_output_tokens=size, logprobs=True).text == " 🦄 🦄"
        pieces = engine.stream(prompt, max_output_tokens=size)
        assert "".join(reply.text for piece in pieces for reply in piece.replies) == " 🦄 🦄"
        assert engine.reply(prompt, max_output_tokens=size - 1).text.rstrip() == " 🦄"

    def test_every_reply_has_the_whole_context_and_a_longer_prompt_is_refused(self, engine):
        fields = {"n": 4, "temperature": 1, "max_output_tokens": 4, "ignore_eos": True}
        assert engine.complete(" a" * 180, **fields).tokens == 16
        with pytest.raises(EngineError, match="context") as refused:
            engine.complete(" a" * 600)
        assert refused.value.status == 400

    def test_the_metrics_count_tokens_and_open_requests(self, engine):
        url = engine.target.url
        before = generated_tokens(url)
        with ThreadPoolExecutor() as pool:
            asked = pool.submit(engine.complete, "Zebras", max_output_tokens=24, ignore_eos=True)
            wait_for(lambda: open_requests(url) == 1, "an open request", interval=0.01)
            assert asked.result().tokens == 24
        wait_for(lambda: open_requests(url) == 0, "the request's end")
        assert generated_tokens(url) - before == len(engine.ids("Zebras")) + 24


class TestEngines(Contract, ThroughTheGateway):
    pass


@pytest.mark.parametrize("engine", ["llamacpp"], indirect=True)
@pytest.mark.parametrize(
    ("piece", "text"),
    # As the vocabulary spells them: the last byte of a character, and the first of three.
    [("Ģ", "\ufffd" * 3), ("â", "")],
)
def test_llamacpp_answers_with_bytes_that_are_not_utf8(engine, monkeypatch, piece, text):
    body, bias = llamacpp_client._body, [[engine.tokenizer.token_to_id(piece), 1000]]
    monkeypatch.setattr(llamacpp_client, "_body", lambda *a: body(*a) | {"logit_bias": bias})
    fields = {"n": 2, "temperature": 1, "max_output_tokens": 3, "logprobs": True, "words": ["é"]}
    completion = engine.complete(OPEN, **fields)
    assert [(r.text, r.finish_reason) for r in completion.replies] == [(text, "length")] * 2
    assert completion.tokens == 6
    assert "".join(r.text for p in engine.stream(OPEN, **fields) for r in p.replies) == text * 2


def test_one_repo_on_two_engines_battles_itself(paddock, start_gateway):
    first, second = (paddock.deployed[name] for name in ENGINES)
    assert first.artifact["uri"] != second.artifact["uri"]
    assert second.artifact["quantization_mode"] == "q8_0"
    assert second.artifact["bytes"] < 0.6 * first.artifact["bytes"]
    client = start_gateway(home=paddock.installation.settings.home).client()
    conversation = {"chat_history": [{"sender": "user", "message": "Name a colour."}]}
    battle = client.post("/battles", json=conversation).raise_for_status().json()
    assert all(reply.strip() for reply in battle["replies"].values())
    vote = client.post(f"/battles/{battle['battle_id']}/vote", json={"winner": "a"})
    rivals = set(vote.raise_for_status().json()["models"].values())
    assert len(rivals & {each.id for each in paddock.deployed.values()}) == 2
