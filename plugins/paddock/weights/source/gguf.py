"""A repo of GGUF files: which one to take, and what its header says.

The libraries read a header only from a whole local file.
"""

import json
import math
import re
import struct
from dataclasses import dataclass
from typing import Any

from paddock.errors import InputError
from paddock.store.reader import MIB, File, refuse_lfs_pointer
from paddock.weights.source import contents
from paddock.weights.source.range_file import RangeFile
from paddock.weights.source.repo import Repo

_NUMBERS = dict(zip((0, 1, 2, 3, 4, 5, 6, 7, 10, 11, 12), "BbHhIif?Qqd", strict=True))
_TEXT, _ARRAY = 8, 9
_LARGEST_HEADER = 100 * MIB
# Bits a weight, for ggml's usual types. No other type has fewer than one.
_BITS = {0: 32, 1: 16, 2: 4.5, 3: 5, 6: 5.5, 7: 6, 8: 8.5, 12: 4.5, 13: 5.5, 14: 6.5625, 30: 16}
_TYPES = {"q8_0": "q8_0", "q4_k_m": "q4_k_m", "none": "bf16|fp?16|fp?32"}
_ROLES = {"bos": "bos", "eos": "eos", "unk": "unknown", "pad": "padding"}


@dataclass(frozen=True)
class Gguf:
    file: File
    metadata: dict[str, Any]
    num_parameters: int


def choose_gguf(repo: Repo, mode: str) -> File:
    """Files are told apart by their names. `auto` takes the first mode there is, or any file."""
    names = contents.gguf_models(repo)
    whole = [name for name in names if not re.search(r"-\d{5}-of-\d{5}\.gguf$", name)]
    if not whole:
        raise InputError(
            f"{repo.describe(names[0])} is one part of a model, and Paddock needs a single file.",
            "Join the parts with `llama-gguf-split --merge`.",
        )
    for types in _TYPES.values() if mode == "auto" else [_TYPES[mode]]:
        if found := [n for n in whole if re.search(rf"(?<![a-z])({types})\.gguf$", n.lower())]:
            return repo.file(found[0])
    if mode == "auto" or (mode == "none" and len(whole) == 1):
        return max(repo.files(whole), key=lambda file: file.size)
    raise InputError(
        f"{repo.label} has no GGUF file for the mode {mode}. It has {', '.join(whole[:12])}.",
        "Use the quantization mode `auto`, or that of one of these files.",
    )


class _Header:
    def __init__(self, repo: Repo, file: File) -> None:
        self.stream = RangeFile(repo, file, MIB)
        self._room = min(file.size, _LARGEST_HEADER)

    def take(self, count: int) -> bytes:
        self._room -= count
        if self._room < 0:
            raise ValueError("its header has no end")
        return self.stream.read(count)

    def numbers(self, code: str, count: int = 1) -> tuple[Any, ...]:
        data = self.take(count * struct.calcsize(f"<{code}"))
        return struct.unpack(f"<{count}{code}", data)

    def value(self, kind: int) -> Any:
        if kind == _TEXT:
            return self.take(*self.numbers("Q")).decode(errors="replace")
        if kind != _ARRAY:
            return self.numbers(_NUMBERS[kind])[0]
        (kind,), (count,) = self.numbers("I"), self.numbers("Q")
        if kind in _NUMBERS:
            return list(self.numbers(_NUMBERS[kind], count))
        return [self.value(kind) for _ in range(count)]


def read_gguf(repo: Repo, file: File) -> Gguf:
    where, header = repo.describe(file.name), _Header(repo, file)
    refuse_lfs_pointer(repo.read_range(file, 0, 64), where)
    try:
        if header.take(4) != b"GGUF" or header.numbers("I")[0] < 2:
            raise ValueError("it does not start like one")
        tensors, entries = header.numbers("Q", 2)
        metadata = {header.value(_TEXT): header.value(*header.numbers("I")) for _ in range(entries)}
        parameters = end = 0
        for _ in range(tensors):
            header.value(_TEXT)
            elements = math.prod(header.numbers("Q", min(*header.numbers("I"), 8)))
            (kind,), (offset,) = header.numbers("I"), header.numbers("Q")
            parameters += elements
            end = max(end, offset + int(elements * _BITS.get(kind, 1) / 8))
        if header.stream.tell() + end > file.size:
            raise ValueError("its tensors run past its end")
    except (ValueError, KeyError, RecursionError) as error:
        message = f"{where} is truncated or not a GGUF file: {error}."
        raise InputError(message, "Save or download the file again.") from None
    is_model = metadata.get("general.type", "model") == "model"
    if not (is_model and parameters and "tokenizer.ggml.tokens" in metadata):
        raise InputError(f"{where} is not a whole model with its tokenizer.")
    return Gguf(file, metadata, parameters)


def tokenizer_files(gguf: Gguf, where: str) -> dict[str, bytes]:
    """The file's tokenizer and chat template, as transformers would save them."""
    from transformers.integrations.gguf import GGUF_TOKENIZER_MAPPING, convert_gguf_tokenizer

    own = {key.removeprefix("tokenizer."): value for key, value in gguf.metadata.items()}
    fields = {new: own[k] for k, new in GGUF_TOKENIZER_MAPPING["tokenizer"].items() if k in own}
    try:
        tokenizer, _ = convert_gguf_tokenizer(own["general.architecture"], fields)
        config = {
            f"{role}_token": fields["tokens"][own[key]]
            for role, name in _ROLES.items()
            if (key := f"ggml.{name}_token_id") in own
        }
    except Exception as error:  # tokenizers raises the bare class.
        raise InputError(f"The tokenizer of {where} cannot be loaded: {error}") from None
    # Where the file is silent, llama.cpp starts these vocabularies with BOS.
    usual = own.get("ggml.model") == "llama" or own.get("ggml.pre") in ("llama-bpe", "tekken")
    config["add_bos_token"] = own.get("ggml.add_bos_token", usual)
    keys = {"default": "chat_template", "tool_use": "chat_template.tool_use"}
    named = [{"name": name, "template": own[key]} for name, key in keys.items() if key in own]
    config["chat_template"] = named if len(named) > 1 else own.get("chat_template")
    return {
        "tokenizer.json": tokenizer.to_str().encode(),
        "tokenizer_config.json": json.dumps(config).encode(),
    }
