import asyncio

import pytest

from paddock.errors import InputError
from paddock.evaluation.scorers.assertions import AssertionScorer
from paddock.ledger.replies import KeptReply
from paddock.prompts.evaluation_set import Example


def mark(reply, *assertions, expected="", scorer=None, is_cut_off=False):
    example = Example.parse({"conversation": {}, "assertions": assertions, "expected": expected})
    return asyncio.run(
        (scorer or AssertionScorer()).mark(example, KeptReply([reply], is_cut_off), None)
    )


@pytest.mark.parametrize(
    ("kind", "value", "right", "wrong"),
    [
        ("equals", "Paris", " Paris\n", "paris"),
        ("equals", '{"a": 1, "b": [2]}', '{ "b": [2], "a": 1 }', '{"a": 1}'),
        ("equals", {"a": 1}, '{"a":1}', "a: 1"),
        ("contains", "30 days", "In 30 days.", "In 30 Days."),
        ("icontains", "straße", "Die STRASSE", "Der Weg"),
        ("contains-any", ["a", "b"], "b", "c"),
        ("contains-all", ["a", "b"], "b a", "a"),
        ("regex", r"^\d+$", "42", "42!"),
        ("is-json", None, "[1]", "[1"),
        ("is-json", {"properties": {"a": {"pattern": "^x"}}}, '{"a": "xy"}', '{"a": "y"}'),
    ],
)
def test_each_assertion_and_its_negation(kind, value, right, wrong):
    for prefix, grades in (("", ["passed", "failed"]), ("not-", ["failed", "passed"])):
        assertion = {"type": prefix + kind, "value": value}
        assert [mark(reply, assertion).grade for reply in (right, wrong)] == grades


@pytest.mark.parametrize(
    ("expected", "right", "wrong"),
    [
        ("Within 30 days.", "Yes, within  30 days of buying.", "Within 300 days."),
        ("4", "It is 4.", "It is 14, 4.5, 0.4, -4 or 42."),
        ("no", "No.", "I do not know."),
        ("北京", "首都是北京。", "上海"),
        ('{"a": 1}', '{ "a":1 }', '{"a": 2}'),
    ],
)
def test_a_reply_must_say_what_is_expected_in_whole_words(expected, right, wrong):
    assert [mark(reply, expected=expected).grade for reply in (right, wrong)] == [
        "passed",
        "failed",
    ]


def test_a_reply_that_was_cut_off_is_not_called_wrong():
    assert mark("The capital is", expected="Paris", is_cut_off=True).grade == "cut_off"


@pytest.mark.parametrize(
    ("kind", "value", "reply"),
    [("regex", "(a|aa)+$", "a" * 99 + "!"), ("is-json", {"pattern": "(a|aa)+$"}, f'"{"a" * 99}!"')],
)
def test_a_regular_expression_cannot_hang_a_run(monkeypatch, kind, value, reply):
    monkeypatch.setattr("paddock.evaluation.scorers.assertions._REGEX_SECONDS", 0.01)
    scorer, assertion = AssertionScorer(), {"type": kind, "value": value}
    assert all("took over" in mark(reply, assertion, scorer=scorer).reason for _ in range(3))
    with pytest.raises(InputError, match="took over"):
        mark(reply, assertion, scorer=scorer)


def test_a_schema_fetches_nothing():
    with pytest.raises(InputError, match="not in it"):
        mark("1", {"type": "is-json", "value": {"$ref": "http://127.0.0.1:1/schema"}})
