import json

import pytest

from paddock.responders.clients.protocol import Reply
from paddock.responders.tool_calls import with_calls
from tests.gateway.test_protocol import TOOLS, WITH_TOOLS, chat
from tests.support.models import write_tokenizer

TYPED = {"properties": {"zip": {"type": "string"}, "days": {"type": "integer"}, "on": {}}}
TWO = [{"function": {"name": "plan", "parameters": TYPED}}, {"function": {"name": "now"}}]
PLAN = {"zip": "007", "days": 3, "on": True}
FORMS = {
    "qwen": "<tool_call>\n<function=plan>\n<parameter=zip>\n007\n</parameter>\n"
    "<parameter=days>\n3\n</parameter>\n<parameter=on>\nTrue\n</parameter>\n</function>\n"
    "</tool_call>\n<tool_call>\n<function=now>\n</function>\n</tool_call>",
    "glm": "<tool_call>plan<arg_key>zip</arg_key><arg_value>007</arg_value><arg_key>days</arg_key>"
    "<arg_value>3</arg_value><arg_key>on</arg_key><arg_value>true</arg_value></tool_call>"
    "<tool_call>now</tool_call>",
    "mistral": f"[TOOL_CALLS]plan[CALL_ID]a1[ARGS]{json.dumps(PLAN)}[TOOL_CALLS]now[ARGS]{{}}",
    "older mistral": "[TOOL_CALLS]"
    + json.dumps([{"name": "plan", "arguments": PLAN}, {"name": "now"}]),
    "llama in tags": f"<function=plan>{json.dumps(PLAN)}</function><function=now></function>",
    "llama in python": '[plan(zip="007", days=3, on=True), now()]',
}


@pytest.mark.parametrize("form", FORMS)
def test_each_familys_calls_keep_their_order_and_their_types(form):
    calls = [each["function"] for each in with_calls(Reply(FORMS[form]), TWO).tool_calls]
    assert [(c["name"], json.loads(c["arguments"])) for c in calls] == [("plan", PLAN), ("now", {})]


@pytest.mark.parametrize(
    "text", ["[other(a=1)]", "[plan(zip=exit())]", '[TOOL_CALLS]plan[ARGS]{"zip', '{"name": []}']
)
def test_what_is_no_whole_call_of_a_known_tool_stays_text(text):
    assert with_calls(Reply(text), TWO) == Reply(text)


def test_an_engine_is_asked_to_show_special_tokens_that_mark_a_call(gateway, stub):
    from tokenizers import Tokenizer

    write_tokenizer(gateway.folder, WITH_TOOLS)
    tokenizer = Tokenizer.from_file(file := str(gateway.folder / "tokenizer.json"))
    tokenizer.add_special_tokens(["[TOOL_CALLS]", "[ARGS]"])
    tokenizer.save(file)
    stub.replies = ['<|im_start|>[TOOL_CALLS]weather[ARGS]{"city": "Oslo"}']
    [choice] = chat(gateway, gateway.deployed(stub.url), tools=TOOLS).json()["choices"]
    assert stub.bodies[-1]["skip_special_tokens"] is False
    assert (choice["message"]["content"], choice["finish_reason"]) == (None, "tool_calls")
