"""What a pasted link to the Hub names."""

import posixpath
import re
from typing import NamedTuple
from urllib.parse import urlsplit

_HUB = re.compile(r"(https?://)?(www\.)?(huggingface\.co|hf\.co)/", re.IGNORECASE)


class HubUrl(NamedTuple):
    repo: str
    revision: str | None = None
    subfolder: str | None = None


def is_hub_url(text: str) -> bool:
    return bool(_HUB.match(text))


def parse_hub_url(url: str) -> HubUrl:
    """Any page of a model will do, on any host. Raises ValueError for what is no model's."""
    from huggingface_hub import errors, parse_hf_uri

    parts = urlsplit(url if "://" in url else f"//{url}").path.strip("/").split("/")
    owner, name, page, *rest = [*parts, "", ""]
    # The client knows neither a clone's address, nor a commit's page, nor pages without files.
    place = ["tree", *rest] if page in ("tree", "commit", "blob", "resolve", "raw") else []
    try:
        found = parse_hf_uri("/".join(["hf.co", owner, name.removesuffix(".git"), *place]))
    except errors.HfUriError:
        found = None
    if found is None or found.type != "model":
        raise ValueError("must be `org/name`, or the URL of a model on the Hub")
    folder = found.path_in_repo if page == "tree" else posixpath.dirname(found.path_in_repo)
    return HubUrl(found.id, found.revision, folder or None)
