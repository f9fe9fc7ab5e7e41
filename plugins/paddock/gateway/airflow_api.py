"""A client for Airflow's REST API."""

import re
import threading
import uuid
from collections.abc import Callable
from datetime import UTC, datetime
from functools import partial
from typing import Any, Self
from urllib.parse import quote

import httpx

from paddock.errors import InputError, NotFoundError, PaddockError
from paddock.files import read_text
from paddock.settings import Settings

_TOKEN_HINT = "Check PADDOCK_AIRFLOW_TOKEN or PADDOCK_AIRFLOW_TOKEN_FILE."


class AirflowError(PaddockError):
    pass


def new_run_id() -> str:
    return f"paddock__{datetime.now(UTC):%Y%m%dT%H%M%S}_{uuid.uuid4().hex[:8]}"


def _given_token(settings: Settings) -> Callable[[], str] | None:
    def read() -> str:
        token = settings.airflow_token.get_secret_value() if settings.airflow_token else ""
        try:
            token = (read_text(file) if (file := settings.airflow_token_file) else token).strip()
        except InputError as error:
            raise AirflowError(error.message, _TOKEN_HINT) from None
        # An HTTP library's complaint about a header would quote it.
        if not re.fullmatch(r"[!-~]+", token):
            raise AirflowError("Airflow's token is empty, or is not one word.", _TOKEN_HINT)
        return token

    return read if settings.airflow_token or settings.airflow_token_file else None


class AirflowApi:
    def __init__(
        self, url: str, username: str, password: str, token: Callable[[], str] | None = None
    ) -> None:
        """With `token`, which gives the current bearer token, it never sends the password."""
        self._token = token or self._token_for_password
        self.has_credentials = bool(token or password)
        self._signing_in = threading.Lock()
        self.url = url.rstrip("/")
        self._credentials = {"username": username, "password": password}
        is_local = httpx.URL(url).host in ("127.0.0.1", "localhost")
        self._http = httpx.Client(
            base_url=self.url,
            # In a burst, a trigger waits for those before it.
            timeout=httpx.Timeout(120, connect=10),
            trust_env=not is_local,
            # Airflow closes idle connections, and a request must not meet one that is closing.
            limits=httpx.Limits(keepalive_expiry=2),
        )

    @classmethod
    def from_settings(cls, settings: Settings) -> Self:
        password = settings.airflow_password.get_secret_value() if settings.airflow_password else ""
        url = settings.airflow_url or f"http://127.0.0.1:{settings.airflow_port}"
        return cls(url, settings.airflow_username, password, _given_token(settings))

    def _token_for_password(self) -> str:
        request = self._http.build_request("POST", "/auth/token", json=self._credentials)
        request.headers.pop("Authorization", None)
        response = self._http.send(request)
        if not response.is_success:
            raise AirflowError(
                f"Airflow refused the sign-in with {response.status_code}.",
                "Check PADDOCK_AIRFLOW_USERNAME and PADDOCK_AIRFLOW_PASSWORD. "
                "If Airflow takes no passwords, set PADDOCK_AIRFLOW_TOKEN.",
            )
        return str(response.json()["access_token"])

    def request(self, method: str, path: str, **options: Any) -> httpx.Response:
        """A call under `/api/v2`. Signs in when there is no token, or it has expired."""
        send = partial(self._http.request, method, f"/api/v2{path}", **options)
        used = self._http.headers.get("Authorization")
        try:
            response = send()
            # A proxy that guards Airflow may redirect to its sign-in page.
            if response.status_code in (401, 403) or response.is_redirect:
                with self._signing_in:
                    # Requests that were refused together share one sign-in.
                    if self._http.headers.get("Authorization") == used:
                        self._http.headers["Authorization"] = f"Bearer {self._token()}"
                response = send()
        except httpx.TransportError as error:
            raise AirflowError(
                f"Airflow at {self.url} does not answer: {error}",
                "`paddock status` says what runs.",
            ) from None
        return response

    def call(self, method: str, path: str, **options: Any) -> Any:
        return _body(self.request(method, path, **options))

    def trigger(self, dag_id: str, conf: dict[str, Any], run_id: str | None = None) -> str:
        body = {"dag_run_id": run_id or new_run_id(), "logical_date": None, "conf": conf}
        return str(self.call("POST", f"/dags/{dag_id}/dagRuns", json=body)["dag_run_id"])

    def require_up(self) -> None:
        self.call("GET", "/version")

    def is_paused(self, dag_id: str) -> bool:
        """A paused DAG takes a trigger without a word, and never runs it. False if not known."""
        try:
            return bool(self.call("GET", f"/dags/{dag_id}")["is_paused"])
        except AirflowError:
            return False

    def run_state(self, dag_id: str, run_id: str) -> str:
        response = self.request("GET", f"/dags/{dag_id}/dagRuns/{quote(run_id, safe='')}")
        if response.status_code == 404:
            raise NotFoundError(f"{dag_id} has no run {run_id}.")
        return str(_body(response)["state"])


def _body(response: httpx.Response) -> Any:
    if not response.is_success:
        is_refused = response.status_code in (401, 403) or response.is_redirect
        # A proxy answers with a page of its own when Airflow is down.
        said = response.reason_phrase if response.text.lstrip().startswith("<") else response.text
        raise AirflowError(
            f"Airflow answered {response.status_code}: {said[:500]}",
            "Check that the gateway's user or token is valid, and may do this."
            if is_refused
            else None,
        )
    return response.json() if response.content else None
