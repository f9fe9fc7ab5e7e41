"""Whether a checkpoint can be served, told from its description alone."""

from paddock.errors import InputError
from paddock.weights.checkpoint.architecture import REMOTE_CODE_HINT
from paddock.weights.checkpoint.read import Checkpoint
from paddock.weights.source import contents


def judge(checkpoint: Checkpoint) -> None:
    _check_index(checkpoint)
    if (
        checkpoint.tokenizer_config.get("auto_map")
        and "tokenizer.json" not in checkpoint.companions
    ):
        where = checkpoint.companions["tokenizer_config.json"][0].describe("tokenizer_config.json")
        raise InputError(f"{where} needs remote code for its tokenizer.", REMOTE_CODE_HINT)


def _check_index(checkpoint: Checkpoint) -> None:
    weights, repo = checkpoint.weights, checkpoint.weights.repo
    homes: dict[str, str] = {}
    for shard in weights.shards:
        for tensor in shard.tensors:
            if homes.setdefault(tensor.name, shard.file.name) != shard.file.name:
                raise InputError(
                    f"{repo.describe(shard.file.name)} holds {tensor.name}, "
                    f"and so does {homes[tensor.name]}.",
                    "Remove the files that are left from another save.",
                )
    if weights.shards and not homes:
        raise InputError(f"{repo.describe(weights.files[0].name)} holds no tensors.")
    for name, home in weights.weight_map.items():
        if homes and name not in homes:
            raise InputError(
                f"{repo.describe(home)} lacks {name}, though {contents.INDEX} lists it there.",
                "The index and the shards come from different saves. Save the model again.",
            )
