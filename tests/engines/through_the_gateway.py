"""What OpenAI's client gets from a real engine behind the gateway."""

import json
from functools import partial

import openai
import pytest

from tests.gateway.test_blends import put
from tests.gateway.test_openai import client_of

HI = [{"role": "user", "content": "Which city is in Norway?"}]
CITY = {
    "type": "object",
    "properties": {"city": {"enum": ["Oslo", "Rome"]}},
    "required": ["city"],
    "additionalProperties": False,
}
ANSWERS = [{"city": "Oslo"}, {"city": "Rome"}]


class ThroughTheGateway:
    """Needs the fixtures `paddock` and `engine`, whose model is deployed."""

    @pytest.fixture
    def gateway(self, paddock, engine, start_gateway):
        outside = {"url": f"{engine.target.url}/v1", "model": engine.target.model}
        gateway = start_gateway(
            home=paddock.installation.settings.home, endpoints=json.dumps({"outside": outside})
        )
        yield gateway
        # The next test has the same ledger.
        gateway.client().delete("/admin/tokens/app")
        gateway.client().delete("/admin/tokens/root")

    @pytest.mark.parametrize("stream", [False, True])
    def test_a_schema_and_a_demanded_tool_are_met(self, gateway, engine, stream):
        name = engine.target.model

        def ask(**demand):
            answer = client_of(gateway).chat.completions.create(
                model=name, messages=HI, temperature=0, max_tokens=60, stream=stream, **demand
            )
            return [c.choices[0].delta for c in answer] if stream else [answer.choices[0].message]

        shaped = {"type": "json_schema", "json_schema": {"name": "city", "schema": CITY}}
        assert json.loads("".join(p.content or "" for p in ask(response_format=shaped))) in ANSWERS
        tools = [{"type": "function", "function": {"name": "visit", "parameters": CITY}}]
        parts = ask(tools=tools, tool_choice="required")
        (call,) = [call.function for part in parts for call in part.tool_calls or ()]
        assert (call.name, json.loads(call.arguments) in ANSWERS) == ("visit", True)

    def test_a_chat_has_log_probabilities(self, gateway, engine):
        asked = {"model": engine.target.model, "messages": HI, "temperature": 0, "max_tokens": 3}
        create = partial(client_of(gateway).chat.completions.create, **asked, logprobs=True)
        if engine.target.dialect == "llamacpp":
            with pytest.raises(openai.BadRequestError, match="gives none"):
                create()
            return
        [choice], [piece] = create(top_logprobs=2).choices, next(create(stream=True)).choices
        first = choice.logprobs.content[0]
        assert (first.top_logprobs[0].token, len(first.top_logprobs)) == (first.token, 2)
        assert piece.logprobs.content[0].logprob == pytest.approx(first.logprob, abs=0.01)
        assert first.logprob < 0

    def test_a_text_is_continued(self, gateway, engine):
        asked = {"prompt": "1, 2, 3, 4, 5, 6, 7,", "temperature": 0, "max_tokens": 6}
        create = client_of(gateway).completions.create
        whole = create(model=engine.target.model, **asked).choices[0].text
        pieces = create(model=engine.target.model, stream=True, **asked)
        assert whole == "".join(piece.choices[0].text for piece in pieces) == " 8, 9,"

    def test_its_server_can_be_an_outside_provider(self, gateway, engine):
        if gateway.ledger.submissions.get(engine.target.model).request.engine == "transformers":
            pytest.skip("The built-in server has no chat route.")
        name = put(gateway, endpoint="outside")
        asked = {"model": name, "messages": HI, "temperature": 0, "max_tokens": 24}
        create = client_of(gateway).chat.completions.create
        whole = create(**asked).choices[0].message.content
        streamed = "".join(c.choices[0].delta.content or "" for c in create(stream=True, **asked))
        assert "Norway" in whole
        assert "Norway" in streamed
        gateway.ledger.submissions.deactivate(name, "the test")
