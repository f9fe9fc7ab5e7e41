import asyncio
import json

import pytest

from paddock.responders.clients.client import EngineClient
from paddock.responders.clients.protocol import Target
from paddock.responders.remote import RemoteModel
from paddock.responders.reward import RewardModel
from tests.support.prompts import saying

HI = {"chat_history": [{"sender": "user", "message": "Hi"}]}
OPENED = {"response_template": "{bot_name}:<think>\n"}


def predicted(gateway, name):
    return gateway.client().post(f"/models/{name}/predict", json=HI).json()["predictions"][0]


def chatted(gateway, name, stream):
    """The reply and its finish reason."""
    body = {"model": name, "messages": [{"role": "user", "content": "Hi"}], "stream": stream}
    response = gateway.client().post("/v1/chat/completions", json=body)
    if not stream:
        (choice,) = response.json()["choices"]
        return choice["message"]["content"], choice["finish_reason"]
    events = [line.removeprefix("data: ") for line in response.text.split("\n\n")[:-2]]
    choices = [json.loads(event)["choices"][0] for event in events]
    return "".join(c["delta"].get("content", "") for c in choices), choices[-1]["finish_reason"]


@pytest.mark.parametrize(
    ("formatter", "written", "stops_sent"),
    [
        ("auto", "<think>\nHm.\n</think>\n\nHello", [[]]),
        ("plain", " <think>Hm.\nSo.</think>\n\nHello\nUser: Hi", [["\n"], []]),
        ("plain", "<think>Hm.</think>\n\nHello\nUser: Hi", [["\n"], []]),
        ("plain", "<think>Hm.</think>Hello\nUser: Hi", [["\n"]]),
        (OPENED, "Hm.\nSo.\n</think>\n\nHello\nUser: Hi", [[]]),
    ],
)
def test_callers_get_the_answer_and_stop_words_apply_to_it_alone(
    gateway, stub, formatter, written, stops_sent
):
    stub.replies, stub.obeys_stops = [written], True
    name = gateway.deployed(stub.url, formatter=formatter)
    assert predicted(gateway, name) == "Hello"
    assert chatted(gateway, name, False) == chatted(gateway, name, True) == ("Hello", "stop")
    assert [body["stop"] for body in stub.bodies] == stops_sent * 3


@pytest.mark.parametrize(("formatter", "written"), [("plain", "<think>Hm"), (OPENED, "Hm")])
def test_thinking_that_the_token_limit_cuts_off_is_reported(gateway, stub, formatter, written):
    stub.replies, stub.finish_reason = [written], "length"
    name = gateway.deployed(stub.url, formatter=formatter)
    assert predicted(gateway, name) == ""
    assert chatted(gateway, name, False) == chatted(gateway, name, True) == ("", "length")
    assert len(stub.bodies) == 3
    body = {"model": name, "messages": [{"role": "user", "content": "Hi"}], "stream": True}
    for path, sent in ((f"/models/{name}/predict", HI), ("/v1/chat/completions", body)):
        assert gateway.client().post(path, json=sent).headers["paddock-cut-in-thinking"] == "true"


def test_neither_voters_nor_a_reward_model_see_thinking(start_gateway, stub, monkeypatch):
    seen = set()

    async def score(self, client, conversation, replies):
        seen.update(replies)
        return [len(reply) for reply in replies]

    monkeypatch.setattr(RewardModel, "score", score)
    gateway = start_gateway(reward_models="acme/reward")
    stub.replies = ["<think>Never done", "<think>Hm hm hm.</think>Hi", "<think></think>Hello"]
    for _ in range(2):
        gateway.deployed(stub.url)
    replies = gateway.client().post("/battles", json=HI).json()["replies"]
    assert (replies, seen) == ({"a": "Hello", "b": "Hello"}, {"Hi", "Hello"})


def test_an_outside_model_is_told_the_names_and_its_thinking_is_dropped(stub):
    stub.routes, stub.replies = ("chat/completions",), ["Hm.</think>Hello"]

    async def ask():
        async with EngineClient(10) as client:
            model = RemoteModel(client, Target(stub.url, "tiny"), 8)
            return await model.ask(saying("Hi", bot_name="Kit"))

    assert asyncio.run(ask()).replies[0].text == "Hello"
    assert stub.bodies[0]["messages"][0] == {"role": "system", "content": "Your name is Kit."}
