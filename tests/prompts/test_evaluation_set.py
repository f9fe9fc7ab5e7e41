import csv
import io
import json
import re

import pytest

from paddock.errors import InputError
from paddock.prompts.evaluation_set import iter_examples, read_rubric
from tests.support.tables import parquet, workbook

ROWS = [('Café, or "tea"?\nSay; now', "007", "taste"), ("=1+1", "", "sums")]
MESSAGES = [[{"role": "user", "content": question}] for question, _, _ in ROWS]


def sheet(headings, rows=ROWS, separator=","):
    file = io.StringIO()
    csv.writer(file, delimiter=separator).writerows([headings, *rows])
    return file.getvalue()


def lines(key, values):
    rows = zip(values, ROWS, strict=True)
    return "\n".join(json.dumps({key: v, "expected": e, "category": c}) for v, (_, e, c) in rows)


CSV = sheet(["prompt", "expected", "category"])
IN_CELLS = [(json.dumps(each), *row[1:]) for each, row in zip(MESSAGES, ROWS, strict=True)]
SAME = {
    "set.parquet": parquet(list(map(json.loads, lines("messages", MESSAGES).split("\n")))),
    "set.xlsx": workbook([["Notes"]], [["Ours"], [], ["Question", "Expected", "Category"], *ROWS]),
    "messages.jsonl": lines("messages", MESSAGES),
    "prompts.jsonl": lines("prompt", [row[0] for row in ROWS]),
    "prompts.csv": CSV,
    "no-suffix": CSV,
    "messages.csv": sheet(["messages", "expected", "category"], IN_CELLS),
    "text-as-messages.csv": sheet(["messages", "expected", "category"]),
    "semicolons.csv": sheet([" Question", "Expected answer", "CATEGORY"], separator=";"),
    "unicode.txt": sheet(["input", "expected", "category"], separator="\t").encode("utf-16"),
    "windows.csv": CSV.encode("cp1252"),
    "title.csv": f"sep=,\r\nOur questions,,\r\n,,\r\n{CSV},,\r\n".encode("utf-8-sig"),
    "fenced.csv": f"```csv\n{CSV}```\n",
    "joined.csv": CSV.replace("=1+1", "\ufeffprompt,expected,category\n=1+1"),
}
BAD = {
    "a.xlsx has a table on several sheets": workbook([["question"]], [["prompt"]]),
    "a.xlsx cannot be read as an Excel": workbook([["question"], ["Hi"]])[:-99],
    "a.parquet cannot be read as Parquet": parquet([{"question": "Hi"}])[:-9],
    "a.csv, line 2: assertions.0.type: `similar`": "question,__expected\nHi,similar(0.8): Ho\n",
    "a.csv, line 2: assertions.0.value: it is no regular": "question,__expected\nHi,regex: (\n",
    "a.csv, line 2: assertions.0.value: `contains` takes": "question,__expected\nHi,contains:\n",
    "a.csv, line 5: there is nothing to answer": CSV + ",x,y\n",
    "a.csv, line 5: there are 4 cells": CSV + "Hello, you,x,y\n",
    "a.csv, line 2: a quote is never closed": 'prompt,expected\n"Hi,x\nHo,y\n',
    "a.csv, line 2: `messages` is not valid JSON": "messages\n[{role\n",
    "a.csv, line 1: no header": "text,answer\nHi,Ho\n",
    "a.csv, line 1: two columns give the `question`": "input,question\nHi,Ho\n",
    "a.csv holds no conversations": "prompt,expected\n,\n",
    "a.jsonl, item 1: messages.0.role": '{"messages": [{"role": "robot", "content": "x"}]}',
    "a.jsonl, item 1: messages: the user says nothing": '{"messages": []}',
    "a.jsonl, item 1: messages: the user says nothing,": '{"messages": [{"role": "user"}]}',
    "a.jsonl, item 1: mesages: unknown field": '{"mesages": [], "expected": "x"}',
    "a.jsonl, item 1: it takes over 900,000 bytes": json.dumps({"question": "x" * 10**6}),
}


@pytest.fixture
def read(tmp_path):
    def read(name, content):
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return list(iter_examples(tmp_path / name))

    return read


@pytest.mark.parametrize("name", SAME)
def test_a_file_gives_the_same_examples_however_it_was_saved(read, name):
    found = [(e.conversation.as_messages(), e.expected, e.category) for e in read(name, SAME[name])]
    assert found == [(each, *row[1:]) for each, row in zip(MESSAGES, ROWS, strict=True)]


@pytest.mark.parametrize("message", BAD)
def test_a_bad_example_is_named_by_its_place(read, message):
    with pytest.raises(InputError, match=re.escape(message)):
        read(re.match(r"[\w.]+", message)[0], BAD[message])


ASKED, REPLY = {"role": "user", "content": "Q"}, {"role": "assistant", "content": "A"}
SHAREGPT = [{"from": "human", "value": "Q"}, {"from": "gpt", "value": "A"}]


@pytest.mark.parametrize(
    ("row", "said", "expected"),
    [
        ({"instruction": "Do.", "input": "Q", "output": "A"}, ["Do.\n\nQ"], "A"),
        ({"instruction": "Q", "input": "", "history": [["x", "y"]]}, ["x", "y", "Q"], ""),
        ({"instruction": "Q", "context": "C", "response": "A"}, ["Q\n\nC"], "A"),
        ({"system": "S", "prompt": "Q", "id": 1}, ["S", "Q"], ""),
        ({"conversations": SHAREGPT}, ["Q"], "A"),
        ({"input": [ASKED], "ideal": ["A"]}, ["Q"], "A"),
        ({"input": "Q", "target": "A", "output": "a model's"}, ["Q"], "A"),
        ({"prompt": [ASKED], "chosen": [REPLY], "rejected": []}, ["Q"], "A"),
        ({"prompt": "Q", "messages": [ASKED, REPLY]}, ["Q"], "A"),
        ({"question": "Q", "choices": ["x", "y"], "answer": 1}, ["Q\nA) x\nB) y"], "B"),
        ({"custom_id": "1", "body": {"model": "m", "messages": [ASKED]}}, ["Q"], ""),
    ],
)
def test_the_fields_usual_formats_are_read(read, row, said, expected):
    [example] = read("a.jsonl", json.dumps(row))
    messages = example.conversation.as_messages()
    assert ([each["content"] for each in messages], example.expected) == (said, expected)
    assert messages[-1]["role"] == "user"


def test_a_later_turn_follows_the_models_own_reply(read):
    [example] = read("a.jsonl", json.dumps({"turns": ["Q", "And?"], "reference": ["1", "2"]}))
    assert example.conversation.as_messages() == [ASKED]
    last = example.after_reply("A")
    assert last.conversation.as_messages() == [ASKED, REPLY, ASKED | {"content": "And?"}]
    assert (last.later_turns, last.expected) == ([], "2")


PROMPTFOO = {
    "a.csv": "question,__expected,__expected1,__expected2,__expected3\n"
    'Q,Note: 4,"not-contains-any: x, y",is-json,llm-rubric: Be kind.\n',
    "a.yaml": """
- vars: {topic: Q}
  assert:
    - {type: equals, value: "Note: 4", weight: 2}
    - {type: not-contains-any, value: [x, y]}
    - {type: is-json}
    - {type: llm-rubric, value: Be kind.}
""",
}


@pytest.mark.parametrize("name", PROMPTFOO)
def test_promptfoos_assertions_are_read(read, name):
    [example] = read(name, PROMPTFOO[name])
    found = [(each.type, each.value) for each in example.assertions]
    assert found == [("equals", "Note: 4"), ("not-contains-any", ["x", "y"]), ("is-json", None)]
    assert (example.conversation.as_messages(), example.rubric) == ([ASKED], "Be kind.")


def test_a_row_is_given_before_the_rest_of_the_file_is_parsed(tmp_path):
    (path := tmp_path / "a.jsonl").write_bytes('{"question": "Да"}\n{\n'.encode("cp1251"))
    assert next(iter_examples(path, "cp1251")).conversation.last_user_message == "Да"


def test_a_lone_column_keeps_its_commas(read):
    examples = read("a.csv", 'question\nOne, two\n"Three, four"\n')
    assert [e.conversation.last_user_message for e in examples] == ["One, two", "Three, four"]


def test_a_closing_reply_is_the_expected_one(read):
    turns = [("system", "Be brief."), ("user", "Hi"), ("assistant", "Ho"), ("user", "2+2?")]
    messages = [{"role": role, "content": text} for role, text in [*turns, ("assistant", "4")]]
    [example] = read("a.jsonl", json.dumps({"id": 7, "messages": messages}))
    assert (example.conversation.as_messages(), example.expected) == (messages[:-1], "4")


def test_among_paddocks_own_fields_the_prompt_is_the_scene(read):
    [example] = read("a.yaml", "- prompt: A stable.\n  bot_name: Ed\n  category: 1.10\n")
    assert (example.conversation.system_message, example.category) == ("A stable.", "1.10")


def test_a_rubric_is_text_of_a_bounded_length(tmp_path):
    (path := tmp_path / "rubric.txt").write_bytes("Café.\r\nBe fair.\r\n".encode("utf-16"))
    assert read_rubric(path) == "Café.\nBe fair."
    for text, message in ((" \n", "is empty"), ("x" * 10_001, "over 10,000")):
        path.write_text(text)
        with pytest.raises(InputError, match=message):
            read_rubric(path)
