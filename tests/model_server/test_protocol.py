import json

import pytest

from paddock.model_server.protocol import ApiError, parse_request


def parse(defaults=None, **fields):
    return parse_request(json.dumps({"prompt": "Hi", **fields}).encode(), defaults or {})


@pytest.mark.parametrize(
    "fields",
    [
        {"prompt": None},
        {"prompt": ""},
        {"prompt": []},
        {"prompt": ["a", "b"]},
        {"prompt": [1.5]},
        {"prompt": "\ud83d"},
        {"n": 0},
        {"n": 2, "temperature": 0},
        {"max_tokens": 0},
        {"min_tokens": 17},
        {"temperature": 2.1},
        {"repetition_penalty": float("inf")},
        {"top_p": 0},
        {"top_k": -2},
        {"min_p": 1.1},
        {"presence_penalty": 3},
        {"frequency_penalty": -3},
        {"seed": 2**63},
        {"stop": ""},
        {"stop": ["\ud83d"]},
        {"stop": ["x"] * 129},
        {"logprobs": 21},
        {"stream_options": {"include_usage": True}},
        {"logit_bias": {"1": 5}},
    ],
    ids=ascii,
)
def test_a_bad_value_is_refused_by_its_fields_name(fields):
    with pytest.raises(ApiError, match=rf"^{next(iter(fields))}\b") as refusal:
        parse(**fields)
    assert refusal.value.status == 400


@pytest.mark.parametrize("body", [b"", b"{", b"[]", b"\xff", b"[" * 100_000], ids=len)
def test_a_body_that_is_no_json_object_is_refused(body):
    with pytest.raises(ApiError, match="JSON"):
        parse_request(body, {})


def test_an_absent_or_null_field_takes_the_models_default_and_else_vllms():
    defaults = {"temperature": 0.6, "top_p": 0.9, "top_k": 20}
    request = parse(defaults, top_p=None, top_k=0, stop=None, user="unknown fields pass")
    assert (request.temperature, request.top_p, request.top_k) == (0.6, 0.9, 0)
    assert (request.max_tokens, request.n, request.stop) == (16, 1, [])


def test_a_request_may_have_its_own_stop_words_and_those_of_a_caller():
    words = [str(number) for number in range(32 + 1 + 4)]
    assert parse(stop=words).stop == words
