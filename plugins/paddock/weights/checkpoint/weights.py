"""A repo's weight files, with the name and shape of each tensor in them."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from functools import cached_property

from paddock.errors import InputError
from paddock.store.reader import File
from paddock.weights.checkpoint.architecture import Config, ties_embeddings
from paddock.weights.checkpoint.header import Shard, Tensor, read_shard
from paddock.weights.checkpoint.parameters import count_parameters
from paddock.weights.checkpoint.pickles import read_pickled
from paddock.weights.source import contents
from paddock.weights.source.repo import Repo

EMBEDDINGS = ("embed_tokens", "wte", "word_embeddings", "embed_in", "tok_embeddings")
HEADS = ("lm_head", "embed_out")
_SAMPLE_BYTES = 16384


def is_one_of(modules: tuple[str, ...], name: str) -> bool:
    return any(part in modules for part in name.split("."))


@dataclass(frozen=True)
class Weights:
    repo: Repo
    files: list[File]
    shards: list[Shard]
    """The files' headers. Empty for `.bin` files, whose tensors are in `pickled`."""
    index: File | None = None
    weight_map: dict[str, str] = field(default_factory=dict)
    pickled: tuple[Tensor, ...] = ()
    renamed: dict[str, str] = field(default_factory=dict)
    """From a name in the files to the repaired one, which `shards` and `pickled` then have."""
    dropped: frozenset[str] = frozenset()

    @cached_property
    def tensors(self) -> dict[str, Tensor]:
        every = (*self.pickled, *(tensor for shard in self.shards for tensor in shard.tensors))
        return {tensor.name: tensor for tensor in every if tensor.name not in self.dropped}

    @property
    def is_repaired(self) -> bool:
        return bool(self.renamed or self.dropped)

    @property
    def where(self) -> str:
        return self.repo.describe((self.index or self.files[0]).name)

    @property
    def embedding_rows(self) -> int | None:
        tables = (t for t in self.tensors.values() if t.leaf == "weight" and len(t.shape) == 2)
        return max((t.shape[0] for t in tables if t.module.endswith(EMBEDDINGS)), default=None)

    def read(self, tensor: Tensor, start: int, length: int) -> bytes:
        file = next(shard.file for shard in self.shards if tensor in shard.tensors)
        return self.repo.read_range(file, tensor.start + start, min(length, tensor.size - start))

    def tied_pair(self, config: Config) -> tuple[Tensor, Tensor] | None:
        """The head and the embeddings, where a model that ties them has saved both."""
        tensors = self.tensors.values() if ties_embeddings(config) else ()
        head = next((t for t in tensors if t.name.endswith("lm_head.weight")), None)
        inputs = tuple(f"{module}.weight" for module in EMBEDDINGS)
        same = (t for t in tensors if head and t.name.endswith(inputs) and t.shape == head.shape)
        embeddings = next(same, None)
        return (head, embeddings) if head and embeddings else None

    def look_alike(self, one: Tensor, other: Tensor) -> bool:
        """By their start, their middle and their end, where added tokens are."""
        offsets = (max(one.size - _SAMPLE_BYTES, 0) * step // 2 for step in range(3))
        return all(
            self.read(one, offset, _SAMPLE_BYTES) == self.read(other, offset, _SAMPLE_BYTES)
            for offset in offsets
        )


def read_files(repo: Repo, names: list[str], weight_map: dict[str, str] | None = None) -> Weights:
    files, is_pickled = repo.files(names), names[0].endswith(".bin")
    index = contents.PICKLE_INDEX if is_pickled else contents.INDEX
    weights = Weights(repo, files, [], repo.file(index) if weight_map else None, weight_map or {})
    with ThreadPoolExecutor(repo.parallel_reads) as pool:
        if is_pickled:
            tables = pool.map(lambda file: read_pickled(repo, file), files)
            return replace(weights, pickled=tuple(t for table in tables for t in table))
        return replace(weights, shards=list(pool.map(lambda file: read_shard(repo, file), files)))


def read_weights(repo: Repo) -> Weights:
    """What transformers would load, unless that is a stub which another save left beside shards."""
    if not (listed := contents.shards_beside_one_file(repo)):
        return read_files(repo, *contents.find_weights(repo))
    sharded = _readable(repo, *listed)
    single = _readable(repo, [contents.ONE_FILE])
    if sharded and (single is None or 2 * _size(single) < _size(sharded)):
        return sharded
    return single or read_files(repo, [contents.ONE_FILE])


def _readable(
    repo: Repo, names: list[str], weight_map: dict[str, str] | None = None
) -> Weights | None:
    try:
        return read_files(repo, names, weight_map)
    except InputError:
        return None


def _size(weights: Weights) -> int:
    is_hollow = any(tensor.is_hollow for tensor in weights.tensors.values())
    return 0 if is_hollow else count_parameters(weights.tensors, None)
