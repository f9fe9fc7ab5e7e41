"""The `blend` of a request: the submissions that answer for it."""

from typing import Annotated, Literal

from pydantic import Field, field_validator

from paddock.submission.schema import Document


class Member(Document):
    submission_id: Annotated[str, Field(pattern=r"^[\w-]{1,64}$")]
    weight: float = Field(1, ge=1e-6, le=1e6)


class Blend(Document):
    members: list[Member] = Field(min_length=2, max_length=8)
    strategy: Literal["random", "best"] = "random"

    @field_validator("members")
    @classmethod
    def _check_members(cls, members: list[Member]) -> list[Member]:
        if len({each.submission_id for each in members}) < len(members):
            raise ValueError("must name each submission once")
        return members

    @property
    def weights(self) -> dict[str, float]:
        return {each.submission_id: each.weight for each in self.members}
