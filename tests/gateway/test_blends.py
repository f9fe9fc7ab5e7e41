"""Blends, endpoints and comparisons, through the gateway."""

import json
from collections import Counter

import pytest

from tests.support.command import paddock, paddock_json
from tests.support.stack import HELLO
from tests.support.stub_engine import stub_engine

KEY = "sk-of-the-provider"


def put(gateway, **request):
    """Submit through the API, and skip the stages."""
    answer = gateway.client().post("/models/submit", json=request)
    assert answer.status_code == 202, answer.text
    gateway.ledger.runs.mark_deployed(gateway.ledger.runs.find(answer.json()["run_id"]))
    return answer.json()["submission_id"]


def blend(gateway, weights, **more):
    members = [{"submission_id": name, "weight": weight} for name, weight in weights.items()]
    return put(gateway, blend={"members": members, **more}, model_name="mix")


def ask(gateway, name, **more):
    body = {"model": name, "messages": [{"role": "user", "content": "Hi"}], **more}
    return gateway.client().post("/v1/chat/completions", json=body)


@pytest.fixture
def gateway(start_gateway, stub, monkeypatch):
    monkeypatch.setenv("BIG_KEY", KEY)
    declared = {
        "url": stub.url,
        "model": "big-1",
        "api_key_env": "BIG_KEY",
        "max_requests_per_day": 5,
    }
    settings = {"rate_limit": 10_000, "min_battles": 10, "reward_models": "acme/reward"}
    return start_gateway(endpoints=json.dumps({"big": declared}), **settings)


@pytest.fixture
def members(gateway):
    with stub_engine(replies=["one"]) as first, stub_engine(replies=["other"]) as second:
        yield {gateway.deployed(each.url, reward_model="logprob"): each for each in (first, second)}


def test_members_answer_by_weight_and_one_that_is_down_is_skipped(gateway, members):
    name, client = blend(gateway, dict(zip(members, (9, 1), strict=True))), gateway.client()
    record = client.get(f"/models/{name}").json()
    assert (record["submission_type"], record["ranking_group"]) == ("blend", "blended")

    def replies(count):
        answers = (client.post(f"/models/{name}/predict", json=HELLO) for _ in range(count))
        return Counter(each.json()["predictions"][0] for each in answers)

    assert 2 <= replies(200)["other"] <= 45
    first, second = members.values()
    first.status = 500
    assert replies(5) == {"other": 5}
    assert (ask(gateway, name, stream=True).status_code, second.bodies[-1]["stream"]) == (200, True)
    second.status = 500
    failure = ask(gateway, name)
    assert (failure.status_code, all(each in failure.text for each in members)) == (502, True)


def test_the_best_of_all_members_is_picked_by_the_reward_model(gateway, members, monkeypatch):
    async def by_length(self, client, conversation, replies):
        return list(map(len, replies))

    monkeypatch.setattr("paddock.responders.reward.RewardModel.score", by_length)
    name = blend(gateway, dict.fromkeys(members, 1), strategy="best")
    assert ask(gateway, name).json()["choices"][0]["message"]["content"] == "other"
    assert '"content": "other"' in ask(gateway, name, stream=True).text


def test_a_blend_meets_its_member_with_another_members_reply(gateway, members):
    name, (first, second) = blend(gateway, dict.fromkeys(members, 1)), members
    gateway.client().post(f"/models/{second}/deactivate")
    for _ in range(12):
        replies = gateway.client().post("/battles", json=HELLO).json()["replies"]
        assert set(replies.values()) == {"one", "other"}
    assert gateway.client().get(f"/models/{first}").json()["blends"] == [name]


@pytest.mark.parametrize(
    ("request_", "words"),
    [
        ({}, "or else `blend` or `endpoint`"),
        ({"endpoint": "big", "model_repo": "acme/tiny"}, "only one of"),
        ({"endpoint": "https://elsewhere.test"}, "must be in PADDOCK_ENDPOINTS"),
        ({"endpoint": "big", "quantization_mode": "fp8"}, "does not apply to an endpoint"),
        ({"blend": {"members": [{"submission_id": n} for n in "ab"]}}, "a blend needs one"),
        (
            {"blend": {"members": [{"submission_id": n} for n in "ab"]}, "model_name": "m"},
            "no submission a",
        ),
    ],
)
def test_a_wrong_request_names_its_fault(gateway, request_, words):
    refusal = gateway.client().post("/models/submit", json=request_)
    assert (refusal.status_code, words in refusal.text) == (422, True), refusal.text


def test_a_provider_is_asked_plainly_and_waited_for_and_its_bill_has_a_ceiling(gateway, stub):
    name = put(gateway, endpoint="big", system_prompt="Be brief.")
    stub.replies, stub.refusals = (
        ["<think>Hm.</think>Hello."],
        [(429, {"Retry-After": "0"}, "Slow down")],
    )
    answer = ask(gateway, name, n=2, top_k=5)
    assert [each["message"]["content"] for each in answer.json()["choices"]] == ["Hello."] * 2
    assert answer.headers["paddock-ignored"] == "top_k"
    messages = [{"role": "system", "content": "Be brief."}, {"role": "user", "content": "Hi"}]
    assert stub.bodies[-1] == {
        "model": "big-1",
        "messages": messages,
        "max_tokens": 1024,
        "temperature": 1,
    }
    stub.refusals = [
        (400, {}, "Use 'max_completion_tokens'"),
        (401, {}, f"{'x' * 520} {KEY} is wrong"),
    ]
    refusal = ask(gateway, name)
    assert ("***" in refusal.text, KEY[:6] in refusal.text) == (True, False)
    assert stub.bodies[-1]["max_completion_tokens"] == 1024
    spent = ask(gateway, name)
    assert ("its 5 requests" in spent.text, len(stub.bodies)) == (True, 5)
    assert int(spent.headers["retry-after"]) <= 86_400


@pytest.mark.parametrize(
    "wanted",
    [
        {"type": "json_object"},
        {"type": "json_schema", "json_schema": {"name": "a", "strict": True, "schema": {}}},
    ],
)
def test_a_provider_gets_the_response_format_as_it_was_sent(gateway, stub, wanted):
    ask(gateway, put(gateway, endpoint="big"), response_format=wanted).raise_for_status()
    assert stub.bodies[-1]["response_format"] == wanted


def test_a_provider_never_gets_a_tools_result_without_its_call(gateway, stub):
    name = put(gateway, endpoint="big", generation_params={"max_input_tokens": 100})
    call = {"id": "1", "type": "function", "function": {"name": "look", "arguments": "{}"}}
    messages = [
        {"role": "user", "content": "Hi"},
        {"role": "assistant", "tool_calls": [call]},
        {"role": "tool", "tool_call_id": "1", "content": "x" * 500},
    ]
    assert (ask(gateway, name, messages=messages).status_code, stub.bodies) == (400, [])


def test_an_endpoint_is_champion_only_if_it_is_declared_so(gateway, members):
    name, own = put(gateway, endpoint="big"), next(iter(members))
    gateway.ledger.battles.add_imported([(name, own, "a")] * 20, "root")
    assert gateway.state.board.champions() == [own]
    declared = gateway.state.settings.endpoints
    declared["big"] = declared["big"].model_copy(update={"can_be_champion": True})
    assert gateway.state.board.champions() == [name, own]


def test_a_grid_is_submitted_whole_or_not_at_all(start_gateway):
    gateway = start_gateway(max_live_submissions=5)
    env = {"PADDOCK_URL": gateway.url, "PADDOCK_TOKEN": gateway.token("ada", "developer")}
    vary = ("submit", "acme/tiny", "--vary", "generation_params.temperature=0.7, 0.9,1.1")
    assert (
        "room for 5, not 6"
        in paddock(*vary, "--vary", "formatter=auto,plain", env=env, status=1).stderr
    )
    assert "temperature" in paddock(*vary[:3], f"{vary[3]},9", env=env, status=2).stderr
    assert gateway.triggered == []
    rows = [line.split() for line in paddock(*vary, env=env).stdout.splitlines()]
    assert [row[1] for row in rows] == ["temperature", "0.7", "0.9", "1.1"]


def test_two_models_are_compared(gateway, stub):
    a, b, c = (
        gateway.deployed(stub.url, reward_model="logprob", generation_params={"top_k": k})
        for k in (1, 2, 3)
    )
    env = {"PADDOCK_URL": gateway.url, "PADDOCK_TOKEN": gateway.token("root", "admin")}
    assert "No battles link" in paddock("compare", a, b, "--message", "Hi", env=env).stdout
    rows = [(a, b, "a")] * 60 + [(b, a, "a")] * 40 + [(b, c, "tie")] * 2
    gateway.ledger.battles.add_imported(rows, "root")
    found = paddock_json("compare", a, b, env=env)
    assert found["differences"] == {"generation_params.top_k": [1, 2]}
    assert (
        found["votes"]
        == found["categories"]["uncategorized"]
        == {"wins": 60, "losses": 40, "ties": 0}
    )
    # A sign test on 60 of 100 gives 0.977.
    assert found["chance_a_is_better"] == pytest.approx(0.977, abs=0.01)
    assert 0.5 < gateway.client().get(f"/compare?a={a}&b={c}").json()["chance_a_is_better"] < 0.8
