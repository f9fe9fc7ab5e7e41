"""Whether the store still holds the weights of the deployed models."""

from paddock.errors import PaddockError, PermanentError
from paddock.installation import Installation
from paddock.store.location import Location
from paddock.store.manifest import read_manifest


def _is_whole(artifact: Location) -> bool:
    try:
        manifest = read_manifest(artifact)
    except PermanentError:
        return False
    return manifest is not None and not manifest.damaged(artifact.sizes())


def without_weights(installation: Installation) -> list[str]:
    """The ids of the deployed models whose artifact is gone, or lacks a file."""
    deployed = installation.ledger.submissions.with_running_service()
    uris = {each.id: each.artifact["uri"] for each in deployed if each.artifact}
    lost = {uri for uri in set(uris.values()) if not _is_whole(installation.location(uri))}
    return [name for name, uri in uris.items() if uri in lost]


def missing_weights_error(ids: list[str]) -> PaddockError:
    return PaddockError(
        f"The weights of these deployed models are missing or damaged: {', '.join(ids)}.",
        "`paddock sweep` prepares them again.",
    )


def examine_weights(installation: Installation) -> str:
    if ids := without_weights(installation):
        raise missing_weights_error(ids)
    return "The store has the weights of every deployed model."
