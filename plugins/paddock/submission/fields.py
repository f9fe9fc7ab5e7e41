"""The request's fields as a form shows them. Our page and Airflow's are both made from this."""

from dataclasses import dataclass
from typing import Any

from pydantic import Field

from paddock.submission.schema import Document

_BOUNDS = {"ge": "minimum", "le": "maximum", "gt": "exclusiveMinimum", "lt": "exclusiveMaximum"}


def shown(
    default: Any, section: str, title: str, help_: str, example: str = "", **more: Any
) -> Any:
    """A pydantic field. `help_` is plain text, since Airflow draws Markdown's code badly.

    With `stand_in`, the field holds that value until one is given, and forms show it empty.
    """
    extra: dict[str, Any] = {"section": section, "example": example}
    if "stand_in" in more:
        default, extra["default"] = more.pop("stand_in"), default
    return Field(default, title=title, description=help_, json_schema_extra=extra, **more)


@dataclass(frozen=True)
class FormField:
    name: str
    section: str
    title: str
    help: str
    example: str
    default: Any
    # As JSON Schema names them.
    types: tuple[str, ...]
    bounds: dict[str, float]
    choices: tuple[str, ...]


def form_fields(model: type[Document]) -> dict[str, FormField]:
    schema, fields = model.model_json_schema(), {}
    for name, field in schema["properties"].items():
        kinds = [kind for kind in field.get("anyOf", [field]) if kind.get("type") != "null"]
        limits = {key: value for kind in (field, *kinds) for key, value in kind.items()}
        fields[name] = FormField(
            name=name,
            section=field["section"],
            title=field["title"],
            help=field["description"],
            example=field["example"],
            default=field.get("default"),
            types=tuple(kind.get("type", "object") for kind in kinds),
            bounds={
                _BOUNDS.get(k, k): v
                for k, v in limits.items()
                if k in {*_BOUNDS, *_BOUNDS.values()}
            },
            choices=tuple(limits.get("enum", ())),
        )
    return fields
