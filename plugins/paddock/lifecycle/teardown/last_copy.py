"""Keep a teardown from deleting weights that cannot be made again."""

from paddock.errors import InputError, PermanentError
from paddock.installation import Installation
from paddock.ledger.state import Submission
from paddock.lifecycle.artifacts import whole_manifest


class LastCopyError(PermanentError):
    pass


def require_another_copy(installation: Installation, submission: Submission) -> None:
    """Raise if its teardown would delete a whole artifact whose source has gone or changed.

    Call it once the teardown has begun. Of two that share an artifact and go at the same time,
    at least one then sees that nobody keeps it.
    """
    keeping = installation.ledger.submissions.keeping
    doomed = (uri for uri in submission.artifact_references if not keeping(uri))
    if not any(whole_manifest(installation, uri) for uri in doomed):
        return
    try:
        _require_source(installation, submission)
    except InputError as error:
        raise LastCopyError(
            f"{submission.id} keeps its weights, which may be the last copy. {error.message}",
            f"To delete them, run `paddock teardown {submission.id} --delete-last-copy`.",
        ) from None


def _require_source(installation: Installation, submission: Submission) -> None:
    # Not at the top, since every task of a submission imports the teardown.
    from paddock.weights.source.find import find_source

    request = submission.request
    source = find_source(
        request.model_repo,
        revision=submission.revision or request.revision,
        subfolder=request.subfolder,
        base_model=request.base_model,
        settings=installation.settings,
        s3_client=installation.s3_client,
    )
    require_same_folder(submission, source.folder_digest())


def require_same_folder(submission: Submission, folder_digest: str) -> None:
    """Raise if the weights in its source folder are other than those that it read."""
    if (submission.checkpoint or {}).get("folder_digest", folder_digest) != folder_digest:
        raise InputError(
            f"The weights in {submission.model_repo} have changed since they were read.",
            "To try what is there now, resubmit it.",
        )
