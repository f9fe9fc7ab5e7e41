"""Private copies of quantized artifacts on the Hub, which outlive the store's."""

import hashlib
import logging
import os
import re
from functools import partial
from typing import BinaryIO, cast

from huggingface_hub import CommitOperationAdd, CommitOperationDelete, HfApi
from huggingface_hub.errors import HfHubHTTPError
from huggingface_hub.lfs import UploadInfo

from paddock.errors import ConflictError, PaddockError, PermanentError
from paddock.settings import Settings
from paddock.store.location import Location
from paddock.store.manifest import MANIFEST, Manifest, parse_manifest, read_manifest
from paddock.store.reader import File
from paddock.submission.names import S3
from paddock.weights.formats import is_custom
from paddock.weights.plan import WeightsPlan
from paddock.weights.source.hub import HubRepo, endpoint
from paddock.weights.source.hub_refusals import RepoUnavailableError
from paddock.weights.source.range_file import RangeFile

log = logging.getLogger(__name__)

_LONGEST_NAME = 96


def mirror_name(org: str, source: str, mode: str, subfolder: str | None = None) -> str:
    owner, name = source.split("/")[-2:]
    stem = name if owner.lower() == org.lower() else f"{owner}-{name}"
    suffix = "-" + mode.upper().replace("_", "-")
    if subfolder:
        stem += "-" + re.sub(r"[^A-Za-z0-9]+", "-", subfolder).strip("-")
        # Subfolders may differ only in their punctuation, or past the longest name.
        suffix = f"-{hashlib.sha256(subfolder.encode()).hexdigest()[:6]}{suffix}"
    return f"{org}/{stem[: _LONGEST_NAME - len(suffix)].rstrip('-.')}{suffix}"


def _read_mirror(name: str) -> tuple[HubRepo | None, Manifest | None]:
    try:
        repo = HubRepo(name)
    except RepoUnavailableError:
        return None, None
    if repo.renamed_to:
        # Whoever moved it wants to keep it, and its new owner need not be ours.
        log.info("%s is now %s, which is no longer a mirror", name, repo.renamed_to)
        return None, None
    if MANIFEST not in repo.names:
        return repo, None
    file = repo.file(MANIFEST)
    return repo, parse_manifest(repo.read_range(file, 0, file.size), repo.describe(MANIFEST))


def find_mirrored(plan: WeightsPlan, settings: Settings) -> tuple[HubRepo, Manifest] | None:
    """A mirror of exactly this plan. Any doubt only means that the work is done afresh."""
    if not settings.mirror_org or plan.commit is None or plan.quantization_mode == "none":
        return None
    if is_custom(plan.recipe.weight_format) or plan.source.startswith(S3):
        return None
    named = partial(mirror_name, settings.mirror_org, plan.source, plan.quantization_mode)
    # Release 0.2.0 pushed a subfolder's artifact under the name of the whole repo.
    names = dict.fromkeys([named(plan.subfolder), named()])
    return next(filter(None, (_matching_mirror(name, plan) for name in names)), None)


def _matching_mirror(name: str, plan: WeightsPlan) -> tuple[HubRepo, Manifest] | None:
    try:
        repo, manifest = _read_mirror(name)
        if repo is None or manifest is None:
            return None
        made_from = (manifest.key, manifest.source, manifest.commit, manifest.recipe)
        if made_from != (plan.key, plan.source, plan.commit, plan.recipe):
            log.info("Not using %s: it was made from another commit or recipe", name)
        elif not _is_intact(repo, manifest):
            log.warning("Not using %s: its files were changed after it was pushed", name)
        else:
            return repo, manifest
    except PaddockError as error:
        log.warning("Not using %s: %s", name, error.message)
    return None


def _is_intact(repo: HubRepo, manifest: Manifest) -> bool:
    def sha256(file: File) -> str:
        # The Hub lists a SHA-256 only for large files.
        return file.sha256 or hashlib.sha256(repo.read_range(file, 0, file.size)).hexdigest()

    if not repo.names >= set(manifest.files):
        return False
    return all(
        listed.size == wanted.size
        and (sha256(listed) == wanted.sha256 if listed.sha256 or listed.git_sha1 else True)
        for listed, wanted in zip(repo.files(manifest.files), manifest.listing(), strict=True)
    )


def publish(artifact: Location, *, settings: Settings) -> str | None:
    """Push the artifact in one commit, and return the repo. A pass-through is not pushed."""
    if not settings.mirror_org:
        return None
    manifest = read_manifest(artifact)
    if manifest is None:
        raise PermanentError(f"{artifact.uri} holds no complete artifact to publish.")
    if manifest.quantization_mode == "none" or is_custom(manifest.recipe.weight_format):
        log.info("Not publishing %s: Paddock did not quantize it", manifest.source)
        return None
    if manifest.source.startswith(S3):
        log.info("Not publishing %s: it came from S3, and stays there", manifest.source)
        return None
    name = mirror_name(
        settings.mirror_org, manifest.source, manifest.quantization_mode, manifest.subfolder
    )
    repo, theirs = _read_mirror(name)
    if repo and theirs and theirs.key == manifest.key and _is_intact(repo, theirs):
        log.info("%s is up to date", name)
        return name
    # A push that was cut short leaves an empty private repo, in which nothing can be lost.
    blank = repo and repo.private and repo.names <= {".gitattributes"}
    if repo and not blank and (theirs is None or _origin(theirs) != _origin(manifest)):
        raise ConflictError(
            f"{name} exists, and Paddock did not make it from {_origin(manifest)}, "
            "so it was left as it is.",
            "Rename that repo, or set PADDOCK_MIRROR_ORG to another organization.",
        )
    stale = set(theirs.files) & repo.names if repo and theirs else set()
    _push(name, repo, artifact, manifest, stale - set(manifest.files))
    log.info("Published %s", name)
    return name


def _origin(manifest: Manifest) -> str:
    """What a mirror is of. It is replaced only by another commit of the same."""
    source = "/".join(filter(None, [manifest.source, manifest.subfolder]))
    return f"{source} on {manifest.base_model}" if manifest.base_model else source


def _streamed(artifact: Location, file: File) -> CommitOperationAdd:
    # Given the file at once, the constructor would read all of it for a hash that is known.
    addition = CommitOperationAdd(file.name, b"")
    addition.path_or_fileobj = cast(BinaryIO, RangeFile(artifact, file))
    sample = artifact.read_range(file, 0, 512)
    addition.upload_info = UploadInfo(file.size, sample, bytes.fromhex(str(file.sha256)))
    return addition


def _push(
    name: str, repo: HubRepo | None, artifact: Location, manifest: Manifest, stale: set[str]
) -> None:
    # Left to itself, Xet keeps adding uploads of 64 MB each, and so takes gigabytes of memory.
    os.environ.setdefault("HF_XET_FIXED_UPLOAD_CONCURRENCY", "4")
    api = HfApi(endpoint=endpoint())
    try:
        if repo is None:
            # This fails if the repo exists after all, hidden from us or made a moment ago.
            api.create_repo(name, private=True, exist_ok=False)
        api.create_commit(
            name,
            [
                *(_streamed(artifact, file) for file in manifest.listing()),
                CommitOperationAdd(MANIFEST, manifest.model_dump_json(indent=2).encode()),
                *(CommitOperationDelete(file) for file in sorted(stale)),
            ],
            commit_message=f"Quantize {manifest.source} to {manifest.quantization_mode}",
            parent_commit=repo.commit if repo else None,
        )
    except HfHubHTTPError as error:
        status = error.response.status_code
        message = f"The Hub answered {status} to the push of {name}: {error.server_message}"
        if status in (401, 403):
            hint = "Set HF_TOKEN to a token that may write to that organization."
            raise PermanentError(message, hint) from None
        raise PaddockError(message) from None
    except Exception as error:
        for cause in (error, error.__cause__):
            if isinstance(cause, PaddockError):
                raise cause from None
        if str(error).startswith("Invalid metadata in README.md"):
            hint = "Correct the source's model card, and resubmit it."
            raise PermanentError(f"The Hub refused {name}: {error}", hint) from None
        # The uploaders raise many types, and their text can hold signed URLs.
        raise PaddockError(f"The push of {name} failed: {type(error).__name__}.") from None
