import pytest

from paddock.responders.answers import AnswerReader
from paddock.responders.clients.protocol import Reply
from tests.support.models import CHAT_TEMPLATE
from tests.support.prompts import formatter, saying, tokenizer_with

CHANNELS = ["<|start|>", "<|channel|>", "<|message|>", "<|end|>"]
# A template, and the tokens that are added plainly and as special ones.
MODELS = {
    "ordinary": (CHAT_TEMPLATE, [], []),
    "thinker": (CHAT_TEMPLATE, ["<think>", "</think>"], []),
    "opened": (CHAT_TEMPLATE + "<think>\n", [], []),
    "special": (CHAT_TEMPLATE, [], ["[THINK]", "[/THINK]"]),
    "channels": ("{{ messages[-1].content }}<|start|>assistant", [], CHANNELS),
}
ANALYSIS = "<|channel|>analysis<|message|>Hm.\nSo.<|end|><|start|>assistant"


def reader_for(folder, model, stop_words=()):
    chosen = formatter(tokenizer_with(folder, *MODELS[model]), "auto")
    awaited = chosen.format(saying("Hi")).awaited_marks
    return lambda: AnswerReader(chosen.thinking, awaited, stop_words)


@pytest.mark.parametrize(
    ("model", "written", "answer"),
    [
        ("ordinary", " Hello <b> 1 <", " Hello <b> 1 <"),
        ("ordinary", " Write <think> and </think>.", " Write <think> and </think>."),
        ("ordinary", " \n<think>Hm.\n\nSo.</think>\n\nHello", "Hello"),
        ("ordinary", "<thinking>Hm </think> so.</thinking>Hello\n\nUser:", "Hello"),
        ("ordinary", "<think>Hm, cut o", ""),
        ("thinker", "Hello <think>Hm.</think>you<think>So", "Hello you"),
        ("thinker", "<think>a</think>\n<think>b</think> Hello\n", "Hello\n"),
        ("opened", "Hm.\n\nSo.\n</think>\n\nHello\n\nUser: Hi", "Hello"),
        ("opened", "<think>Hm.</think>Hello", "Hello"),
        ("opened", "Hm, cut o</thi", ""),
        ("special", "[THINK]Hm.[/THINK]Hel<|im_start|>lo [1]", "Hello [1]"),
        ("channels", ANALYSIS + "<|channel|>final<|message|>Hello<|end|>", "Hello"),
        ("channels", "<|channel|>final<|message|>Hello<|end|><|start|>assistant Hm.", "Hello"),
        ("channels", ANALYSIS, ""),
    ],
)
def test_only_the_answer_is_read_however_the_reply_is_split(tmp_path, model, written, answer):
    new_reader = reader_for(tmp_path, model, ["\n\n"])
    assert new_reader().read(Reply(written), is_last=True).text == answer
    for size in range(1, len(written)):
        reader = new_reader()
        pieces = [Reply(written[at : at + size]) for at in range(0, len(written), size)]
        assert "".join(reader.read(p).text for p in [*pieces, Reply("", "length")]) == answer


def test_what_comes_before_a_lone_end_was_thinking(tmp_path):
    assert reader_for(tmp_path, "thinker")().read(Reply("Hm.</think> Hi", "stop")).text == "Hi"


@pytest.mark.parametrize(
    ("written", "reason"), [("Hm.\n", "length"), ("</think>Hi", "length"), ("</think>a\nb", "stop")]
)
def test_a_stop_word_is_the_finish_reason_only_in_the_answer(tmp_path, written, reason):
    reader = reader_for(tmp_path, "opened", ["\n"])()
    assert reader.read(Reply(written, "length")).finish_reason == reason


@pytest.mark.parametrize(
    ("model", "shown"), [("ordinary", []), ("thinker", []), ("special", ["[/THINK]", "[THINK]"])]
)
def test_an_engine_is_asked_to_show_only_marks_that_it_would_leave_out(tmp_path, model, shown):
    stops = formatter(tokenizer_with(tmp_path, *MODELS[model]), "auto").stops()
    assert sorted(stops.shown_tokens) == shown
