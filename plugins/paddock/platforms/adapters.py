"""The adapters that a service should have, and the calls that make its server have them."""

import contextlib
import hashlib
import uuid
from pathlib import Path
from typing import Literal

import httpx
from pydantic import BaseModel, Field

from paddock.errors import PermanentError

_LOAD_SECONDS = 300


def file_name(adapter_name: str) -> str:
    """Safe as a file's name and as a ConfigMap's key."""
    return hashlib.sha256(adapter_name.encode()).hexdigest()[:24] + ".json"


class WantedAdapter(BaseModel, frozen=True):
    name: str
    uri: str
    # Tells this wish from an earlier one for the same adapter, whose outcome says nothing now.
    id: str = Field(default_factory=lambda: uuid.uuid4().hex[:12])


class AdapterState(BaseModel, frozen=True):
    state: Literal["starting", "ready", "failed"]
    detail: str = ""
    hint: str | None = None


class AdapterStates(BaseModel, frozen=True):
    """By the `id` of each wanted adapter."""

    adapters: dict[str, AdapterState]


def read_wanted(folder: Path) -> dict[str, WantedAdapter]:
    """By name, from a folder that has one file for each."""
    wanted = {}
    for path in sorted(folder.glob("[!.]*.json")):
        with contextlib.suppress(FileNotFoundError):
            adapter = WantedAdapter.model_validate_json(path.read_bytes())
            wanted[adapter.name] = adapter
    return wanted


class AdapterClient:
    """vLLM's API for adapters, which the built-in server has too. Raises httpx's errors."""

    def __init__(self, endpoint: str) -> None:
        self._endpoint = endpoint

    def _call(self, method: str, route: str, seconds: float, **body: str) -> httpx.Response:
        url = f"{self._endpoint}/v1/{route}"
        # Without certificates to load, a plain-HTTP client is quick to make.
        return httpx.request(
            method, url, json=body or None, timeout=seconds, trust_env=False, verify=False
        )

    def loaded(self) -> dict[str, str]:
        """Each adapter's folder, by its name."""
        cards = self._call("GET", "models", 10).raise_for_status().json()["data"]
        return {card["id"]: card["root"] for card in cards if card.get("parent")}

    def load(self, name: str, folder: Path) -> None:
        """Raises a `PermanentError` with the server's own words if it refuses."""
        if (found := self.loaded().get(name)) == str(folder):
            return
        if found:
            self.unload(name)
        body = {"lora_name": name, "lora_path": str(folder)}
        if (answer := self._call("POST", "load_lora_adapter", _LOAD_SECONDS, **body)).is_error:
            try:
                said = str(answer.json()["error"]["message"])
            except (ValueError, KeyError, TypeError):
                said = f"status {answer.status_code}"
            raise PermanentError(f"the engine refuses the adapter: {said[:500].rstrip('.')}")

    def unload(self, name: str) -> None:
        answer = self._call("POST", "unload_lora_adapter", 10, lora_name=name)
        if answer.status_code != httpx.codes.NOT_FOUND:
            answer.raise_for_status()
