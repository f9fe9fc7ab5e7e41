"""The highest id that a tokenizer can give."""

import contextlib
import heapq
import importlib.util
import re
from collections.abc import Iterator
from typing import Any, NamedTuple

import msgspec

from paddock.errors import InputError
from paddock.files import decode
from paddock.weights.source.companions import Companions

# Text-only models share a tokenizer with their multimodal kin, as Gemma 3 1B does.
_MEDIA_PLACEHOLDER = re.compile(r"<\|?(image|audio|video)\w*\|?>")


class Token(NamedTuple):
    id: int
    text: str


class _Added(msgspec.Struct):
    id: int
    content: str


class _Model(msgspec.Struct):
    vocab: dict[str, int] | list[tuple[str, float]]


class _TokenizerFile(msgspec.Struct):
    """Without the merges, which would take most of the time and the memory."""

    model: _Model
    added_tokens: list[_Added] = []


def last_token(companions: Companions, tokenizer_config: dict[str, Any]) -> Token | None:
    if tokenizer_config.get("auto_map") and "tokenizer.json" not in companions:
        return None  # Only the repo's own code knows what its files mean.
    tokens = landmark_tokens(companions, tokenizer_config)
    return max((t for t in tokens if not _MEDIA_PLACEHOLDER.fullmatch(t.text)), default=None)


def landmark_tokens(companions: Companions, config: dict[str, Any]) -> Iterator[Token]:
    """Every added token, and the last few of the vocabulary."""

    def read(name: str, kind: Any) -> Any:
        repo, file = companions[name]
        where = repo.describe(name)
        try:
            return msgspec.json.decode(decode(repo.read_document(file), where), type=kind)
        except (msgspec.DecodeError, RecursionError) as error:
            hint = "Save it again, with `tokenizer.save_pretrained`."
            raise InputError(f"{where} is damaged: {error}.", hint) from None

    maps: list[dict[str, int]] = []
    if "tokenizer.json" in companions:
        document = read("tokenizer.json", _TokenizerFile)
        yield from (Token(token.id, token.content) for token in document.added_tokens)
        vocab = document.model.vocab
        maps.append(vocab if isinstance(vocab, dict) else {t[0]: n for n, t in enumerate(vocab)})
    elif "vocab.json" in companions:
        maps.append(read("vocab.json", dict[str, int]))
    elif "tokenizer.model" in companions and importlib.util.find_spec("sentencepiece"):
        yield from _sentencepiece(companions)
    if "added_tokens.json" in companions and "tokenizer.json" not in companions:
        maps.append(read("added_tokens.json", dict[str, int]))
    for ids in maps:
        yield from (Token(ids[text], text) for text in heapq.nlargest(16, ids, ids.__getitem__))
    listed = config.get("added_tokens_decoder")
    for number, token in listed.items() if isinstance(listed, dict) else ():
        if number.isdecimal() and isinstance(token, dict):
            yield Token(int(number), str(token.get("content")))


def _sentencepiece(companions: Companions) -> Iterator[Token]:
    from sentencepiece import SentencePieceProcessor

    repo, file = companions["tokenizer.model"]
    # Llama 3 keeps a tiktoken file under this name.
    with contextlib.suppress(RuntimeError):
        pieces = SentencePieceProcessor(model_proto=repo.read_document(file))
        yield Token(len(pieces) - 1, pieces.id_to_piece(len(pieces) - 1))
