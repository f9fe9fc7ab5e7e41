"""An operator's patch over a manifest."""

import json
from pathlib import Path
from typing import Any

import yaml

from paddock.errors import InputError
from paddock.files import read_text
from paddock.platforms.kubernetes.cluster import Json

_APPENDED = ("args", "tolerations", "envFrom")


def read_patch(path: Path | None) -> Json:
    """Unlike a request, a patch has no schema here, so its scalars keep YAML's types."""
    if path is None:
        return {}
    text = read_text(path)
    try:
        try:
            # YAML refuses the tabs that JSON may be indented with.
            patch = json.loads(text)
        except ValueError:
            patch = json.loads(json.dumps(yaml.safe_load(text), default=str))
    except (yaml.YAMLError, TypeError) as error:
        mark = getattr(error, "problem_mark", None)
        where = f" at line {mark.line + 1}" if mark else ""
        raise InputError(f"The patch {path} is not valid YAML or JSON{where}.") from None
    if patch is not None and not (isinstance(patch, dict) and patch.keys() & {"metadata", "spec"}):
        raise InputError(
            f"The patch {path} has neither `metadata` nor `spec`.",
            "Write it as the parts of the manifest that should differ.",
        )
    return patch or {}


def _is_named(items: list[Any]) -> bool:
    return all(isinstance(item, dict) and isinstance(item.get("name"), str) for item in items)


def merge(base: Any, patch: Any, key: str = "") -> Any:
    """Objects merge, and null deletes. Lists of named things merge by name."""
    if isinstance(patch, dict):
        merged = dict(base) if isinstance(base, dict) else {}
        for name, value in patch.items():
            if value is None:
                merged.pop(name, None)
            else:
                merged[name] = merge(merged.get(name), value, name)
        return merged
    if isinstance(patch, list) and isinstance(base, list) and patch:
        if key in _APPENDED:
            return base + patch
        if _is_named(base + patch):
            by_name = {item["name"]: item for item in base}
            return list(merge(by_name, {item["name"]: item for item in patch}).values())
    return patch


def lay_over(manifest: Json, patch: Json) -> Json:
    """The name and Paddock's labels stay, since it could not otherwise find what it has made."""
    kept = {key: manifest["metadata"][key] for key in ("name", "namespace")}
    ours = {k: v for k, v in manifest["metadata"]["labels"].items() if k.startswith("paddock/")}
    identity = {key: manifest[key] for key in ("apiVersion", "kind")}
    return dict(merge(merge(manifest, patch), identity | {"metadata": kept | {"labels": ours}}))


def pod_part(patch: Json) -> Json:
    """What a service's patch says of its pod, as an InferenceService's or as a Deployment's."""
    spec = patch.get("spec") or {}
    return {**((spec.get("template") or {}).get("spec") or {}), **(spec.get("predictor") or {})}
