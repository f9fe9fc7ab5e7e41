"""The file that makes an artifact complete. It is written last and deleted first."""

import json
from collections.abc import Callable
from typing import TYPE_CHECKING, Annotated, Any, Literal

from pydantic import AfterValidator, BaseModel, ConfigDict, model_serializer

from paddock.errors import PermanentError
from paddock.store.reader import File, stays_inside

if TYPE_CHECKING:
    from paddock.store.location import Location

MANIFEST = "paddock-manifest.json"
# Part of every key: raise it when the same source and recipe would give other files.
FORMAT_VERSION = 1


def _inside(name: str) -> str:
    if not stays_inside(name):
        raise ValueError("the path leaves the artifact")
    return name


FileName = Annotated[str, AfterValidator(_inside)]


class Calibration(BaseModel):
    model_config = ConfigDict(frozen=True)

    method: str
    group_size: int
    conversations_sha256: str


class Recipe(BaseModel):
    model_config = ConfigDict(frozen=True)

    weight_format: str
    quantization_mode: str
    quantizer: Literal["streaming", "llmcompressor"] | None = None
    calibration: Calibration | None = None

    @model_serializer(mode="wrap")
    def _as_in_earlier_keys(self, serialize: Callable[["Recipe"], dict[str, Any]]) -> Any:
        """Keys are hashes of this, and those of release 0.1.0 had no `calibration`."""
        return {k: v for k, v in serialize(self).items() if v or k != "calibration"}


class StoredFile(BaseModel):
    model_config = ConfigDict(frozen=True)

    size: int
    sha256: str


class Manifest(BaseModel):
    model_config = ConfigDict(frozen=True)

    format_version: int = FORMAT_VERSION
    key: str
    installation: str | None = None
    source: str
    commit: str | None
    subfolder: str | None = None
    base_model: str | None = None
    base_commit: str | None = None
    recipe: Recipe
    quantization_mode: str
    """What the files are: `none` also where the recipe found nothing to quantize."""
    architecture: str
    num_parameters: int
    files: dict[FileName, StoredFile]

    @property
    def bytes(self) -> int:
        return sum(file.size for file in self.files.values())

    def damaged(self, sizes: dict[str, int]) -> list[str]:
        """Its files that a listing of the artifact lacks, or has at another size."""
        return [name for name, file in self.files.items() if sizes.get(name) != file.size]

    def listing(self) -> list[File]:
        return [File(name, file.size, sha256=file.sha256) for name, file in self.files.items()]


def parse_manifest(data: bytes, where: str) -> Manifest:
    try:
        document = json.loads(data)
        if (version := document["format_version"]) > FORMAT_VERSION:
            raise PermanentError(
                f"{where} was written by a newer Paddock: its format is {version}, "
                f"and this release reads up to {FORMAT_VERSION}.",
                "Upgrade Paddock.",
            )
        return Manifest.model_validate(document)
    except (ValueError, KeyError, TypeError):
        raise PermanentError(
            f"{where} is damaged.", "Delete that artifact, and prepare the model again."
        ) from None


def read_manifest(location: "Location") -> Manifest | None:
    data = location.read_bytes(MANIFEST)
    return None if data is None else parse_manifest(data, location.describe(MANIFEST))
