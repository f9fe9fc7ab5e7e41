"""The header reader against the safetensors library, on files that Hypothesis makes up."""

import json
import math

import safetensors
from hypothesis import example, given, settings
from hypothesis import strategies as st

from paddock.errors import InputError
from paddock.store.reader import File, Reader
from paddock.weights.checkpoint.header import BITS, Tensor, encode_header, read_shard
from paddock.weights.quantize.shard import UNEDITED, shard_job

thorough = settings(max_examples=150, deadline=None, database=None)


class Memory(Reader):
    label = "memory"

    def __init__(self, data, block_bytes=64):
        self.data, self.block_bytes = data, block_bytes

    def read_into(self, file, start, buffer, stop):
        buffer[:] = self.data[start : start + len(buffer)]


def read(data):
    return read_shard(Memory(data), File("model.safetensors", len(data)))


def ours(data):
    try:
        tensors = read(data).tensors
    except InputError as error:
        return None if error.message.startswith("model.safetensors in memory") else error
    return {t.name: (t.dtype, list(t.shape), data[t.start : t.start + t.size]) for t in tensors}


def theirs(data):
    try:
        tensors = safetensors.deserialize(data)
    except safetensors.SafetensorError:
        return None
    return {name: (t["dtype"], t["shape"], bytes(t["data"])) for name, t in tensors}


def pack(text, body):
    return len(text).to_bytes(8, "little") + text + body


def one_entry(body=b"", encoding="utf-8", **entry):
    entry = {"dtype": "U8", "shape": [0], "data_offsets": [0, len(body)], **entry}
    return pack(json.dumps({"a": entry}).encode(encoding), body)


@st.composite
def files(draw):
    kinds = st.tuples(st.sampled_from(list(BITS)), st.lists(st.integers(0, 6), max_size=3))
    whole = kinds.filter(lambda kind: math.prod(kind[1]) * BITS[kind[0]] % 8 == 0)
    entries = draw(st.dictionaries(st.text(max_size=8), whole, min_size=1, max_size=5))
    tensors = [Tensor(name, dtype, tuple(shape)) for name, (dtype, shape) in entries.items()]
    return encode_header(tensors) + bytes(n % 251 for n in range(sum(t.size for t in tensors)))


def unpack(data):
    end = 8 + int.from_bytes(data[:8], "little")
    return json.loads(data[8:end]), data[end:]


numbers = st.integers(-1, 8) | st.sampled_from([2**32, 2**63, 2**64, 1.0, 0.5, True])
values = st.recursive(
    st.none() | numbers | st.sampled_from([*BITS, ""]),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.just("a"), inner),
    max_leaves=4,
)


@st.composite
def lying_files(draw):
    header, body = unpack(draw(files()))
    name = draw(st.sampled_from(list(header)))
    field = draw(st.sampled_from([None, "dtype", "shape", "data_offsets"]))
    value = draw(values | st.lists(numbers, min_size=2, max_size=2))
    header[name] = {**header[name], field: value} if field else value
    return pack(json.dumps(header).encode(), body)


@st.composite
def damaged_files(draw):
    data = draw(files())
    start = draw(st.integers(0, len(data)))
    return data[:start] + draw(st.binary(max_size=3)) + data[start + draw(st.integers(0, 3)) :]


@thorough
@given(files(), st.randoms(), st.integers(0, 9))
def test_a_valid_file_is_read_as_the_library_reads_it_in_any_order_and_padding(
    data, random, padding
):
    header, body = unpack(data)
    shuffled = dict(random.sample(list(header.items()), len(header)))
    rewritten = pack(json.dumps(shuffled, ensure_ascii=False).encode() + b" " * padding, body)

    assert ours(rewritten) == ours(data) == theirs(data) is not None


@thorough
@given(files(), st.data())
def test_a_file_that_is_cut_anywhere_is_refused(data, more):
    assert ours(data[: more.draw(st.integers(0, len(data) - 1))]) is None


@settings(thorough, max_examples=400)
@given(lying_files() | damaged_files() | st.binary(max_size=40))
@example(one_entry(encoding="utf-16"))
@example(one_entry(encoding="utf-8-sig"))
@example(one_entry(b"x", shape={}))
@example(one_entry(b"x", dtype="F4", shape=[3]))
@example(one_entry(shape=[2**62, 2**62, 0]))
@example(pack(b'{"__metadata__": {"step": 1}}', b""))
@example(pack(b"[" * 100_000, b""))
@example(pack(rb'{"__metadata__": {"a": "\udc00"}}', b""))
@example(pack(rb'{"\udc00": {"dtype": "U8", "shape": [], "data_offsets": [0, 1]}}', b"x"))
def test_whatever_is_accepted_loads_the_same_in_the_library(data):
    found = ours(data)

    assert found is None or found == theirs(data)


@thorough
@given(files(), st.integers(1, 100))
def test_blocks_cover_a_file_without_gap_or_overlap(data, block_bytes):
    blocks = list(shard_job(Memory(data, block_bytes), read(data), UNEDITED).blocks())

    assert [block.start for block in blocks] == [0, *(block.end for block in blocks[:-1])]
    assert blocks[-1].end == len(data)
