"""What the Hub's refusals mean."""

import re

import httpx2

from paddock.errors import InputError, PaddockError, PermanentError

_LONGEST_PAUSE = 300.0
TOKEN_HINT = (
    "Give Paddock a token that can read it: HF_TOKEN in the environment of the Airflow workers, "
    "or `hf auth login`."
)


class RepoUnavailableError(InputError):
    """The Hub does not have the repo, or does not show it to this token."""


class RevisionMissingError(InputError):
    pass


class TransientError(Exception):
    def __init__(self, cause: str, pause: float = 0.0) -> None:
        super().__init__(cause)
        self.pause = pause


def explain(response: httpx2.Response, repo: str, revision: str, name: str | None) -> Exception:
    """`name` is the file that was asked for, or None for the repo's listing."""
    status, code = response.status_code, response.headers.get("x-error-code")
    if status in (408, 429) or status >= 500:
        return TransientError(f"the Hub answered {status}", _asked_pause(response))
    what = f"{name} in {repo}" if name else repo
    said = response.headers.get("x-error-message", "")
    if code == "EgressLimitReached":
        return PermanentError(
            f"The Hub's allowance for downloads is used up. {said}".strip(),
            "Raise the account's allowance, or set another HF_TOKEN.",
        )
    if code == "GatedRepo":
        return RepoUnavailableError(
            f"{repo} is gated, and Paddock has not been granted access.",
            f"Accept its terms on its Hub page. {TOKEN_HINT}",
        )
    if code == "RevisionNotFound":
        return RevisionMissingError(
            f"{repo} has no revision {revision!r}.", "Name a branch, a tag or a commit."
        )
    if "disabled" in said.lower():
        return RepoUnavailableError(f"{repo} has been disabled on the Hub.")
    if name and status in (404, 416):
        return InputError(f"{what} is listed, but missing or cut short.")
    if status == 403 and said and code != "RepoNotFound":
        return RepoUnavailableError(f"The Hub refused {repo} with a 403: {said}", TOKEN_HINT)
    if status == 401 and "authorization" in response.request.headers:
        return InputError(f"The Hub rejected the token when asked for {repo}.", TOKEN_HINT)
    if status == 404 and not code and not name and revision != "main":
        # A mirror of the Hub does not say which of the two it lacks.
        return RevisionMissingError(
            f"{repo} at revision {revision!r} was not found.",
            "Check the revision, which is a branch, a tag or a commit, and then the repo's name.",
        )
    if status in (401, 403, 404):
        if not code and not name and revision != "main":
            what += f" at revision {revision!r}"
        return RepoUnavailableError(
            f"{what} was not found: it does not exist, or it is private "
            f"(the Hub answered {status}).",
            f"Check the spelling. Is it private? {TOKEN_HINT}",
        )
    return PaddockError(f"The Hub answered {status} for {what}.")


def _asked_pause(response: httpx2.Response) -> float:
    """The Hub says when its rate limit resets in `RateLimit`, and proxies in `Retry-After`."""
    asked = re.fullmatch(r"(\d+)", response.headers.get("retry-after", ""))
    if not asked and response.status_code == 429:
        asked = re.search(r"\bt=(\d+)", response.headers.get("ratelimit", ""))
    return min(float(asked[1]), _LONGEST_PAUSE) if asked else 0.0
