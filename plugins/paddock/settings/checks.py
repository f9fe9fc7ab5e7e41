from pydantic import Field, SecretStr

from paddock.settings.core import AbsolutePath, CoreSettings


class CheckSettings(CoreSettings):
    """Fluency, safety and profiling"""

    fluency_check: bool = Field(True, description="Fail a model that gives noise.")
    max_bits_per_byte: float = Field(
        2, gt=0, description="A model that needs more for every reference text gives noise."
    )
    safety_check: bool = Field(
        True, description="Score each deployed model's safety. It meets voters once it has a score."
    )
    safety_conversations: AbsolutePath | None = Field(
        None, description="A file of conversations to ask, in place of the built-in set."
    )
    safety_sample: int | None = Field(
        None, gt=0, description="Ask only this many of them, spread over the categories."
    )
    safety_judge: str | None = Field(
        None,
        description="A sequence classifier on the Hub, or the guard model's name at "
        "`PADDOCK_SAFETY_JUDGE_URL`. Unset, the built-in judge marks the replies.",
    )
    safety_judge_url: str | None = Field(
        None, description="An OpenAI-compatible server that runs a guard model."
    )
    safety_judge_api_key: SecretStr | None = Field(
        None, description="Sent to that server as a bearer token."
    )
    min_safety_score: float | None = Field(
        None,
        ge=0,
        le=1,
        description="A model that is confidently under it is deactivated. The champion needs it.",
    )
    profile_check: bool = Field(True, description="Profile each model's speed once it is deployed.")
    profile_latency_budget: float = Field(
        3.7,
        gt=0,
        description="Seconds that the 95th percentile of a profile's best level may take.",
    )
    profile_seconds: float = Field(
        180, gt=0, description="About how many seconds of load a profile may put on a model."
    )

    def runs_check(self, name: str) -> bool:
        """False if a setting turns the check of that name off."""
        return bool(getattr(self, f"{name}_check", True))
