import gzip

import pytest

from paddock.errors import InputError
from paddock.files import decode

WESTERN = [
    "",
    "gpus: 1",
    "a: Zoë é",
    '{"message":"ÀÉ"}',
    "model_name: £5 “café” — naïve…\n",
    "left,right,winner\n" + "a,b,left\n" * 30_000 + "é,b,left\n",
]
OTHER = ['{"message": "模型 🙂 Привет"}', "memory: Ã© is not é", 'a: <meta charset="cp1252"> é']
UNICODE = ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32"]


@pytest.mark.parametrize("encoding", [*UNICODE, "cp1252"])
def test_text_reads_the_same_however_it_was_saved(encoding):
    for text in WESTERN if encoding == "cp1252" else WESTERN + OTHER:
        assert decode(text.encode(encoding), "f") == text


@pytest.mark.parametrize(
    ("encoding", "text"),
    [
        ("cp1251", "question\nМожно ли вернуть седло?"),  # noqa: RUF001
        ("gb18030", "question\n马鞍可以退货吗"),
        ("cp1250", "question\nCzy mogę zwrócić siodło?"),
        ("cp1251", "question\n" + "Can I return a saddle?\n" * 200 + "Можно ли вернуть седло?"),
        ("cp932", "question\n返品できますか"),
    ],
    ids=lambda value: value[:8],
)
def test_another_code_page_is_named_and_read_once_it_is_given(encoding, text):
    with pytest.raises(InputError, match=f"looks like {encoding}") as refusal:
        decode(text.encode(encoding), "f")
    assert f"--encoding {encoding}" in refusal.value.hint
    assert decode(text.encode(encoding), "f", encoding) == text
    assert decode(text.encode(), "f", encoding) == text


@pytest.mark.parametrize(("encoding", "message"), [("hex", "no encoding"), ("utf-8", "in utf-8")])
def test_a_wrong_encoding_is_refused(encoding, message):
    with pytest.raises(InputError, match=message):
        decode(b"caf\xe9", "f", encoding)


def test_line_ends_become_newlines():
    assert decode(b"a\r\nb\rc\n", "f") == "a\nb\nc\n"


@pytest.mark.parametrize(
    "data",
    [
        gzip.compress(str(list(range(999))).encode(), mtime=0),
        bytes(range(256)),
        b"\xef\xbb\xbfa: \xe9 \x81",
    ],
    ids=["gzip", "binary", "damaged"],
)
def test_what_is_not_text_is_refused_by_name(data):
    with pytest.raises(InputError, match=r"votes is not (a text file|UTF-8)"):
        decode(data, "votes")
