"""Artifacts of random bytes, for tests that only move them."""

import hashlib
import random

from paddock.store.manifest import MANIFEST, Manifest, Recipe, StoredFile
from paddock.store.stream import literal_job, stream


def manifest_of(files, key="key"):
    return Manifest(
        key=key,
        source="org/model",
        commit=None,
        recipe=Recipe(weight_format="safetensors", quantization_mode="none"),
        quantization_mode="none",
        architecture="LlamaForCausalLM",
        num_parameters=1,
        files=files,
    )


def store_artifact(location, size=100_000, seed=0, key="key", weights="model.safetensors"):
    """Return what a copy of it must hold."""
    files = {
        weights: random.Random(seed).randbytes(size),
        "config.json": b"{}",
        "templates/empty.jinja": b"",
    }
    stored = {
        name: StoredFile(size=len(data), sha256=hashlib.sha256(data).hexdigest())
        for name, data in files.items()
    }
    files[MANIFEST] = manifest_of(stored, key).model_dump_json().encode()
    stream([literal_job(name, data) for name, data in files.items()], location)
    return files


def holds(folder, files):
    """Whether the folder has exactly these files. A failed `==` would print megabytes."""
    found = {str(path.relative_to(folder)): path for path in folder.rglob("*") if path.is_file()}
    assert found.keys() == files.keys()
    return all(path.read_bytes() == files[name] for name, path in found.items())
