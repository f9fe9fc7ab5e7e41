"""How commands reach the gateway."""

from typing import Any, BinaryIO, Self
from urllib.parse import quote

from paddock.cli.stack.access import Access
from paddock.errors import InputError, PaddockError
from paddock.settings import load_settings

Json = dict[str, Any]


class GatewayDownError(PaddockError):
    pass


def segment(name: str) -> str:
    """A typed name or id, as one part of a URL's path."""
    if not name.strip(". ") or "/" in name:
        raise InputError(f"`{name}` is no id and no name.", "`paddock list` shows all submissions.")
    return quote(name.strip())


class GatewayClient:
    def __init__(self, url: str, token: str) -> None:
        # Not at the top, since it would be a third of the start of commands that need no gateway.
        import httpx

        self.url = url.rstrip("/") if "://" in url else f"http://{url}"
        self._http = httpx.Client(
            base_url=self.url,
            headers={"Authorization": f"Bearer {token.strip()}"},
            timeout=httpx.Timeout(1800, connect=10),
            trust_env=httpx.URL(self.url).host not in ("127.0.0.1", "localhost"),
        )

    @classmethod
    def connect(cls) -> Self:
        settings = load_settings()
        access = Access.read(settings.home)
        url = settings.url or (access.gateway_url if access else None)
        if url is None:
            hint = "Run `paddock up`, or set PADDOCK_URL and PADDOCK_TOKEN."
            raise PaddockError("No gateway is known.", hint)
        if settings.token:
            return cls(url, settings.token.get_secret_value())
        # The local stack's token is never sent to another gateway.
        if access and url.rstrip("/").replace("localhost", "127.0.0.1") == access.gateway_url:
            return cls(url, access.token)
        raise InputError(f"There is no token for {url}.", "Set PADDOCK_TOKEN.")

    def call(self, method: str, path: str, **options: Any) -> Json:
        import httpx

        try:
            response = self._http.request(method, path, **options)
        except httpx.TransportError as error:
            raise GatewayDownError(
                f"The gateway at {self.url} does not answer: {error}",
                "Run `paddock up`, or check PADDOCK_URL.",
            ) from None
        try:
            body: Json = dict(response.json())
        except (ValueError, TypeError):
            message = f"{self.url} answered {response.status_code}, and not as Paddock's gateway."
            raise GatewayDownError(message, "Check PADDOCK_URL.") from None
        if response.is_success:
            return body
        kind = {404: InputError, 413: InputError, 422: InputError, 503: GatewayDownError}
        raise kind.get(response.status_code, PaddockError)(
            str(body.get("detail")), body.get("hint")
        )

    def model(
        self, method: str, submission_id: str, action: str = "", under: str = "", **options: Any
    ) -> Json:
        return self.call(method, f"{under}/models/{segment(submission_id)}{action}", **options)

    def download(self, path: str, file: BinaryIO, query: Json) -> None:
        with self._http.stream("GET", path, params=query) as response:
            if not response.is_success:
                # The same call again raises the gateway's own error.
                self.call("GET", path, params=query)
            file.writelines(response.iter_bytes())
