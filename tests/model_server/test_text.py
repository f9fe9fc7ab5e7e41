import pytest
from hypothesis import given
from hypothesis import strategies as st

from paddock.model_server.text import Detokenizer, StopWords


def decode(ids, *, skip_special_tokens):
    """Like SentencePiece with a token for each byte, and 256 as a special token."""
    special = b"" if skip_special_tokens else b"<s>"
    data = b"".join(special if token == 256 else bytes([token]) for token in ids)
    return data.decode(errors="replace").removeprefix(" ")


def pieces(prompt, tokens, skip=True):
    text = Detokenizer(decode, list(prompt), skip_special_tokens=skip)
    return [text.push(token) for token in tokens]


@given(st.text("a é日🙂", min_size=1), st.text("a é日🙂"))
def test_the_pieces_of_a_reply_join_to_its_text(prompt, reply):
    assert "".join(pieces(prompt.encode(), reply.encode())) == reply


def test_the_first_tokens_space_is_kept_after_a_run_of_special_tokens():
    assert pieces([*b"Bot:", *[256] * 10], b" hi") == [" ", "h", "i"]


def test_a_character_appears_with_its_last_byte():
    assert pieces(b"x", "日".encode()) == ["", "", "日"]


def test_a_character_that_the_prompt_began_is_finished():
    assert pieces("x日".encode()[:-1], "日!".encode()[2:]) == ["日", "!"]


def test_an_invalid_byte_does_not_swallow_what_follows():
    assert "".join(pieces(b"x", b"\xffab")) == "\ufffdab"


@pytest.mark.parametrize(("skip", "text"), [(True, "ab"), (False, "a<s>b")])
def test_special_tokens_are_skipped_on_request(skip, text):
    assert "".join(pieces(b"x", [97, 256, 98], skip)) == text


@given(st.lists(st.text("abé", max_size=3)), st.lists(st.text("abé", min_size=1, max_size=4)))
def test_text_is_cut_before_the_first_word_to_be_completed_however_it_is_split(chunks, words):
    text = "".join(chunks)
    completed = [(end, w) for end in range(len(text) + 1) for w in words if text[:end].endswith(w)]
    end, word = completed[0] if completed else (len(text), "")

    stop, shown = StopWords(words), ""
    for chunk in chunks:
        shown += stop.feed(chunk)
        if stop.found:
            break
    assert (shown + stop.flush(), stop.found or "") == (text[: end - len(word)], word)


def test_only_text_that_may_begin_a_word_is_held_back():
    stop = StopWords(["\nUser:"])
    assert [stop.feed(chunk) for chunk in ("Hi", ".\nUs", "ually")] == ["Hi", ".", "\nUsually"]


def test_a_word_counts_only_if_it_ends_once_stopping_is_allowed():
    stop = StopWords(["a", "abc"])
    assert stop.feed("xa", may_stop=False) + stop.feed("b") == "x"
    assert stop.found is None
    assert (stop.feed("c"), stop.found) == ("", "abc")
