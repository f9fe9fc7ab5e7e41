"""A repo that has only GGUF files. llama.cpp's own converter makes the file."""

import os
import subprocess

import pytest

from paddock.errors import InputError
from paddock.prompts.tokenizer import ChatTokenizer, TokenizerDefinition
from paddock.settings import Settings
from paddock.store.location import open_location
from paddock.weights.checkpoint.architecture import attention_heads, context_length
from paddock.weights.plan import make_plan
from paddock.weights.prepare import prepare
from paddock.weights.source.find import fetch_tokenizer
from paddock.weights.source.gguf import choose_gguf
from paddock.weights.source.repo import FolderRepo
from tests.support.command import paddock_json
from tests.support.llamacpp import convertible_model, put_on_path
from tests.support.needs import program

NAMES = ["m-Q4_K_M.gguf", "m.q8_0.gguf", "m-BF16.gguf", "m-IQ2_XS.gguf", "mmproj-Q8_0.gguf"]


def folder_of(folder, names):
    for name in names:
        (folder / name).write_text(name)
    return FolderRepo(folder)


@pytest.mark.parametrize(
    ("names", "mode", "chosen"),
    [
        (NAMES, "auto", "m.q8_0.gguf"),
        (NAMES, "q4_k_m", "m-Q4_K_M.gguf"),
        (NAMES, "none", "m-BF16.gguf"),
        (NAMES[3:], "auto", "m-IQ2_XS.gguf"),
    ],
)
def test_the_mode_picks_the_file(tmp_path, names, mode, chosen):
    assert choose_gguf(folder_of(tmp_path, names), mode).name == chosen


@pytest.mark.parametrize(
    ("names", "message"),
    [
        (NAMES[:1], "no GGUF file for the mode q8_0. It has m-Q4_K_M.gguf"),
        (["m-Q8_0-00001-of-00002.gguf"], "one part of a model"),
        (NAMES, "m.q8_0.gguf .* not a GGUF file"),
    ],
)
def test_what_cannot_be_served_is_named(tmp_path, plan, names, message):
    with pytest.raises(InputError, match=message):
        plan(folder_of(tmp_path, names).path, mode="q8_0", weight_format="gguf")


@pytest.mark.slow
def test_a_gguf_repo_is_stored_as_it_is_with_its_own_tokenizer(
    tmp_path, hub, smollm, plan, dest, monkeypatch
):
    put_on_path(monkeypatch)
    source, repo = convertible_model(tmp_path / "source", smollm), tmp_path / "repo"
    (source / "chat_template.jinja").unlink()
    converting = make_plan(source, weight_format="gguf", settings=Settings())
    prepare(converting, open_location(str(tmp_path / "made")), settings=Settings())
    repo.mkdir()
    file = (tmp_path / "made/model.gguf").rename(repo / "tiny-Q8_0.gguf")
    hub.add("org/gguf", repo)

    made = plan("org/gguf", weight_format="gguf")
    assert hub.bytes_sent("org/gguf", ".gguf") < file.stat().st_size / 8
    assert made.checkpoint.num_parameters == converting.checkpoint.num_parameters
    config = made.checkpoint.config
    assert (context_length(config), attention_heads(config)) == (2048, 4)
    assert paddock_json("prepare", "org/gguf", dest)["key"] == made.key
    assert (dest / "model.gguf").read_bytes() == file.read_bytes()

    fetch_tokenizer("org/gguf", tmp_path / "words", revision="main", settings=Settings())
    ours, theirs = (TokenizerDefinition.read(each) for each in (tmp_path / "words", source))
    assert ours.chat_template == theirs.chat_template
    text = "<|im_start|>user\nCafé at 10:45, isn't it?<|im_end|>\n"
    tokenizer = ChatTokenizer(ours)
    command = [program("llama-tokenize"), "-m", file, "--ids", "--log-disable", "-p", text]
    listed = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    assert str(tokenizer.encode(tokenizer.mark(text))) == listed.strip()

    os.truncate(file, file.stat().st_size - 100)
    with pytest.raises(InputError, match="is truncated"):
        plan(repo, weight_format="gguf")
