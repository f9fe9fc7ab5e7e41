"""A model's tokenizer, arranged so that only templates can produce control tokens.

The tokenizer never matches a control token's own spelling. Each has a private alias, made of
Unicode noncharacters, which `mark` puts into trusted text and `clean` keeps out of users' text.
The whole prompt is still encoded in one piece, so its ids are those the model was trained on.
"""

import itertools
import json
import re
import zlib
from functools import lru_cache
from pathlib import Path
from typing import Any, Self

from pydantic import BaseModel
from tokenizers import AddedToken, Tokenizer, pre_tokenizers

from paddock.errors import InputError
from paddock.files import read_text

_OPEN, _CLOSE, _SHIELD = "\ufdd0", "\ufdd1", "\ufdd2"
# Stands for `<` in users' text. Templates cut `<think>` off by its length, so that must not change.
_ANGLE = "\ufdd3"
_PRIVATE = re.compile(f"[{_OPEN}-{_ANGLE}]")
_ALIAS = re.compile(f"{_OPEN}(\\d+){_CLOSE}")
# Many fine-tunes add `<|im_start|>` or `[INST]` without flagging it as special.
_MARKUP = re.compile(r"<.+>|\[.+\]")
_REMEMBERED_TURNS, _LONGEST_REMEMBERED = 2048, 3000


class TokenizerDefinition(BaseModel):
    """All that prompts need from a repo. The ledger keeps it, so the gateway needs no store."""

    tokenizer_json: str
    chat_template: str | None
    named_tokens: dict[str, str]
    add_bos_token: bool | None
    # The template named `tool_use`, which takes the other's place when tools are given.
    tool_template: str | None = None

    def pack(self) -> bytes:
        return zlib.compress(self.model_dump_json().encode(), 1)

    @classmethod
    def unpack(cls, data: bytes) -> Self:
        return cls.model_validate_json(zlib.decompress(data))

    @classmethod
    def read(cls, folder: Path) -> Self:
        config = read_json_object(folder / "special_tokens_map.json")
        config |= {
            k: v for k, v in read_json_object(folder / "tokenizer_config.json").items() if v != ""
        }
        named = {
            key: value["content"] if isinstance(value, dict) else value
            for key, value in config.items()
            if key.endswith("_token") and isinstance(value, str | dict)
        }
        templates = _read_chat_templates(folder, config)
        return cls(
            tokenizer_json=_load(folder, config, list(named.values())).to_str(),
            chat_template=templates.get("default") or None,
            tool_template=templates.get("tool_use") or None,
            named_tokens=named,
            add_bos_token=config.get("add_bos_token"),
        )


def read_json_object(path: Path) -> dict[str, Any]:
    try:
        return dict(json.loads(read_text(path))) if path.exists() else {}
    except (ValueError, TypeError) as error:
        raise InputError(f"{path.name} is not a JSON object: {error}.") from None


def _load(folder: Path, config: dict[str, Any], named: list[str]) -> Tokenizer:
    try:
        if (folder / "tokenizer.json").exists():
            tokenizer = Tokenizer.from_str(read_text(folder / "tokenizer.json"))
            _split_as_transformers(tokenizer, config, read_json_object(folder / "config.json"))
        else:
            from transformers import AutoTokenizer

            loaded = AutoTokenizer.from_pretrained(folder, trust_remote_code=False)
            tokenizer = loaded.backend_tokenizer
    except Exception as error:  # Both libraries raise the bare class.
        raise InputError(
            f"The model's tokenizer cannot be loaded: {error}",
            "Add a valid tokenizer.json to the repo; `tokenizer.save_pretrained` writes one.",
        ) from None
    declared = sorted(config.get("added_tokens_decoder", {}).items(), key=lambda t: int(t[0]))
    for _, token in declared:
        if tokenizer.token_to_id(token["content"]) is None:
            tokenizer.add_tokens([AddedToken(token["content"], special=token.get("special", True))])
    added = {token.content for token in tokenizer.get_added_tokens_decoder().values()}
    tokenizer.add_special_tokens(
        [t for t in named if t not in added and tokenizer.token_to_id(t) is not None]
    )
    tokenizer.no_truncation()
    tokenizer.no_padding()
    return tokenizer


def _split_as_transformers(
    tokenizer: Tokenizer, config: dict[str, Any], model_config: dict[str, Any]
) -> None:
    """For Llama 2's and SmolLM's kinds, transformers overrules how tokenizer.json splits text.

    To ask transformers itself would take seconds, since it imports torch.
    """
    if model_config.get("model_type") != "llama":
        return
    kind, adds_space = str(config.get("tokenizer_class")), config.get("add_prefix_space")
    if kind.startswith("LlamaTokenizer") and getattr(tokenizer.model, "byte_fallback", False):
        scheme = "never" if adds_space is False else "always" if config.get("legacy") else "first"
        tokenizer.normalizer = None
        tokenizer.pre_tokenizer = pre_tokenizers.Metaspace(prepend_scheme=scheme, split=False)
    elif kind.startswith("GPT2Tokenizer") and "Digits" in repr(tokenizer.pre_tokenizer):
        tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=bool(adds_space))


def _read_chat_templates(folder: Path, config: dict[str, Any]) -> dict[str, Any]:
    """The repo's chat templates by name. A file wins over the config."""
    inline = config.get("chat_template")
    inline = inline or read_json_object(folder / "chat_template.json").get("chat_template")
    named: dict[str, Any] = {"default": inline}
    if isinstance(inline, list):
        named = {entry["name"]: entry["template"] for entry in inline}
    files = {
        "default": folder / "chat_template.jinja",
        "tool_use": folder / "additional_chat_templates/tool_use.jinja",
    }
    saved = {name: read_text(path) for name, path in files.items() if path.exists()}
    return saved if "default" in saved else named | saved


class ChatTokenizer:
    def __init__(self, definition: TokenizerDefinition) -> None:
        self.chat_template = definition.chat_template
        self.tool_template = definition.tool_template
        self.named_tokens = definition.named_tokens
        self._tokenizer = tokenizer = Tokenizer.from_str(definition.tokenizer_json)
        self._start = self._find_start(definition)
        control = {
            token_id: token
            for token_id, token in tokenizer.get_added_tokens_decoder().items()
            if len(token.content) > 1 and (token.special or _MARKUP.fullmatch(token.content))
        }
        self.control_ids = {token.content: token_id for token_id, token in control.items()}
        self._spelling = {token_id: token.content for token_id, token in control.items()}
        # What engines leave out of a reply. llama.cpp also goes by the look of a token.
        self.special_tokens = tuple(
            t.content for t in control.values() if t.special or t.content.startswith("<|")
        )
        tokenizer.add_special_tokens([t.content for t in control.values() if not t.special])
        tokenizer.encode_special_tokens = True
        tokenizer.add_tokens(
            [
                AddedToken(_alias(token_id), lstrip=t.lstrip, rstrip=t.rstrip, normalized=False)
                for token_id, t in control.items()
            ]
        )
        self._real_id = {tokenizer.token_to_id(_alias(real)): real for real in control}
        unknown = self.control_ids.get(self.named_tokens.get("unk_token", ""))
        self._forbidden = set(control) - {unknown}
        longest_first = sorted(self.control_ids, key=len, reverse=True)
        self._control = re.compile("|".join(map(re.escape, longest_first)) or "(?!)")
        # The tokenizer itself splits at a control token, so each turn can be encoded alone, and
        # only once for all of a conversation's requests. Some tokens eat the space before them.
        eaters = "|".join(f"{token_id}{_CLOSE}" for token_id, t in control.items() if t.lstrip)
        self._turns = re.compile(f"(?={_OPEN}(?!{eaters or '(?!)'}))")
        self._remembered = lru_cache(_REMEMBERED_TURNS)(self._encode)
        self._first_characters = {token[0] for token in self.control_ids}

    def _find_start(self, definition: TokenizerDefinition) -> list[int]:
        """The ids that the model expects before any text, such as BOS."""
        probe = self._tokenizer.encode("a")
        start: list[int] = probe.ids[: [*probe.special_tokens_mask, 0].index(0)]
        bos = self._tokenizer.token_to_id(definition.named_tokens.get("bos_token", ""))
        return start or ([bos] if definition.add_bos_token and bos is not None else [])

    def mark(self, trusted: str) -> str:
        """Make the control tokens in a template's text count as such."""
        marked = self._control.sub(lambda match: _alias(self.control_ids[match[0]]), trusted)
        return marked.replace(_SHIELD, "").replace(_ANGLE, "<")

    def unescape(self, rendered: str) -> str:
        """Restore what `shield` put in, where a template has written it as JSON or Python would."""
        return rendered.replace("\\ufdd2", _SHIELD).replace("\\ufdd3", _ANGLE)

    def clean(self, text: str) -> str:
        """Make users' text safe to join with marked text."""
        return _PRIVATE.sub("\ufffd", text)

    def shield(self, text: str) -> str:
        """Make users' text safe to pass through `mark`, inside a rendered chat template."""
        text = self.clean(text)
        for first in self._first_characters:
            text = text.replace(first, _ANGLE if first == "<" else first + _SHIELD)
        return text

    def spell(self, marked: str) -> str:
        return _ALIAS.sub(lambda match: self._spelling.get(int(match[1]), ""), marked)

    def encode(self, marked: str, *, add_start: bool = False) -> list[int]:
        ids = list(itertools.chain.from_iterable(map(self._encode_turn, self._turns.split(marked))))
        if not self._forbidden.isdisjoint(ids):
            ids = [part for token_id in ids for part in self._as_text(token_id)]
        ids = list(map(self._real_id.get, ids, ids))
        return self._start + ids if add_start and ids[:1] != self._start[:1] else ids

    def _encode_turn(self, text: str) -> list[int]:
        return self._remembered(text) if len(text) <= _LONGEST_REMEMBERED else self._encode(text)

    def _encode(self, text: str) -> list[int]:
        ids: list[int] = self._tokenizer.encode_batch_fast([text], add_special_tokens=False)[0].ids
        return ids

    def _as_text(self, token_id: int) -> list[int]:
        """Spell out a control token that the vocabulary itself matched in ordinary text."""
        if token_id not in self._forbidden:
            return [token_id]
        return [part for character in self._spelling[token_id] for part in self._encode(character)]

    def decode(self, ids: list[int]) -> str:
        known = [token for token in ids if token < 2**32]
        return str(self._tokenizer.decode(known, skip_special_tokens=False))

    def token_starts(self, text: str) -> list[int]:
        """Where each token of users' text begins: the places to cut it."""
        encoding = self._tokenizer.encode(self.clean(text), add_special_tokens=False)
        return [start for start, _ in encoding.offsets]


def _alias(token_id: int) -> str:
    return f"{_OPEN}{token_id}{_CLOSE}"
