"""Outside models that an admin has declared. A request names one, and never a URL or a key."""

import json
import os
from typing import Annotated

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError
from pydantic_settings import NoDecode

from paddock.errors import PermanentError


class Endpoint(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")

    url: str = Field(pattern=r"^https?://\S+$")
    model: str = Field(min_length=1)
    api_key_env: str | None = Field(None, pattern=r"^[A-Z_][A-Z0-9_]*$")
    reasoning_effort: str | None = Field(None, pattern=r"^[a-z]+$")
    can_be_champion: bool = False
    max_requests_per_day: int = Field(1000, gt=0)

    def read_key(self) -> str | None:
        if self.api_key_env is None:
            return None
        if key := os.environ.get(self.api_key_env, "").strip():
            return key
        raise PermanentError(
            f"{self.api_key_env}, which PADDOCK_ENDPOINTS names as a key, is not set.",
            "An admin must set it for the gateway and for Airflow.",
        )


def _parse(value: object) -> object:
    """Only to name the endpoint and the field at fault, which a setting's error leaves out."""
    declared = json.loads(value) if isinstance(value, str) else value
    for name, fields in declared.items() if isinstance(declared, dict) else ():
        try:
            Endpoint.model_validate(fields)
        except ValidationError as error:
            first = error.errors()[0]
            where = ".".join([name, *map(str, first["loc"])])
            raise ValueError(f"{where}: {first['msg']}") from None
    return declared


Endpoints = Annotated[dict[str, Endpoint], NoDecode, BeforeValidator(_parse)]
