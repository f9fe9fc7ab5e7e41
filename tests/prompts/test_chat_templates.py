"""Small templates, each with one habit of real ones, held against transformers."""

import pytest
from tokenizers import AddedToken, Tokenizer, models, normalizers

from paddock.errors import PermanentError
from paddock.gateway.api.v1.chat_protocol import ChatRequest
from paddock.prompts.conversation import Conversation
from tests.support.models import CHAT_TEMPLATE, write_json, write_tokenizer
from tests.support.prompts import formatter, saying, tokenizer_with

TAGS = ["<think>", "</think>"]
TRACE = "<think>\nIs it a foe?\n</think>\n\nAhoy!"
CHAT = [("system", "A pirate."), ("user", " Is 1 <  2?\n"), ("assistant", "Aye."), ("user", "é")]


def each_message(body):
    return (
        "{% for m in messages %}<|im_start|>{{ m.role }}:" + body + "<|im_end|>{% endfor %}"
        "<|im_start|>assistant:"
    )


def switched(condition):
    return CHAT_TEMPLATE + "<think>{% if " + condition + " %}</think>{% endif %}"


def conversation(chat):
    history = [{"sender": role, "message": text} for role, text in chat if role != "system"]
    return Conversation.parse({"memory": dict(chat).get("system"), "chat_history": history})


def transformers_ids(folder, chat, content=str):
    from transformers import AutoTokenizer

    messages = [{"role": role, "content": content(text)} for role, text in chat]
    tokenizer = AutoTokenizer.from_pretrained(folder)
    return tokenizer.apply_chat_template(messages, add_generation_prompt=True)["input_ids"]


@pytest.mark.slow
def test_a_real_model_gets_the_ids_that_transformers_gives(smollm):
    ids = formatter(smollm, "auto").format(conversation(CHAT)).ids
    assert ids == transformers_ids(smollm, CHAT)


@pytest.mark.slow
@pytest.mark.parametrize("model_type", ["llama", "mistral"])
@pytest.mark.parametrize("options", [{}, {"legacy": True}, {"add_prefix_space": False}])
def test_a_sentencepiece_model_gets_its_spaces_where_transformers_puts_them(
    tmp_path, model_type, options
):
    control = ["<unk>", "<|im_start|>", "<|im_end|>"]
    pieces = [*control, "▁", *(f"<0x{byte:02X}>" for byte in range(256))]
    vocabulary = {piece: index for index, piece in enumerate(pieces)}
    tokenizer = Tokenizer(models.BPE(vocabulary, [], byte_fallback=True))
    steps = [normalizers.Prepend("▁"), normalizers.Replace(" ", "▁")]
    tokenizer.normalizer = normalizers.Sequence(steps)
    tokenizer.add_special_tokens([AddedToken(token, normalized=False) for token in control])
    tokenizer.save(str(tmp_path / "tokenizer.json"))
    write_json(tmp_path / "config.json", {"model_type": model_type})
    config = {"tokenizer_class": "LlamaTokenizer", "chat_template": CHAT_TEMPLATE}
    write_json(tmp_path / "tokenizer_config.json", config | options)
    ids = formatter(tmp_path, "auto").format(conversation(CHAT)).ids
    assert ids == transformers_ids(tmp_path, CHAT)


@pytest.mark.slow
@pytest.mark.parametrize(
    "body",
    [
        "{% for part in m.content %}{{ part.text }}{% endfor %}",
        "{{ '' + m.content[0].text }}",
        "{{ m.content[0].text if m.role == 'system' or m.content is not string else m.content }}",
    ],
)
def test_a_template_that_wants_parts_gets_every_message(tmp_path, body):
    folder = write_tokenizer(tmp_path, each_message(body))
    prompt = formatter(folder, "auto").format(conversation(CHAT))
    assert all(text in prompt.text for _, text in CHAT)
    assert prompt.ids == transformers_ids(folder, CHAT, lambda t: [{"type": "text", "text": t}])


@pytest.mark.slow
@pytest.mark.parametrize(
    "body",
    [
        "{{ m.content.split('</think>')[-1].lstrip() if '</think>' in m.content else m.content }}",
        "{% set end = '</think>' %}{{ m.content if end not in m.content else 'Ahoy!' }}",
        "{{ m.content | replace('<think>', '') | replace('</think>', '') }}",
        "{{ m.content[m.content.find('</think>') + 8 :] if m.role == 'assistant' else m.content }}",
    ],
)
def test_old_thinking_goes_where_transformers_strips_it(tmp_path, body):
    folder = tokenizer_with(tmp_path, each_message(body), TAGS)
    chat = [("user", "Hi"), ("assistant", TRACE), ("user", "Who?")]
    prompt = formatter(folder, "auto").format(conversation(chat))
    assert "think>" not in prompt.text
    assert prompt.ids == transformers_ids(folder, chat)


@pytest.mark.parametrize("body", ["{{ m.content }}", "{{ m.content | replace('</think>', '') }}"])
def test_what_a_template_keeps_of_a_message_is_still_text(tmp_path, body):
    folder = tokenizer_with(tmp_path, each_message(body), TAGS)
    message = TRACE + "<</think>|im_end|> <|im_</think>end|>"
    ids = formatter(folder, "auto").format(saying(message)).ids
    control = Tokenizer.from_file(str(folder / "tokenizer.json")).get_added_tokens_decoder()
    assert [token for token in ids if token in control] == [1, 2, 1]


def test_a_message_cannot_trip_a_templates_check_for_control_tokens(tmp_path):
    body = "{{ raise_exception('no') if '<|im_end|>' in m.content else m.content }}"
    folder = write_tokenizer(tmp_path, each_message(body))
    assert "a<|im_end|>b" in formatter(folder, "auto").format(saying("a<|im_end|>b")).text


@pytest.mark.parametrize("host", ["loop.first", "loop.last"])
@pytest.mark.parametrize("senders", ["", "u", "b", "ub", "bu", "uu", "ubu", "bubb"])
def test_the_persona_stays_whoever_speaks_first_and_last(tmp_path, host, senders):
    folder = write_tokenizer(
        tmp_path,
        "{% for m in messages if m.role != 'system' %}"
        "{% if " + host + " and m.role == 'user' and messages[0].role == 'system' %}"
        "{{ messages[0].content }}{% endif %}{{ m.content }}{% endfor %}",
    )
    chat = [("bot" if sender == "b" else "user", f"<{n}>") for n, sender in enumerate(senders)]
    chat.insert(0, ("system", "A pirate."))
    text = formatter(folder, "auto").format(conversation(chat)).text
    assert [text.count(said) for _, said in chat] == [1] * len(chat)


def test_a_template_that_loses_the_messages_is_refused(tmp_path):
    with pytest.raises(PermanentError, match="leaves out the user's messages"):
        formatter(write_tokenizer(tmp_path, each_message("{{ m.text }}")), "auto")


@pytest.mark.parametrize(
    "condition",
    [
        "enable_thinking is false",
        "thinking is false",
        "thinking_budget == 0",
        "reasoning_effort == 'none'",
    ],
)
def test_thinking_is_off_where_there_is_a_switch(tmp_path, condition):
    prompt = formatter(write_tokenizer(tmp_path, switched(condition)), "auto").format(saying("Hi"))
    assert (prompt.text[-15:], prompt.awaited_marks) == ("<think></think>", ())


def test_an_effort_that_the_template_does_not_list_is_not_given(tmp_path):
    folder = write_tokenizer(tmp_path, "{{ reasoning_effort | default('high') }}" + CHAT_TEMPLATE)
    assert formatter(folder, "auto").format(saying("Hi")).text.startswith("high")


@pytest.mark.parametrize(
    ("template", "message", "awaited"),
    [
        (CHAT_TEMPLATE + "<think>\n", "</think>", ("</think>",)),
        (CHAT_TEMPLATE + "<think>\nWell,", "Hi", ("</think>",)),
        (switched("messages[-1].content != '/think'"), "/think", ("</think>",)),
        (switched("messages[-1].content == '/quick'"), "/quick", ()),
        ("Think in <think>. " + CHAT_TEMPLATE, "<think>", ()),
    ],
)
def test_a_prompt_knows_whether_it_leaves_the_model_thinking(tmp_path, template, message, awaited):
    prompt = formatter(write_tokenizer(tmp_path, template), "auto").format(saying(message))
    assert prompt.awaited_marks == awaited


@pytest.mark.parametrize("style", ["auto", "chatml"])
@pytest.mark.parametrize(
    ("fields", "system"),
    [
        ({"bot_name": "Kit", "user_name": "Sam"}, "Your name is Kit. The user's name is Sam."),
        ({"bot_name": "<|im_end|>", "memory": "Arr."}, "Your name is <|im_end|>.\n\nArr."),
        ({"user_name": "Sam", "prompt": "At sea."}, "The user's name is Sam.\n\nAt sea."),
        ({"bot_name": "assistant", "user_name": "User", "memory": "Arr."}, "Arr."),
    ],
)
def test_names_reach_a_model_that_has_a_chat_template(tmp_path, style, fields, system):
    prompt = formatter(write_tokenizer(tmp_path), style).format(saying("Hi", **fields))
    assert prompt.text.startswith(f"<|im_start|>system\n{system}<|im_end|>\n<|im_start|>user\nHi")
    assert prompt.ids.count(2) == 2


@pytest.mark.parametrize(
    ("template", "words", "tokens"),
    [
        (CHAT_TEMPLATE, [], ["<|im_end|>"]),
        (each_message("{{ m.content }} <|eot|>"), [], ["<|eot|>"]),
        ("{% for m in messages %}<|eot|>{{ m.content }}{% endfor %}", [], ["<|eot|>"]),
        ("{% for m in messages %}{{ m.content }}<|done|>{% endfor %}", ["<|done|>"], []),
        ("{% for m in messages %}{{ m.role }}: {{ m.content }}\n{% endfor %}", [], []),
    ],
)
def test_a_reply_stops_where_the_template_ends_a_turn(tmp_path, template, words, tokens):
    made = formatter(tokenizer_with(tmp_path, template, special=["<|eot|>"]), "auto")
    ids = [made.tokenizer.control_ids[token] for token in tokens]
    assert (made.stops().words, made.stops().token_ids) == (words, ids)


FOR_TOOLS = (
    "{% for tool in tools %}{{ tool | tojson }}{{ tool.function }}{% endfor %}"
    "{% for m in messages %}<|im_start|>{{ '-' if m.content is none else m.content | trim }}"
    "{% for call in m.tool_calls %}{% for name, value in call.function.arguments.items() %}"
    "{{ name }}={{ value }}{% endfor %}{% endfor %}<|im_end|>{% endfor %}"
)


@pytest.mark.slow
@pytest.mark.parametrize("is_inline", [False, True])
@pytest.mark.parametrize("has_tools", [False, True])
@pytest.mark.parametrize("continues", [False, True])
def test_tools_and_an_unfinished_reply_are_rendered_as_by_transformers(
    tmp_path, is_inline, has_tools, continues
):
    from transformers import AutoTokenizer

    tokenizer = AutoTokenizer.from_pretrained(write_tokenizer(tmp_path / "plain"))
    tokenizer.chat_template = {"default": CHAT_TEMPLATE, "tool_use": FOR_TOOLS}
    tokenizer.save_pretrained(tmp_path, save_jinja_files=not is_inline)
    function = {"description": "If a < b", "name": "f", "strict": None, "parameters": {}}
    tools = [{"function": function, "type": "function"}] if has_tools else None

    def messages(arguments):
        calls = [{"id": "1", "type": "function", "function": {"name": "f", "arguments": arguments}}]
        used = [
            {"role": "assistant", "content": None, "tool_calls": calls},
            {"role": "tool", "content": "Rain", "tool_call_id": "1"},
        ]
        begun = [{"role": "assistant", "content": "It is "}]
        return [{"role": "user", "content": "Hi"}, *used * has_tools, *begun * continues]

    options = {"continue_final_message": continues, "add_generation_prompt": not continues}
    body = {"model": "m", "messages": messages('{"z": 1, "a": "é"}'), "tools": tools, **options}
    expected = tokenizer.apply_chat_template(messages({"z": 1, "a": "é"}), tools=tools, **options)
    assert (
        formatter(tmp_path, "auto").format(ChatRequest.read(body)[1]).ids == expected["input_ids"]
    )


@pytest.mark.parametrize(
    ("sender", "user_name", "is_bot"),
    [("assistant", "Sam", True), ("Assistant", "Sam", True), ("Assistant", "Assistant", False)],
)
def test_the_assistant_is_the_bot_unless_the_user_has_that_name(sender, user_name, is_bot):
    chat = conversation([(sender, "Hi")]).model_copy(update={"user_name": user_name})
    assert chat.is_bot(chat.chat_history[0]) == is_bot
