"""A real chat model, over HTTP."""

import http.client
import itertools
import json

import pytest

from tests.model_server.serving import metric, serving
from tests.support.servers import wait_for

pytestmark = pytest.mark.slow

FRANCE = {"prompt": "The capital of France is", "temperature": 0, "max_tokens": 6}
CHAT = {
    "prompt": "<|im_start|>user\nWhat is 2 + 2? Answer in one word.<|im_end|>\n"
    "<|im_start|>assistant\nFour.",
    "temperature": 0,
    "max_tokens": 3,
    "return_token_ids": True,
}
END_OF_TURN = 2


@pytest.fixture(scope="module")
def client(smollm, tmp_path_factory):
    log = tmp_path_factory.mktemp("server") / "log"
    with serving(smollm, log, "--max-model-len", 512) as (_, client):
        yield client
    assert "Traceback" not in log.read_text()


def complete(client, **fields):
    response = client.post("/v1/completions", json={"model": "pony", **fields})
    assert response.status_code == 200, response.text
    return response.json()


def reply(client, **fields):
    [choice] = complete(client, **fields)["choices"]
    return choice


def ending(choice):
    return choice["text"], choice["finish_reason"], choice["stop_reason"]


def test_a_greedy_reply_keeps_its_leading_space_and_counts_its_tokens(client):
    answer = complete(client, **FRANCE)
    assert ending(answer["choices"][0]) == (" Paris. Paris is the largest", "length", None)
    assert answer["usage"] == {"prompt_tokens": 5, "completion_tokens": 6, "total_tokens": 11}


def test_token_ids_give_the_same_reply_as_their_text(client):
    from_text = reply(client, **FRANCE, return_token_ids=True)
    from_ids = reply(client, **{**FRANCE, "prompt": from_text["prompt_token_ids"]})
    assert from_ids["text"] == from_text["text"]


def test_a_stop_word_cuts_across_tokens(client):
    choice = reply(client, **FRANCE, stop=["is. Pa", *"0123456789"], logprobs=0)
    assert ending(choice) == (" Par", "stop", "is. Pa")
    assert choice["logprobs"]["tokens"] == [" Paris", ".", " Paris"]


def test_a_stop_word_may_be_a_character_of_several_tokens(client):
    fields = {"prompt": "a🦄 b a🦄 b a🦄 b a🦄 b", "temperature": 0, "return_token_ids": True}
    choice = reply(client, **fields, stop="🦄")
    assert ending(choice) == (" a", "stop", "🦄")
    assert len(choice["token_ids"]) > 2


def test_a_stop_token_is_counted_but_not_shown(client):
    tokens = reply(client, **FRANCE, return_token_ids=True)["token_ids"]
    choice = reply(client, **FRANCE, stop_token_ids=[tokens[1]], return_token_ids=True)
    assert ending(choice) == (" Paris", "stop", tokens[1])
    assert choice["token_ids"] == tokens[:2]


def test_the_end_token_stops_a_reply_unless_it_is_ignored_or_too_early(client):
    assert ending(reply(client, **CHAT)) == ("", "stop", None)
    assert END_OF_TURN not in reply(client, **CHAT, min_tokens=3)["token_ids"]

    ignored = reply(client, **CHAT, ignore_eos=True)
    assert (ignored["token_ids"][0], ignored["finish_reason"]) == (END_OF_TURN, "length")
    assert "<|im_end|>" not in ignored["text"]
    shown = reply(client, **CHAT, ignore_eos=True, skip_special_tokens=False)
    assert shown["text"].startswith("<|im_end|>")


def test_logprobs_are_the_models_own_whatever_the_sampling(client):
    greedy = reply(client, **FRANCE, logprobs=3)["logprobs"]
    offsets = itertools.accumulate(map(len, greedy["tokens"][:-1]), initial=0)
    assert greedy["text_offset"] == list(offsets)
    assert [len(top) for top in greedy["top_logprobs"]] == [3] * 6
    assert greedy["token_logprobs"] == [max(top.values()) for top in greedy["top_logprobs"]]

    fields = {**FRANCE, "temperature": 2, "top_k": 1, "repetition_penalty": 1.1, "max_tokens": 1}
    sampled = reply(client, **fields, logprobs=0)["logprobs"]
    assert sampled["top_logprobs"] == [{" Paris": pytest.approx(greedy["token_logprobs"][0])}]
    assert sampled["token_logprobs"][0] < -0.01


def test_the_prompts_logprobs_come_in_vllms_shape(client):
    said = reply(client, **FRANCE, logprobs=0, return_token_ids=True)
    assert said["prompt_logprobs"] is None
    paris, prompt = said["token_ids"][0], said["prompt_token_ids"]
    fields = {"prompt": [*prompt, paris], "max_tokens": 1}
    first, *rest = reply(client, **fields, prompt_logprobs=0)["prompt_logprobs"]
    assert first is None
    assert [list(entry) for entry in rest] == [[str(token)] for token in fields["prompt"][1:]]
    logprob = pytest.approx(said["logprobs"]["token_logprobs"][0], abs=1e-3)
    assert rest[-1][str(paris)] == {"logprob": logprob, "rank": 1, "decoded_token": " Paris"}
    with_rivals = reply(client, **fields, prompt_logprobs=3)["prompt_logprobs"][-1]
    assert [told["rank"] for told in with_rivals.values()] == [1, 2, 3]


def test_a_stream_joins_to_the_whole_answer(client):
    fields = {"prompt": "Once upon", "n": 3, "seed": 3, "max_tokens": 8, "stop": ["e, ", " the"]}
    whole = complete(client, **fields)
    assert len({choice["text"] for choice in whole["choices"]}) > 1

    streamed = {**fields, "stream": True, "stream_options": {"include_usage": True}}
    *events, done, rest = client.post("/v1/completions", json=streamed).text.split("\n\n")
    *chunks, last = (json.loads(event.removeprefix("data: ")) for event in events)
    assert (done, rest, last["choices"], last["usage"]) == ("data: [DONE]", "", [], whole["usage"])
    for choice in whole["choices"]:
        own = [c for chunk in chunks for c in chunk["choices"] if c["index"] == choice["index"]]
        assert ending({**own[-1], "text": "".join(c["text"] for c in own)}) == ending(choice)


@pytest.mark.filterwarnings("ignore:deprecated")
def test_openais_client_works(client):
    import openai

    with openai.OpenAI(base_url=str(client.base_url.join("/v1")), api_key="none") as api:
        assert [(model.id, model.max_model_len) for model in api.models.list()] == [("pony", 512)]
        chunks = api.completions.create(model="pony", stream=True, stop=".", **FRANCE)
        assert "".join(chunk.choices[0].text for chunk in chunks) == " Paris"
        with pytest.raises(openai.NotFoundError, match="`horse` does not exist"):
            api.completions.create(model="horse", **FRANCE)


def test_a_reply_ends_where_the_context_does(client):
    answer = complete(client, prompt=[100] * 510, ignore_eos=True)
    assert answer["usage"]["total_tokens"] == 512
    assert answer["choices"][0]["finish_reason"] == "length"


@pytest.mark.parametrize(
    ("fields", "reason"),
    [
        ({"prompt": [100] * 512}, "maximum context length is 512"),
        ({"prompt": "word " * 600, "stream": True}, "maximum context length is 512"),
        ({"prompt": [49152]}, "49152 is out of vocabulary"),
        ({"prompt": [-1]}, "-1 is out of vocabulary"),
        ({"stop_token_ids": [49152]}, "stop_token_ids: token id 49152"),
        ({"n": 2}, "n must be 1"),
    ],
)
def test_a_request_that_the_model_cannot_take_gets_a_400(client, fields, reason):
    response = client.post("/v1/completions", json={**FRANCE, **fields})
    error = response.json()["error"]
    assert (response.status_code, error["code"], error["type"]) == (400, 400, "BadRequestError")
    assert reason in error["message"]


@pytest.mark.parametrize("stream", [False, True])
def test_a_caller_that_leaves_frees_the_model(client, stream):
    before = metric(client, "generation_tokens_total")
    fields = {"prompt": "Hi", "n": 2, "max_tokens": 500, "ignore_eos": True, "stream": stream}
    caller = http.client.HTTPConnection("127.0.0.1", client.base_url.port)
    caller.request("POST", "/v1/completions", json.dumps(fields))
    wait_for(lambda: metric(client, "num_requests_running") == 2, "the request to start")
    caller.close()
    wait_for(lambda: metric(client, "num_requests_running") == 0, "the request to end")
    assert metric(client, "generation_tokens_total") - before < 1000
    assert metric(client, "num_requests_waiting") == 0
