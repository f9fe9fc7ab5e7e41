from pydantic import Field, SecretStr

from paddock.settings.core import CommaList, CoreSettings
from paddock.settings.endpoints import Endpoints


class ArenaSettings(CoreSettings):
    """Battles and the sweep"""

    keep: int = Field(3, gt=0, description="How many top models are safe from the sweep.")
    min_battles: int = Field(
        300, ge=0, description="Battles that a model needs to take such a place, or be champion."
    )
    max_battles: int = Field(
        5000,
        gt=0,
        description="After this many, a model outside those places goes even in a close race.",
    )
    max_trial_hours: float | None = Field(
        None, gt=0, description="After this long, a model outside those places goes, votes or none."
    )
    max_retirements: int = Field(5, ge=0, description="The most models that one sweep retires.")
    grace_hours: float = Field(
        24, ge=0, description="Hours from `inactive` or `failed` to teardown."
    )
    keep_log_days: float = Field(
        90, gt=0, description="Days for which a line of a submission's log is kept."
    )
    keep_battle_text_days: float = Field(
        0,
        ge=0,
        description="Days for which a new battle keeps its conversation and replies. "
        "At 0, no user's conversation is stored.",
    )
    keep_evaluation_days: float = Field(
        30,
        gt=0,
        description="Days for which an evaluation keeps its replies, its reasons, and a file that "
        "was given in place of a set. Its scores are kept for good.",
    )
    sweep_minutes: float = Field(15, gt=0, description="Minutes between scheduled sweeps.")
    ineligible: CommaList = Field(
        [],
        description="Rules that make a model ineligible, separated by commas, "
        "such as `max_output_tokens!=64,best_of>8`.",
    )
    judge_api_key: SecretStr | None = Field(
        None, description="The key that `paddock battles run` sends to a judge's endpoint."
    )
    endpoints: Endpoints = Field(
        {},
        description="Outside OpenAI-compatible models, to judge or to be ranked: JSON from a name "
        "to `url`, `model` and `api_key_env`, the variable that holds its key. For ranking, it may "
        "add `can_be_champion` (false) and `max_requests_per_day` (1000).",
    )
