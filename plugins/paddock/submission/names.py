"""A submission's id and its service's name."""

import hashlib
import re

S3 = "s3://"
# Before the absolute path of a folder on the machine that runs the local stack.
FILE = "file://"
# The `model_repo` of a submission that only records why a run's conf was refused.
REFUSED = "refused/conf"
MAX_ID_LENGTH = 32
# The longest service name: an id of full length with `m-` in front.
MAX_SERVICE_NAME_LENGTH = MAX_ID_LENGTH + 2


def submission_id(model_repo: str, version: int) -> str:
    model_repo = "/".join(model_repo.split("/")[-2:])
    digest = int(hashlib.sha256(model_repo.encode()).hexdigest(), 16) % 100_000
    suffix = f"_{digest}_v{version}"
    # A folder in S3 may start with anything, and an id must not look like a command's option.
    stem = re.sub("[^a-z0-9]", "-", model_repo.lower()).lstrip("-") or "model"
    return stem[: MAX_ID_LENGTH - len(suffix)] + suffix


def later_service_name(submission_id: str, attempt: int, restore_id: str) -> str:
    """A name for a service whose usual one may be taken. No usual name ends as this does."""
    digest = hashlib.sha256(f"{submission_id} {attempt}{restore_id}".encode()).hexdigest()[:10]
    stem = service_name(submission_id)[: MAX_SERVICE_NAME_LENGTH - len(digest) - 2]
    return f"{stem.rstrip('-')}-r{digest}"


def service_name(submission_id: str) -> str:
    name = re.sub("[-_]+", "-", submission_id)
    return f"m-{name}" if name[0].isdigit() else name
