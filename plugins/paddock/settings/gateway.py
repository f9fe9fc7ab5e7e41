from pydantic import Field, SecretStr

from paddock.settings.core import AbsolutePath, CommaList, CoreSettings


class GatewaySettings(CoreSettings):
    """Gateway and command line"""

    gateway_port: int = Field(8000, gt=0, lt=65536, description="The gateway's port.")
    airflow_port: int = Field(8080, gt=0, lt=65536, description="The local Airflow's port.")
    airflow_url: str | None = Field(
        None, description="Where the gateway reaches Airflow. Unset, it is the local stack's."
    )
    airflow_public_url: str | None = Field(
        None, description="Where browsers reach Airflow, if that is not `PADDOCK_AIRFLOW_URL`."
    )
    airflow_username: str = Field("admin", description="The gateway's user in Airflow.")
    airflow_password: SecretStr | None = Field(None, description="That user's password.")
    airflow_token: SecretStr | None = Field(
        None, description="A bearer token for Airflow's API, in place of a user and a password."
    )
    airflow_token_file: AbsolutePath | None = Field(
        None,
        description="A file that holds such a token. It is read again when Airflow refuses the "
        "last one, so another program may renew it.",
    )
    internal_developers: CommaList = Field(
        [], description="Developers whose records say `is_internal_developer`, separated by commas."
    )
    gateway_workers: int = Field(
        1, gt=0, description="Processes of one gateway. Each has its own rate limits and queues."
    )
    session_hours: float = Field(
        168, gt=0, le=9600, description="Hours after which a browser has to sign in again."
    )
    max_queue: int = Field(
        256, gt=0, description="Requests that one copy of the gateway holds open for one model."
    )
    rate_limit: float = Field(
        1000, gt=0, description="Requests a second that one copy of the gateway takes of one token."
    )
    max_live_submissions: int = Field(
        25, gt=0, description="Pending and deployed submissions that a `developer` token may have."
    )
    url: str | None = Field(
        None,
        description="Where commands and browsers reach the gateway: Airflow's navigation links "
        "to it. Unset, `access.json` says.",
    )
    token: SecretStr | None = Field(
        None, description="The token that commands send. Unset, `access.json` says."
    )
