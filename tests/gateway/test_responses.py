"""The Responses API, through OpenAI's own SDKs."""

import asyncio

import httpx
import openai
import pydantic
import pytest

from tests.gateway.test_openai import client_of
from tests.gateway.test_protocol import CALL, WITH_TOOLS, seen
from tests.support.models import write_tokenizer


class City(pydantic.BaseModel):
    city: str


def test_a_text_is_answered_whole_and_in_a_stream(gateway, stub):
    asked = {"model": gateway.deployed(stub.url), "input": "Hi", "instructions": "Be brief."}
    responses = client_of(gateway).responses
    whole = responses.create(**asked, temperature=0.5, max_output_tokens=20)
    assert (whole.output_text, whole.status, whole.usage.output_tokens) == (
        "Hello there.",
        "completed",
        2,
    )
    assert (stub.bodies[-1]["temperature"], stub.bodies[-1]["max_tokens"]) == (0.5, 20)
    assert "Be brief." in seen(gateway, stub)
    with responses.stream(**asked) as stream:
        pieces = [each.delta for each in stream if each.type == "response.output_text.delta"]
        assert (pieces, stream.get_final_response().output_text) == (
            ["He", "llo there."],
            "Hello there.",
        )
    stub.finish_reason = "length"
    assert responses.create(**asked).incomplete_details.reason == "max_output_tokens"


def test_a_schema_reaches_the_engine(gateway, stub):
    stub.replies, name = ['{"city": "Oslo"}'], gateway.deployed(stub.url)
    parsed = client_of(gateway).responses.parse(model=name, input="Where?", text_format=City)
    assert parsed.output_parsed == City(city="Oslo")
    assert stub.bodies[-1]["response_format"]["json_schema"]["schema"]["required"] == ["city"]


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"previous_response_id": "resp_1"}, "needs stored state"),
        ({"tools": [{"type": "web_search"}]}, "tools.0.type"),
        ({"input": [{"role": "user", "content": [{"type": "input_image"}]}]}, "only text"),
    ],
)
def test_what_cannot_be_done_is_refused(gateway, stub, fields, cause):
    asked = {"model": gateway.deployed(stub.url), "input": "Hi"} | fields
    with pytest.raises(openai.BadRequestError, match=cause):
        client_of(gateway).responses.create(**asked)


@pytest.mark.slow
@pytest.mark.parametrize("streams", [False, True])
def test_an_agent_calls_its_tool_and_answers(gateway, stub, streams, monkeypatch):
    monkeypatch.setenv("OPENAI_AGENTS_DISABLE_TRACING", "1")
    import agents

    @agents.function_tool
    def weather(city: str) -> str:
        return f"Rain in {city}"

    write_tokenizer(gateway.folder, WITH_TOOLS)
    name, token = gateway.deployed(stub.url), gateway.token("app", "app")
    stub.answer = lambda _: [CALL if len(stub.bodies) == 1 else "Take a coat."]

    async def run():
        async with httpx.AsyncClient(trust_env=False) as http:
            client = openai.AsyncOpenAI(
                base_url=f"{gateway.url}/v1", api_key=token, http_client=http
            )
            agent = agents.Agent(
                "a", model=agents.OpenAIResponsesModel(name, client), tools=[weather]
            )
            config = agents.RunConfig(tracing_disabled=True)
            if not streams:
                return await agents.Runner.run(agent, "Oslo?", run_config=config)
            result = agents.Runner.run_streamed(agent, "Oslo?", run_config=config)
            assert [event async for event in result.stream_events()]
            return result

    assert asyncio.run(run()).final_output == "Take a coat."
    assert 'CALL {"city": "Oslo"}<|im_end|><|im_start|>tool Rain in Oslo' in seen(gateway, stub)
