"""The client of outside models, against answers in the shapes that providers give."""

import asyncio
import json

import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer as Server

from paddock.responders import provider
from paddock.responders.clients.client import EngineClient, EngineError
from paddock.responders.clients.protocol import Target

BODY = {"messages": [{"role": "user", "content": "Hi"}], "max_tokens": 64, "temperature": 0}


def said(content="Hello.", reason="stop", usage=None, **message):
    choice = {"message": {"content": content, **message}, "finish_reason": reason}
    return {"choices": [choice], "usage": usage}


def delta(content=None, reason=None):
    return {"choices": [{"delta": {"content": content}, "finish_reason": reason}]}


def refused(message, status=400, **headers):
    return web.json_response({"error": {"message": message}}, status=status, headers=headers)


def streamed(*events):
    lines = [f"data: {json.dumps(event)}" for event in events]
    return web.Response(text="\n\n".join([": OPENROUTER PROCESSING", *lines, "data: [DONE]\n\n"]))


@pytest.fixture
def ask(monkeypatch):
    """Asks a server that gives `answers` in turn. `ask.requests` has what it was sent."""

    def run(*answers, url="{root}/v1", body=BODY, stream=False, is_proxy=False):
        waiting = list(answers)

        async def answer(request):
            run.requests.append(request)
            run.bodies.append(await request.json())
            given = waiting.pop(0)
            return given if isinstance(given, web.Response) else web.json_response(given)

        async def main():
            app = web.Application()
            app.router.add_post("/{path:.*}", answer)
            async with Server(app, host="127.0.0.1") as server, EngineClient(10) as client:
                root = f"http://127.0.0.1:{server.port}"
                monkeypatch.setenv("no_proxy", "" if is_proxy else "127.0.0.1")
                monkeypatch.setenv("http_proxy", root)
                target = Target.parse(url.format(root=root, port=server.port), "big", "sk-1")
                model = provider.Provider(client, target)
                if not stream:
                    return await model.ask(body)
                return "".join([r.text async for each in model.stream(body) for r in each.replies])

        return asyncio.run(main())

    run.requests, run.bodies = [], []
    yield run
    provider._learned.clear()


@pytest.mark.parametrize(
    ("base", "path"),
    [
        ("", "/v1/chat/completions"),
        ("/api/v1/", "/api/v1/chat/completions"),
        ("/v1beta/openai/", "/v1beta/openai/chat/completions"),
        ("/api/paas/v4", "/api/paas/v4/chat/completions"),
        ("/serving-endpoints/chat/completions", "/serving-endpoints/chat/completions"),
    ],
)
def test_any_base_url_is_used_as_it_is(ask, base, path):
    ask(said(), url="{root}" + base)
    assert ask.requests[0].path_qs == path


def test_a_base_url_may_leave_out_v1(ask):
    ask(refused("Not Found", 404), said(), url="{root}/openai")
    assert ask.requests[1].path == "/openai/v1/chat/completions"


def test_an_azure_deployment_gets_its_query_and_its_header(ask):
    ask(said(), url="{root}/openai/deployments/big?api-version=2024-10-21")
    [request] = ask.requests
    assert request.path_qs == "/openai/deployments/big/chat/completions?api-version=2024-10-21"
    assert request.headers["api-key"] == "sk-1"


def test_a_proxy_is_used(ask):
    ask(said(), is_proxy=True)
    # Only a request to a proxy has the whole URL in its first line.
    assert ask.requests[0].raw_path.startswith("http://127.0.0.1")


def test_openais_reasoning_models_get_the_parameters_that_they_take(ask):
    ask(
        refused("Unsupported parameter: 'max_tokens'. Use 'max_completion_tokens' instead."),
        refused("Unsupported value: 'temperature' does not support 0 with this model."),
        said(),
    )
    assert ask.bodies[-1].keys() == {"model", "messages", "max_completion_tokens"}


@pytest.mark.parametrize(
    ("message", "dropped"),
    [
        ("`temperature` is deprecated for this model.", "temperature"),
        ("`temperature` and `top_p` cannot both be specified for this model.", "top_p"),
        ('Invalid JSON payload received. Unknown name "seed": Cannot find field.', "seed"),
    ],
)
def test_a_parameter_that_the_model_lacks_is_dropped(ask, message, dropped):
    ask(refused(message), said(), body=BODY | {"top_p": 0.9, "seed": 1})
    assert ask.bodies[0].keys() - ask.bodies[1].keys() == {dropped}


def test_a_value_out_of_range_is_the_callers_fault(ask):
    with pytest.raises(EngineError, match="400: temperature: range"):
        ask(refused("temperature: range: 0..1"))


@pytest.mark.parametrize(
    "first",
    [
        said("", "length", {"completion_tokens_details": {"reasoning_tokens": 64}}),
        said(None, "length", reasoning_content="Hm."),
        said("He", "length", {"prompt_tokens": 3, "completion_tokens": 1, "total_tokens": 67}),
    ],
    ids=["openai", "deepseek", "gemini"],
)
def test_a_model_that_reasons_gets_room_for_it(ask, first):
    assert ask(first, said()).replies[0].text == "Hello."
    assert [body["max_tokens"] for body in ask.bodies] == [64, 64 + 8192]


def test_a_stream_gets_room_for_reasoning_too(ask):
    answers = streamed(delta("", "length")), streamed(delta("Hello."), delta(None, "stop"))
    assert ask(*answers, stream=True) == "Hello."


def test_a_busy_provider_is_waited_for_unless_that_takes_too_long(ask):
    busy = [refused("Busy", status, **{"Retry-After": "0"}) for status in (429, 503, 529)]
    assert ask(*busy, said()).replies[0].text == "Hello."
    with pytest.raises(EngineError) as caught:
        ask(refused("Busy", 429, **{"Retry-After": "3600"}))
    assert caught.value.retry_after == 3600


@pytest.mark.parametrize(
    ("answer", "words"),
    [
        (said(None, refusal="I can't help."), "refused: I can't help."),
        (said([{"type": "refusal", "refusal": "No."}]), "refused: No."),
        (said("Once", "content_filter"), "content filter"),
        (said("Once", "error"), "failed"),
        (said("Once", "insufficient_system_resource"), "out of resources"),
        ({"error": {"code": 502, "message": "Provider down"}}, "Provider down"),
        ({"choices": [{"message": {"content": ""}, "error": {"message": "Lost"}}]}, "Lost"),
        (said(None), "no reply"),
        ({"choices": []}, "no reply"),
        (said(7), "content"),
        (said(usage={"completion_tokens": "many"}), "completion_tokens"),
        (said(usage={"prompt_tokens": -1}), "prompt_tokens"),
        (said(tool_calls=["look"]), "tool_calls"),
        ([], "no completion"),
        ("<html>", "no completion"),
    ],
)
def test_an_error_or_a_refusal_is_no_reply(ask, answer, words):
    with pytest.raises(EngineError, match=words) as caught:
        ask(answer)
    assert not caught.value.is_refusal


def test_an_answer_has_a_size_limit(ask):
    with pytest.raises(EngineError, match="over 4 MiB"):
        ask(said("x" * (5 << 20)))


def test_odd_but_plain_answers_are_read(ask):
    parts = [{"type": "thinking", "thinking": "Hm."}, {"type": "text", "text": "Hi \ud83d 😀"}]
    answer = ask(said(parts, usage={"completion_tokens": "12", "prompt_tokens": None}))
    assert (answer.replies[0].text, answer.tokens) == ("Hi \ufffd 😀", 12)


def test_azures_filter_chunks_do_not_break_a_stream(ask):
    prompt = {"choices": [], "prompt_filter_results": []}
    note = {"choices": [{"finish_reason": None, "content_filter_results": {}}]}
    assert ask(streamed(prompt, delta("Hi"), note, delta(None, "stop"), note), stream=True) == "Hi"


@pytest.mark.parametrize("events", [[delta("Hi"), delta("", "error") | {"error": "Lost"}], []])
def test_a_stream_that_fails_or_holds_nothing_is_an_error(ask, events):
    with pytest.raises(EngineError, match=r"Lost|no reply"):
        ask(streamed(*events), stream=True)
