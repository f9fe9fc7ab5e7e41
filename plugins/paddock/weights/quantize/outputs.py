"""The files of an artifact, each as a job that makes it."""

from collections.abc import Iterable

from paddock.files import decode
from paddock.store.manifest import Recipe
from paddock.store.reader import File, Reader
from paddock.store.stream import FileJob, copy_job, literal_job
from paddock.weights.checkpoint.architecture import Config, with_values
from paddock.weights.checkpoint.read import Checkpoint
from paddock.weights.checkpoint.weights import Weights
from paddock.weights.quantize.recipe import quantization_config, recipe_yaml, to_json
from paddock.weights.quantize.selection import select_matrices
from paddock.weights.quantize.shard import UNEDITED, Edits, shard_job
from paddock.weights.source import contents
from paddock.weights.source.companions import Companions

_MODEL_DOCUMENTS = (
    contents.CONFIG,
    contents.INDEX,
    contents.PICKLE_INDEX,
    contents.ADAPTER_CONFIG,
    *contents.QUANTIZATION_CONFIGS,
)


def loadable(reader: Reader, file: File) -> FileJob:
    """An exact copy, except of a config or an index that is not the UTF-8 that loaders demand."""
    if file.name in _MODEL_DOCUMENTS:
        data = reader.read_document(file)
        text = decode(data, reader.describe(file.name)).encode()
        if text != data.replace(b"\r\n", b"\n").replace(b"\r", b"\n"):
            return literal_job(file.name, text)
    return copy_job(reader, file)


def with_companions(jobs: list[FileJob], companions: Companions) -> list[FileJob]:
    """The small files go first: they are quick, and show early that the store can be written."""
    made = {job.name for job in jobs}
    return [*(loadable(*entry) for name, entry in companions.items() if name not in made), *jobs]


def copied(weights: Weights) -> list[FileJob]:
    edits = Edits(dropped=weights.dropped)
    jobs = [shard_job(weights.repo, shard, edits) for shard in weights.shards]
    jobs = jobs or [copy_job(weights.repo, file) for file in weights.files]
    if weights.index and not (weights.is_repaired and weights.shards):
        return [loadable(weights.repo, weights.index), *jobs]
    return [*index_jobs(weights, edits), *jobs]


def unquantized(checkpoint: Checkpoint) -> list[FileJob]:
    jobs = copied(checkpoint.weights)
    if not checkpoint.must_untie:
        return jobs
    config = with_values(checkpoint.config, {"tie_word_embeddings": False})
    return [literal_job(contents.CONFIG, to_json(config)), *jobs]


def quantized(weights: Weights, config: Config, recipe: Recipe) -> list[FileJob]:
    """FP8 on the fly."""
    selection = select_matrices(weights.tensors.values(), recipe.quantization_mode)
    return rewritten(weights, config, recipe, selection.ignore, selection.quantized)


def rewritten(
    weights: Weights, config: Config, recipe: Recipe, ignore: list[str], names: Iterable[str] = ()
) -> list[FileJob]:
    """Quantize the tensors in `names`. llmcompressor's results come here for the same configs."""
    dropped = weights.dropped
    if pair := weights.tied_pair(config):
        # Engines stumble over a second copy. A head that differs was trained on its own, and
        # transformers then keeps it, so the config is corrected for the engines that would not.
        if weights.look_alike(*pair):
            dropped |= {pair[0].name}
        else:
            config = with_values(config, {"tie_word_embeddings": False})
    edits = Edits(frozenset(names), dropped)
    config = {**config, "quantization_config": quantization_config(recipe, ignore)}
    return [
        literal_job(contents.CONFIG, to_json(config)),
        literal_job("recipe.yaml", recipe_yaml(recipe, ignore)),
        *index_jobs(weights, edits),
        *(shard_job(weights.repo, shard, edits) for shard in weights.shards if edits.apply(shard)),
    ]


def index_jobs(weights: Weights, edits: Edits = UNEDITED) -> list[FileJob]:
    """Loaders find any safetensors file but `model.safetensors` only through an index."""
    if [shard.file.name for shard in weights.shards] in (
        [],
        [contents.ONE_FILE],
        [contents.ADAPTER_WEIGHTS[0]],
    ):
        return []
    placed = [(tensor, s.file.name) for s in weights.shards for tensor in edits.apply(s)]
    index = {
        "metadata": {"total_size": sum(tensor.size for tensor, _ in placed)},
        "weight_map": dict(sorted((tensor.name, home) for tensor, home in placed)),
    }
    return [literal_job(contents.INDEX, to_json(index))]
