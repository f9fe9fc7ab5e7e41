"""What users' documents share: strict keys, and faults that name their field."""

import difflib
from typing import Any, Self

from pydantic import BaseModel, BeforeValidator, ConfigDict, ValidationError, model_validator
from pydantic_core import ErrorDetails, PydanticCustomError

from paddock.errors import InputError

ONE_IS_A_LIST = BeforeValidator(lambda value: [value] if isinstance(value, str) else value)


class FieldError(InputError):
    """`problems` maps each field at fault, such as `generation_params.top_p`, to the reason."""

    def __init__(self, problems: dict[str, str], hint: str | None = None) -> None:
        parts = (f"{field}: {reason}" if field else reason for field, reason in problems.items())
        super().__init__("; ".join(parts), hint)
        self.problems = problems


def field_fault(field: str, reason: str) -> PydanticCustomError:
    """For a validator of a whole document to raise."""
    return PydanticCustomError("field_fault", "{reason}", {"field": field, "reason": reason})


def did_you_mean(name: str, known: list[str]) -> str:
    nearest = difflib.get_close_matches(name.lower(), known, n=1, cutoff=0)
    return f"did you mean `{nearest[0]}`?"


class Document(BaseModel):
    model_config = ConfigDict(
        frozen=True,
        extra="forbid",
        allow_inf_nan=False,
        coerce_numbers_to_str=True,
        protected_namespaces=(),
    )

    @model_validator(mode="before")
    @classmethod
    def _check_keys(cls, data: Any) -> Any:
        if not isinstance(data, dict):
            return data
        for key in data:
            if key not in cls.model_fields:
                name = str(key)[:80].encode(errors="backslashreplace").decode()
                raise field_fault(name, f"unknown field; {cls._advise(name)}")
        return {key: value for key, value in data.items() if value is not None}

    @classmethod
    def _advise(cls, unknown: str) -> str:
        return did_you_mean(unknown, list(cls.model_fields))

    @classmethod
    def parse(cls, data: object) -> Self:
        try:
            return cls.model_validate(data)
        except ValidationError as error:
            raise FieldError(dict(map(_describe, error.errors()[:10]))) from None


def _describe(error: ErrorDetails) -> tuple[str, str]:
    path = [str(part) for part in error["loc"]]
    if error["type"] == "field_fault":
        path.append(error["ctx"]["field"])
    reason = error["msg"].removeprefix("Value error, ")
    if error["type"] == "model_type":
        reason = "must be an object"
    return ".".join(path), reason[0].lower() + reason[1:]
