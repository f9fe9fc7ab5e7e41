"""What w4a16 is calibrated on, and how it is planned. No model is loaded."""

import json

import pytest

from paddock.errors import InputError
from paddock.store.location import open_location
from paddock.weights.calibration.read import MOST_CONVERSATIONS, read_calibration
from paddock.weights.calibration.samples import MOST_TOKENS, tokenize
from paddock.weights.quantize.groups import choose_group_size
from tests.support.models import FAMILIES, edit_json, llama_tensors, write_model

MESSAGES = [
    {"role": "system", "content": "Be brief."},
    {"role": "user", "content": "A café?"},
    {"role": "assistant", "content": "Yes."},
]
LINE = json.dumps({"messages": MESSAGES}, ensure_ascii=False)
OWN_FORM = {
    "memory": "Be brief.",
    "chat_history": [
        {"sender": "user", "message": "A café?"},
        {"sender": "bot", "message": "Yes."},
    ],
}


@pytest.fixture
def file(tmp_path, monkeypatch):
    path = tmp_path / "chats.jsonl"
    path.write_text(LINE)
    monkeypatch.setenv("PADDOCK_CALIBRATION_FILE", str(path))
    return path


def test_the_built_in_conversations_change_only_with_a_new_file_name():
    """Every stored artifact that was calibrated on them has this in its key."""
    assert (
        read_calibration(None).sha256
        == "f29de37853d06165db9ddd5b22ef433b41fdff96e758ae87eb216609eceb09dd"
    )


def test_samples_are_in_the_models_own_prompt_format(model, plan, file):
    from tokenizers import Tokenizer

    planned = plan(model, mode="w4a16")
    (ids,) = tokenize(planned.conversations, planned.checkpoint)

    text = Tokenizer.from_file(str(model / "tokenizer.json")).decode(ids, False)
    turns = (f"<|im_start|>{each['role']}\n{each['content']}<|im_end|>\n" for each in MESSAGES)
    assert text == "".join(turns) + "<|im_start|>assistant\n"


@pytest.mark.parametrize(("context", "most"), [(256, 256), (131072, MOST_TOKENS)])
def test_a_long_conversation_is_cut(model, plan, file, context, most):
    file.write_text(json.dumps({"messages": MESSAGES[1:] * 200}))
    edit_json(model / "config.json", max_position_embeddings=context)
    planned = plan(model, mode="w4a16")

    assert most - 60 < len(tokenize(planned.conversations, planned.checkpoint)[0]) <= most


def test_the_conversations_are_part_of_the_key_of_w4a16_alone(model, plan, file, monkeypatch):
    def keys():
        return plan(model, mode="w4a16").key, plan(model, mode="fp8").key

    first = keys()
    file.write_text(LINE.replace("Yes", "No"))
    edited = keys()
    monkeypatch.delenv("PADDOCK_CALIBRATION_FILE")

    four_bit, fp8 = map(set, zip(first, edited, keys(), strict=True))
    assert (len(four_bit), len(fp8)) == (3, 1)


@pytest.mark.parametrize(
    "data",
    [
        f"{LINE}\r\n\r\n{LINE}\r\n".encode("utf-8-sig"),
        f"{LINE}\n{LINE}".encode("utf-16"),
        f"{LINE}\n{LINE}".encode("cp1252"),
        json.dumps([{"id": 7, "messages": MESSAGES}] * 2, indent=2).encode(),
        f"{json.dumps(OWN_FORM)}\n{json.dumps(OWN_FORM | {'id': 7})}".encode(),
        f"{LINE}\n{LINE}".replace('"Yes."', '[{"type": "text", "text": "Yes."}]').encode(),
    ],
    ids=["windows", "utf-16", "cp1252", "list", "own-form", "parts"],
)
def test_however_the_file_was_saved_it_gives_the_same_conversations_and_key(file, data):
    file.write_text(f"{LINE}\n{LINE}\n")
    clean = read_calibration(str(file))
    file.write_bytes(data)

    assert read_calibration(str(file)) == clean
    assert clean.conversations[1].chat_history[0].message == "A café?"


def test_only_the_first_conversations_are_used(file):
    file.write_text(f"{LINE}\n" * (MOST_CONVERSATIONS + 1))
    assert len(read_calibration(str(file)).conversations) == MOST_CONVERSATIONS


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (None, "Cannot read .*chats.jsonl"),
        ("", "chats.jsonl is empty"),
        (f"{LINE}\n{LINE[:-5]}", "chats.jsonl, line 2 is not valid JSON"),
        (f'{LINE}\n{{"text": "Hello"}}', "line 2.* has no message"),
        (LINE.replace("assistant", "robot"), "item 1: messages.2.role: input should be"),
        (LINE.replace('"Yes."', "7"), "item 1: messages.2.content: input should be a valid string"),
    ],
)
def test_a_bad_file_is_refused_with_the_place_and_the_setting(model, plan, file, text, cause):
    file.unlink() if text is None else file.write_text(text)

    with pytest.raises(InputError, match=cause) as refusal:
        plan(model, mode="w4a16")
    assert "PADDOCK_CALIBRATION_FILE" in refusal.value.hint


@pytest.mark.slow
def test_the_file_may_be_in_s3(file, s3_server):
    folder = s3_server.new_uri().rstrip("/")
    open_location(folder, s3_server.client).write_bytes("chats.jsonl", file.read_bytes())

    found = read_calibration(f"{folder}/chats.jsonl", s3_server.client)

    assert found == read_calibration(str(file))
    with pytest.raises(InputError, match=f"{folder}/other does not exist"):
        read_calibration(f"{folder}/other", s3_server.client)


@pytest.mark.parametrize(
    ("hidden", "wide", "layers", "group"),
    [(4096, 14336, 32, 128), (960, 2560, 32, 64), (96, 256, 2, 32), (5120, 13824, 300, 64)],
)
def test_groups_are_as_large_as_the_layers_and_their_share_of_a_gpu_allow(
    hidden, wide, layers, group
):
    sizes = {"hidden_size": hidden, "intermediate_size": wide, "num_hidden_layers": layers}
    assert choose_group_size(llama_tensors(FAMILIES["llama"] | sizes)) == group


def test_what_4_bit_kernels_cannot_take_is_refused_at_once(tmp_path, model, plan):
    with pytest.raises(InputError, match="down_proj has 100 inputs"):
        plan(write_model(tmp_path / "odd", intermediate_size=100), mode="w4a16")
    with pytest.raises(InputError, match="not a quantization mode for gguf"):
        plan(model, mode="w4a16", weight_format="gguf")
