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
    with pytest.raises(InputError, match="votes is not a text file"):
        decode(data, "votes")
