from pathlib import Path
from typing import Annotated, Literal

from pydantic import AfterValidator, BeforeValidator, Field, SecretStr
from pydantic_settings import BaseSettings, NoDecode, SettingsConfigDict

# How long a token lasts, unless whoever makes it says otherwise.
TOKEN_DAYS = 90


def _split(value: object) -> object:
    if isinstance(value, str):
        return [item.strip() for item in value.split(",") if item.strip()]
    return value


CommaList = Annotated[list[str], NoDecode, BeforeValidator(_split)]
AbsolutePath = Annotated[Path, AfterValidator(lambda path: path.expanduser().absolute())]


class CoreSettings(BaseSettings):
    """Installation"""

    model_config = SettingsConfigDict(
        env_prefix="PADDOCK_", env_ignore_empty=True, protected_namespaces=()
    )

    home: AbsolutePath = Field(
        Path("~/.paddock"), description="Holds the local stack, its logs and its caches."
    )
    platform: Literal["local", "kubernetes"] = Field(
        "local", description="Where models run: `local` processes, or `kubernetes` pods."
    )
    database_url: SecretStr | None = Field(
        None,
        description="The ledger, as `postgresql://user:password@host/name`. "
        "Unset, it is `ledger.db`, a SQLite file in the home.",
    )
    webhook_url: SecretStr | None = Field(
        None, description="Gets each status change and failure, as JSON that Slack accepts."
    )
