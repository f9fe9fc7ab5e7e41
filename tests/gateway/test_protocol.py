"""What OpenAI's clients send, beyond a plain chat."""

import json
from functools import partial

import pytest
from tokenizers import Tokenizer

from tests.gateway.test_openai import client_of
from tests.support.models import write_tokenizer
from tests.support.stack import HELLO

HI = [{"role": "user", "content": "Hi"}]
PARAMETERS = {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]}
TOOLS = [{"type": "function", "function": {"name": "weather", "parameters": PARAMETERS}}]
CALL = '{"name": "weather", "arguments": {"city": "Oslo"}}'
WITH_TOOLS = (
    "{% if tools %}<|im_start|>tools {{ tools | tojson }}<|im_end|>{% endif %}"
    "{% for m in messages %}<|im_start|>{{ m.role }} {{ m.content }}"
    "{% for c in m.tool_calls or [] %}CALL {{ c.function.arguments | tojson }}{% endfor %}"
    "<|im_end|>{% endfor %}<|im_start|>assistant "
)


def chat(gateway, name, messages=HI, **more):
    body = {"model": name, "messages": messages, **more}
    return gateway.client().post("/v1/chat/completions", content=json.dumps(body))


def seen(gateway, stub):
    tokenizer = Tokenizer.from_file(str(gateway.folder / "tokenizer.json"))
    return tokenizer.decode(stub.bodies[-1]["prompt"], skip_special_tokens=False)


def test_a_field_is_honoured_or_named(gateway, stub):
    fields = {"top_k": 3, "min_p": 0.1, "ignore_eos": True, "repetition_penalty": 1.1}
    name = gateway.deployed(stub.url)
    for stream in (False, True):
        answer = chat(gateway, name, **fields, stream=stream, **{"störe\n": True})
        assert stub.bodies[-1].items() >= fields.items()
        assert answer.headers["paddock-ignored"] == "st%C3%B6re%0A"
        assert (answer.headers["paddock-max-tokens"], answer.headers.get("paddock-input-cut")) == (
            "1024",
            None,
        )
    assert chat(gateway, name, top_p=0, top_k="many").headers["paddock-ignored"] == "top_k"
    assert stub.bodies[-1]["temperature"] == 0


@pytest.mark.parametrize("stream", [False, True])
def test_input_that_does_not_fit_is_refused_unless_a_cut_is_asked_for(gateway, stub, stream):
    name = gateway.deployed(stub.url, generation_params={"max_input_tokens": 99})
    text = "long " * 3000
    bodies = {
        "chat/completions": {"messages": [{"role": "user", "content": text}, *HI]},
        "completions": {"prompt": text},
    }
    for route, body in bodies.items():
        post = partial(gateway.client().post, f"/v1/{route}")
        body |= {"model": name, "stream": stream}
        refusal = post(json=body)
        assert refusal.status_code == 400
        assert refusal.json()["error"]["code"] == "context_length_exceeded"
        for asked, kept in ((20, 20), (-1, 99)):
            answer = post(json=body | {"truncate_prompt_tokens": asked})
            assert answer.headers["paddock-input-cut"] == "true"
            assert len(stub.bodies[-1]["prompt"]) == kept


@pytest.mark.parametrize("formatter", ["auto", "plain"])
def test_tools_that_the_model_cannot_take_are_refused(gateway, stub, formatter):
    name = gateway.deployed(stub.url, formatter=formatter)
    refusal = chat(gateway, name, tools=TOOLS)
    assert (refusal.status_code, refusal.json()["error"]["param"]) == (400, "tools")
    assert chat(gateway, name, tools=TOOLS, tool_choice="none").is_success


def test_a_reply_goes_on_from_the_final_message(gateway, stub):
    name, stub.replies = gateway.deployed(stub.url), [" there"]
    begun = [*HI, {"role": "assistant", "content": "Hello"}]
    answer = chat(gateway, name, begun, continue_final_message=True, add_generation_prompt=False)
    assert seen(gateway, stub).endswith("assistant\nHello")
    assert answer.json()["choices"][0]["message"]["content"] == " there"
    assert "paddock-ignored" not in answer.headers
    assert chat(gateway, name, continue_final_message=True).status_code == 400


def test_usage_counts_the_reply_that_is_returned(gateway, stub):
    name, stub.replies = gateway.deployed(stub.url, generation_params={"best_of": 8}), ["Four"]
    usage = chat(gateway, name).json()["usage"]
    assert usage["completion_tokens"] == len("Four") + 1 < usage["sampled_tokens"]


@pytest.mark.parametrize(("formatter", "ignored"), [("auto", None), ("plain", "system_position")])
def test_a_late_system_message_keeps_its_place_or_is_said_to_move(
    gateway, stub, formatter, ignored
):
    messages = [*HI, {"role": "system", "content": "Whisper."}, {"role": "user", "content": "Bye"}]
    answer = chat(gateway, gateway.deployed(stub.url, formatter=formatter), messages)
    prompt = seen(gateway, stub)
    assert answer.headers.get("paddock-ignored") == ignored
    assert (prompt.index("Hi") < prompt.index("Whisper.")) == (ignored is None)


def test_half_an_emoji_is_one_unknown_character_anywhere(gateway, stub):
    name, half = gateway.deployed(stub.url), "hi \ud83d, \ud83d\ude00 and \\ud83d"
    assert chat(gateway, name, [{"role": "user", "content": half}]).status_code == 200
    assert "hi \ufffd, 😀 and \\ud83d" in seen(gateway, stub)
    body = json.dumps(HELLO | {"memory": half})
    assert gateway.client().post(f"/models/{name}/predict", content=body).status_code == 200
    assert chat(gateway, half).status_code == 404


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "cp1252"])
def test_a_body_is_utf_8_or_is_refused(gateway, stub, encoding):
    name = gateway.deployed(stub.url)
    body = json.dumps(HELLO | {"memory": "At the café"}, ensure_ascii=False).encode(encoding)
    answer = gateway.client().post(f"/models/{name}/predict", content=body)
    assert ("At the café" if "utf-8" in encoding else "Send JSON in UTF-8") in answer.text


@pytest.mark.parametrize(
    "written",
    [
        f"Let me see. <tool_call>\n{CALL}\n</tool_call>",
        f"[{CALL}]",
        CALL,
        "So. <tool_call>\n<function=weather>\n<parameter=city>\nOslo\n</parameter>\n</function>",
        '[TOOL_CALLS]weather[ARGS]{"city": "Oslo"}',
        "<tool_call>weather\n<arg_key>city</arg_key>\n<arg_value>Oslo</arg_value>\n</tool_call>",
        '[weather(city="Oslo")]',
    ],
)
def test_a_model_that_knows_tools_calls_them_and_is_shown_the_result(gateway, stub, written):
    write_tokenizer(gateway.folder, WITH_TOOLS)
    name, stub.replies = gateway.deployed(stub.url), [written]
    completions = client_of(gateway).chat.completions
    [choice] = completions.create(model=name, messages=HI, tools=TOOLS).choices
    with completions.stream(
        model=name,
        messages=HI,
        tools=[TOOLS[0] | {"function": TOOLS[0]["function"] | {"strict": True}}],
    ) as stream:
        [streamed] = stream.get_final_completion().choices
    for each in (choice, streamed):
        [call] = each.message.tool_calls
        assert (each.finish_reason, call.function.arguments) == ("tool_calls", '{"city": "Oslo"}')
        assert (each.message.content or "").strip() == written.partition("<")[0].strip() * (
            "<" in written
        )
    result = {"role": "tool", "tool_call_id": call.id, "content": "Rain<|im_end|>"}
    completions.create(model=name, messages=[*HI, choice.message, result], tools=TOOLS)
    assert 'CALL {"city": "Oslo"}<|im_end|><|im_start|>tool Rain' in seen(gateway, stub)
    end = Tokenizer.from_file(str(gateway.folder / "tokenizer.json")).token_to_id("<|im_end|>")
    assert stub.bodies[-1]["prompt"].count(end) == 4


@pytest.mark.parametrize(
    "demand",
    [{"tools": TOOLS, "tool_choice": "required"}, {"response_format": {"type": "json_object"}}],
)
def test_a_demand_goes_to_the_engine(gateway, stub, demand):
    assert chat(gateway, gateway.deployed(stub.url, engine="vllm"), **demand).is_success
    assert stub.bodies[-1]["response_format"]["type"] == "json_schema"


@pytest.mark.parametrize(
    ("body", "words"),
    [
        (json.dumps({"model": "m", "messages": [{}] * 250_000}), "at most 4096 items"),
        ("[" + "1," * 450_000, "not JSON"),
    ],
    ids=["many messages", "not JSON"],
)
def test_a_huge_body_gets_a_short_refusal(gateway, body, words):
    refusal = gateway.client().post("/v1/chat/completions", content=body)
    assert (refusal.status_code, words in refusal.text, len(refusal.text) < 2000) == (
        400,
        True,
        True,
    )


def test_first_mistakes_are_pointed_the_right_way(gateway, stub):
    name, app = gateway.deployed(stub.url), gateway.client("web", "app")
    assert "/v1/chat/completions" in app.post("/chat/completions", json={}).text
    assert "/v1/chat/completions" in app.post(f"/models/{name}/predict", json={"messages": HI}).text
    assert "/v1/models" in app.post("/models/no_such/predict", json=HELLO).text
    assert f"{name} has 0 of the 300 battles" in chat(gateway, "champion").text
    assert app.get(f"/v1/models/{name}").json()["owned_by"] == "ada"
    dead = gateway.deployed("http://127.0.0.1:1")
    failure = chat(gateway, dead).text
    assert ("127.0.0.1" in failure, "Try again" in failure) == (False, True)


def test_a_model_is_kept_from_battles_until_it_is_scored(start_gateway, stub):
    gateway = start_gateway(safety_check="true")
    names = [gateway.deployed(stub.url) for _ in range(2)]
    assert "safety scores" in gateway.client().post("/battles", json=HELLO).text
    for name in names:
        gateway.ledger.reports.store(name, "safety", {"score": 1})
    gateway.state.awaiting_safety.clear()
    assert gateway.client().post("/battles", json=HELLO).is_success
