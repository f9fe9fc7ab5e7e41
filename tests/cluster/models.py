"""The real models of the cluster test. They are downloaded first, as the cluster has no way out."""

from pathlib import Path

from paddock.checks.builtin_judge import ENCODER

SMOLLM = "HuggingFaceTB/SmolLM2-135M-Instruct"
REWARD = "cross-encoder/ms-marco-MiniLM-L6-v2"
_REVISIONS = {SMOLLM: "main", REWARD: "main", ENCODER[0]: ENCODER[1]}


def download_models(**options):
    """Each model's folder, which is named after its commit."""
    from huggingface_hub import snapshot_download

    patterns = ["*.json", "*.txt", "model.safetensors"]
    return {
        name: Path(snapshot_download(name, revision=revision, allow_patterns=patterns, **options))
        for name, revision in _REVISIONS.items()
    }
