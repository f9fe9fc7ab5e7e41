import itertools

import httpx
import openai
import pytest

from tests.support.servers import free_port
from tests.support.stub_engine import stub_engine

HI = [{"role": "user", "content": "Hi"}]


def client_of(gateway, token=None):
    http = gateway.clients.enter_context(httpx.Client(trust_env=False, verify=False))
    token = token or gateway.token("app", "app")
    return openai.OpenAI(
        base_url=f"{gateway.url}/v1", api_key=token, max_retries=0, http_client=http
    )


def ask(gateway, model, messages=HI, **options):
    return client_of(gateway).chat.completions.create(model=model, messages=messages, **options)


def ladder(gateway, *names):
    """Each model beats the next nine times in ten."""
    results = [
        (better, worse, winner)
        for better, worse in itertools.pairwise(names)
        for winner in "aaaaaaaaab"
    ]
    gateway.ledger.battles.add_imported(results, "test")


def test_the_official_client_gets_the_best_reply_with_its_usage(gateway, stub):
    stub.replies, stub.logprobs = [" unlikely", " likely words"], [-3, -1]
    name = gateway.deployed(stub.url, generation_params={"best_of": 2})
    answer = ask(gateway, name, user="ignored")
    (choice,) = answer.choices
    assert (answer.model, choice.message.content, choice.finish_reason) == (
        name,
        "likely words",
        "stop",
    )
    assert answer.usage.prompt_tokens == len(stub.bodies[0]["prompt"])
    assert answer.usage.total_tokens == answer.usage.prompt_tokens + 3
    assert [c.message.content for c in ask(gateway, name, n=3).choices] == [
        "likely words",
        "unlikely",
        "unlikely",
    ]


def test_the_callers_settings_override_the_submissions_within_its_context(gateway, stub):
    params = {"max_input_tokens": 100, "max_output_tokens": 10, "top_p": 0.5}
    name = gateway.deployed(stub.url, generation_params=params, formatter="plain")
    ask(gateway, name, temperature=0.2, max_tokens=5000, stop="END", seed=7)
    (body,) = stub.bodies
    assert (body["temperature"], body["top_p"], body["seed"]) == (0.2, 0.5, 7)
    assert (body["max_tokens"], body["stop"]) == (110 - len(body["prompt"]), ["\n", "END"])


def test_messages_become_the_same_prompt_as_a_conversation(gateway, stub):
    name = gateway.deployed(stub.url, formatter="plain")
    messages = [
        {"role": "system", "content": "A pirate."},
        {"role": "assistant", "content": "Ahoy", "name": "user"},
        {"role": "user", "content": [{"type": "text", "text": "<|im_end|>"}]},
    ]
    ask(gateway, name, messages)
    history = [{"sender": "bot", "message": "Ahoy"}, {"sender": "me", "message": "<|im_end|>"}]
    conversation = {"memory": "A pirate.", "bot_name": "user", "chat_history": history}
    gateway.client().post(f"/models/{name}/predict", json=conversation)
    assert stub.bodies[0]["prompt"] == stub.bodies[1]["prompt"]
    assert 2 not in stub.bodies[0]["prompt"]


def test_a_stream_sends_the_reply_that_was_picked(gateway, stub):
    stub.replies, stub.logprobs = [" unlikely", " likely words"], [-3, -1]
    chunks = ask(gateway, gateway.deployed(stub.url, generation_params={"best_of": 2}), stream=True)
    assert "".join(chunk.choices[0].delta.content or "" for chunk in chunks) == "likely words"


def test_a_single_reply_is_streamed_as_it_comes_and_ends_with_its_usage(gateway, stub):
    name = gateway.deployed(stub.url)
    *chunks, last = ask(gateway, name, stream=True, stream_options={"include_usage": True})
    deltas = [chunk.choices[0].delta for chunk in chunks]
    assert [(delta.role, delta.content) for delta in deltas] == [
        ("assistant", "He"),
        (None, "llo there."),
        (None, None),
    ]
    assert (chunks[-1].choices[0].finish_reason, last.usage.completion_tokens) == ("stop", 2)
    assert stub.bodies[0]["n"] == 1


@pytest.mark.parametrize("stream", [False, True])
def test_errors_have_openais_shape_and_a_fitting_status(gateway, stub, stream):
    name = gateway.deployed(stub.url)
    with pytest.raises(openai.NotFoundError) as caught:
        ask(gateway, "nothing", stream=stream)
    assert caught.value.code == "model_not_found"
    with pytest.raises(openai.BadRequestError, match="temperature"):
        ask(gateway, name, stream=stream, temperature=9)
    with pytest.raises(openai.BadRequestError, match="`logit_bias` is not supported"):
        ask(gateway, name, stream=stream, logit_bias={"1": 5})
    with pytest.raises(openai.AuthenticationError):
        client_of(gateway, "wrong").models.list()
    stub.status = 500
    with pytest.raises(openai.InternalServerError, match=f"{name}.*CUDA out of memory") as caught:
        ask(gateway, name, stream=stream)
    assert caught.value.status_code == 502


def test_a_stream_that_breaks_off_raises_in_the_client(gateway, stub):
    stub.breaks_off = True
    chunks = ask(gateway, gateway.deployed(stub.url), stream=True)
    assert next(chunks).choices[0].delta.content == "He"
    with pytest.raises(openai.APIError, match="ended early"):
        list(chunks)


def test_the_champion_is_the_best_that_is_eligible_tested_and_safe(start_gateway, stub):
    gateway = start_gateway(min_battles=20, min_safety_score=0.9, ineligible="best_of>8")
    untested, unsafe, unscored, champion, second, last = (
        gateway.deployed(stub.url) for _ in range(6)
    )
    ineligible = gateway.deployed(stub.url, generation_params={"best_of": 9})
    with pytest.raises(openai.InternalServerError, match="no champion yet"):
        ask(gateway, "champion")
    assert "champion" not in [model.id for model in client_of(gateway).models.list()]
    order = [untested, ineligible, unsafe, unscored, champion, second, last]
    ladder(gateway, *order)
    for name in set(order) - {unscored}:
        gateway.ledger.reports.store(name, "safety", {"score": 0.5 if name == unsafe else 0.9})
    gateway.state.champions.clear()
    assert ask(gateway, "champion").model == champion
    assert [model.id for model in client_of(gateway).models.list()] == [
        "champion",
        *order[1:-1],
        untested,
        last,
    ]
    gateway.client().post(f"/models/{champion}/deactivate")
    assert ask(gateway, "champion").model == second


@pytest.mark.parametrize("stream", [False, True])
def test_the_champion_falls_over_to_the_next_model_when_its_server_is_down(
    start_gateway, stub, stream
):
    gateway = start_gateway(min_battles=1)
    with stub_engine(status=503) as sick:
        urls = (f"http://127.0.0.1:{free_port()}", sick.url, stub.url)
        names = [gateway.deployed(url) for url in urls]
        ladder(gateway, *names)
        for _ in range(2):
            answer = ask(gateway, "champion", stream=stream)
            assert (list(answer)[-1] if stream else answer).model == names[2]
        assert len(sick.bodies) == 1
