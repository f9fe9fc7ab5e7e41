"""Requests as Airflow params: the trigger form, and the faults that earn a 400."""

from typing import Any

from airflow.sdk import Param

from paddock.lifecycle.submit.admission import request_fields
from paddock.settings import Settings
from paddock.submission.fields import FormField, form_fields
from paddock.submission.request import GenerationParams
from paddock.submission.schema import Document

# The form lists every value that the schema allows, so the two that mean "unset" need words.
_UNSET = {"": "(empty: use the default)", "null": "(not set: use the default)"}


def _types(field: FormField) -> list[str]:
    """The form sends null for an empty field, and anything may arrive as text."""
    return list(dict.fromkeys([*field.types, "string", "null"]))


def _param(field: FormField, *, is_open: bool, **more: Any) -> Param:
    """With `is_open`, a value need not be one of the field's choices."""
    schema: dict[str, Any] = {"type": _types(field), **field.bounds}
    if field.choices and not is_open:
        schema |= {"enum": [*field.choices, "", None], "values_display": _UNSET}
    elif field.choices or "integer" in field.types:
        # Without `examples`, a param of several types is shown as a large text box.
        schema["examples"] = list(field.choices) or [1]
    if field.section != "Model":
        schema["section"] = field.section
    schema["default"] = field.default
    schema = {key: value for key, value in (schema | more).items() if value is not None}
    return Param(schema.pop("default", None), title=field.title, description=field.help, **schema)


def submission_params(settings: Settings) -> dict[str, Param]:
    fields = request_fields(settings)
    # Airflow checks a conf against the DAG as it last parsed it, and the file may be newer.
    open_ones = {"formatter", "engine" if settings.engines_file else ""}
    numbers = [each for each in form_fields(GenerationParams).values() if "array" not in each.types]
    more: dict[str, dict[str, Any]] = {
        "model_repo": {"default": None},
        # The form picks its control by the first type, and a text box cannot show an object.
        "formatter": {"type": ["object", "string", "null"], "examples": None},
        "gpus": {"maximum": settings.max_gpus_per_model},
        "generation_params": {
            "default": {each.name: each.default for each in numbers},
            "properties": {each.name: {"type": _types(each), **each.bounds} for each in numbers},
            "propertyNames": {"enum": list(GenerationParams.model_fields)},
        },
    }
    params = {
        name: _param(field, is_open=name in open_ones, **more.get(name, {}))
        for name, field in fields.items()
    }
    params["submission_id"] = Param(
        None,
        title="Submission to redeploy",
        description="An inactive or failed submission. It keeps its commit and settings.",
        type=["string", "null"],
        section="Redeploy",
    )
    return params


def form_params(model: type[Document]) -> dict[str, Param]:
    """The form of a DAG whose conf is that document."""
    return {name: _param(field, is_open=False) for name, field in form_fields(model).items()}
