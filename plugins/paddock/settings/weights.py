import re
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Annotated, Self

from pydantic import AfterValidator, Field

from paddock.settings.core import AbsolutePath, CommaList, CoreSettings


def _file_or_object(value: str) -> str:
    if "://" not in value:
        return str(Path(value).expanduser().absolute())
    if not re.fullmatch(r"s3://[^/]+/.*[^/]", value):
        raise ValueError("must be a path or s3://bucket/key")
    return value


def _folders_in_s3(prefixes: list[str]) -> list[str]:
    if not all(re.fullmatch(r"s3://[^/]+(/.*)?", prefix) for prefix in prefixes):
        raise ValueError("each must be s3://bucket or s3://bucket/folder")
    return [f"{prefix.rstrip('/')}/" for prefix in prefixes]


class WeightsSettings(CoreSettings):
    """Weights"""

    store: str | None = Field(
        None,
        description="Where artifacts are kept: a folder or `s3://bucket/prefix`. "
        "Unset, it is `store` in the home.",
    )
    aws_conn_id: str = Field(
        "aws_default",
        description="The Airflow connection for S3. Without it, the `AWS_*` variables apply.",
    )
    models_dir: AbsolutePath | None = Field(
        None, description="A folder whose `org/name` subfolders are used in place of the Hub."
    )
    source_prefixes: Annotated[CommaList, AfterValidator(_folders_in_s3)] = Field(
        [],
        description="The `s3://` prefixes from which checkpoints may be submitted, "
        "separated by commas. `paddock submit FOLDER` uploads under the first.",
    )
    private_repos: CommaList = Field(
        [],
        description="The private and gated Hub repos that a `developer` token may use, "
        "as `org/name` or `org/*`, separated by commas. An admin may use any.",
    )
    mirror_org: str | None = Field(
        None, description="The Hub organization that `publish` pushes to. Unset, nothing is pushed."
    )
    force_llmcompressor: bool = Field(
        False, description="Quantize to `fp8` with llmcompressor, and not in one streaming pass."
    )
    calibration_file: Annotated[str, AfterValidator(_file_or_object)] | None = Field(
        None,
        description="The conversations that `w4a16` is calibrated on: a path or `s3://bucket/key`. "
        "Unset, the built-in ones are used.",
    )
    scratch_dir: AbsolutePath | None = Field(
        None,
        description="Room for whole models, where llmcompressor, an adapter or `publish` needs it. "
        "Unset, it is `scratch` in the home.",
    )

    _is_for_developer: bool = False

    def acting_for(self, *, admin: bool) -> Self:
        """A copy that reads only the sources which an admin, or else a developer, may name."""
        copy = self.model_copy()
        copy._is_for_developer = not admin
        return copy

    def may_read_private(self, repo: str) -> bool:
        is_listed = any(fnmatchcase(repo.lower(), each.lower()) for each in self.private_repos)
        return is_listed or not self._is_for_developer

    @property
    def reads_folders(self) -> bool:
        """Whether a request may name a folder of this machine."""
        return self.platform == "local" and not self._is_for_developer

    @property
    def store_uri(self) -> str:
        return (self.store or str(self.home / "store")).rstrip("/")
