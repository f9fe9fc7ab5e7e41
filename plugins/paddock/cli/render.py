"""`paddock render`."""

from typing import Any

from paddock.cli.output import EncodingOption, JsonFlag, err, out, print_json
from paddock.cli.requests import RequestFile, Version
from paddock.errors import PaddockError
from paddock.settings import Settings, load_settings
from paddock.submission import names
from paddock.submission.documents import read_document
from paddock.submission.request import Request


def _why_unseen(request: Request, settings: Settings) -> str | None:
    """One quick look, because a real read would retry for a minute without a network."""
    import httpx

    from paddock.weights.source.hub import authorization, endpoint, is_offline

    if settings.models_dir and (settings.models_dir / request.model_repo).is_dir():
        return None
    if is_offline():
        return "HF_HUB_OFFLINE is set"
    url = f"{endpoint()}/api/models/{request.model_repo}/revision/main"
    try:
        response = httpx.get(url, headers=authorization(), timeout=3, follow_redirects=True)
    except httpx.HTTPError:
        return "the Hub does not answer"
    return None if response.is_success else f"the Hub answers {response.status_code}"


def _look_at_weights(request: Request, settings: Settings) -> tuple[dict[str, Any], int, str]:
    """The checkpoint's facts, and the artifact's size and key."""
    from paddock.lifecycle.submit.preparing import plan_weights, split_adapter
    from paddock.submission.schema import FieldError

    if not (reason := _why_unseen(request, settings)):
        try:
            plan = plan_weights(request, request.revision, settings)
        except FieldError:
            raise
        except PaddockError as error:
            reason = error.message.rstrip(".")
        else:
            plan, facts = split_adapter(request, plan, settings)
            return facts, plan.estimated_bytes, plan.key
    assumed = "" if request.gpus else "one GPU is assumed, and "
    err.print(
        f"The weights cannot be read ({reason}), so {assumed}KEY stands for the artifact's key."
    )
    return {}, 0, "KEY"


def render(
    file: RequestFile,
    version: Version = 1,
    encoding: EncodingOption = None,
    as_json: JsonFlag = False,
) -> None:
    """Print the InferenceService or Deployment that a request would get. It needs no cluster."""
    import yaml

    from paddock.installation import Installation
    from paddock.lifecycle.submit.admission import admit
    from paddock.lifecycle.submit.templating import fit_service
    from paddock.platforms.kubernetes.nodes import Nodes

    settings = load_settings().model_copy(update={"platform": "kubernetes"})
    request = admit(read_document(file, encoding), settings)
    if not Installation(settings).store_of(request.engine).uri.startswith("s3://"):
        err.print("PADDOCK_STORE is not in S3, so BUCKET stands for the store.")
        settings = settings.model_copy(update={"store": "s3://BUCKET"})
    installation = Installation(settings)
    facts, size, key = _look_at_weights(request, settings)
    uri = installation.store_of(request.engine).child(key).uri
    service = fit_service(
        *(request, facts, uri, size, Nodes([], settings)),
        submission_id=names.submission_id(request.model_repo, version),
        # Not the ledger's id, so Paddock would leave a copy that someone applies by hand alone.
        installation="rendered",
        attempt=1,
    )
    manifest = installation.platform.render(service)
    if as_json:
        print_json(manifest)
    else:
        out.print(yaml.safe_dump(manifest, sort_keys=False), end="")
