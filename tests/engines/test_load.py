import httpx
import pytest

from paddock.responders.clients.load import generated_tokens, open_requests
from tests.support.servers import free_port

TWO_ENGINES = """\
# TYPE vllm:num_requests_running gauge
vllm:num_requests_running{engine="0",model_name="a} 9"} 2.0
vllm:num_requests_running{engine="1",model_name="a} 9"} 1.0
vllm:num_requests_waiting{engine="0"} 4.0 1700000000000
vllm:num_requests_waiting_by_reason{reason="capacity"} 4.0
# TYPE vllm:prompt_tokens_total counter
vllm:prompt_tokens_total{engine="0"} 1.2e+06
vllm:prompt_tokens_created{engine="0"} 1.7e+09
vllm:generation_tokens_total{engine="0"} 34.0
"""


@pytest.mark.parametrize(
    ("text", "requests", "tokens"),
    [
        (TWO_ENGINES, 7, 1_200_034),
        ("other_requests 3\n", None, None),
        ("vllm:num_requests_running NaN\n", None, None),
        ('{"detail": "Not Found"}', None, None),
        ("<html><body>Bad gateway</body></html>", None, None),
        ("", None, None),
    ],
)
def test_only_the_engines_own_series_are_added_up(monkeypatch, text, requests, tokens):
    monkeypatch.setattr(httpx, "get", lambda *_, **__: httpx.Response(200, text=text))
    assert (open_requests("http://engine"), generated_tokens("http://engine")) == (requests, tokens)


def test_an_engine_that_is_down_has_no_requests_and_no_count():
    endpoint = f"http://127.0.0.1:{free_port()}"
    assert (open_requests(endpoint), generated_tokens(endpoint)) == (0, None)


def test_an_engine_that_is_too_busy_to_tell_is_not_idle(monkeypatch):
    def stall(*_, **options):
        raise httpx.ReadTimeout("timed out")

    monkeypatch.setattr(httpx, "get", stall)
    assert open_requests("http://engine") > 0
