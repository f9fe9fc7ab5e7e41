"""The request as Airflow params: the trigger form, and the faults that earn a 400."""

from typing import Any, get_args

from airflow.sdk import Param

from paddock.engines.registry import available_engines
from paddock.settings import Settings
from paddock.submission.request import FormatterName, GenerationParams, QuantizationMode


def _optional(default: Any, title: str, help_: str, *types: str, **schema: Any) -> Param:
    """The form sends null for an empty field, and anything may arrive as text.

    A param of several types is shown as a large text box, unless it has `examples`.
    The help is plain text, since Airflow draws Markdown's code over the line above it.
    """
    kinds = list(dict.fromkeys([*types, "string", "null"]))
    return Param(default, title=title, description=help_, type=kinds, **schema)


def _choice(default: str, title: str, help_: str, choices: list[str], **schema: Any) -> Param:
    # The form lists every value that the schema allows, so the two that mean "unset" need words.
    labels = {"": "(empty: use the default)", "null": "(not set: use the default)"}
    enum = [*choices, "", None]
    return _optional(default, title, help_, enum=enum, values_display=labels, **schema)


def _generation_params() -> Param:
    fields = GenerationParams.model_json_schema()["properties"]
    numbers = {name: field for name, field in fields.items() if name != "stopping_words"}
    bounds = {"ge": "minimum", "le": "maximum", "gt": "exclusiveMinimum", "lt": "exclusiveMaximum"}
    properties = {
        name: {
            "type": [field["type"], "string", "null"],
            **{bounds.get(k, k): v for k, v in field.items() if k in {*bounds, *bounds.values()}},
        }
        for name, field in numbers.items()
    }
    return _optional(
        {name: field["default"] for name, field in numbers.items()},
        "Generation parameters",
        "best_of replies are sampled, and the reward model picks one. "
        "Add stopping_words as a list; plain and object formatters stop at a newline.",
        "object",
        properties=properties,
        section="Sampling",
    )


def _engine(settings: Settings) -> Param:
    names = available_engines(settings)
    about = (settings.default_engine, "Engine", "The program that serves the model.")
    if settings.engines_file:
        # Airflow checks a conf against the DAG as it last parsed it, and the file may be newer.
        return _optional(*about, examples=names, section="Serving")
    return _choice(*about, names, section="Serving")


def submission_params(settings: Settings) -> dict[str, Param]:
    rewards = settings.reward_choices
    return {
        "model_repo": Param(
            title="Model repo",
            description="org/name on Hugging Face, or the URL of its page. "
            "Never put a token here: a private repo is read with the installation's HF_TOKEN.",
            type="string",
            minLength=3,
        ),
        "revision": _optional("main", "Revision", "A branch, a tag or a commit."),
        "subfolder": _optional(None, "Subfolder", "The folder that holds the checkpoint, if any."),
        "base_model": _optional(
            None, "Base model", "For an adapter: org/name of a base in place of the one it names."
        ),
        "model_name": _optional(None, "Display name", "If empty, the submission's id."),
        "developer_uid": _optional(None, "Developer", "Who owns it. If empty, you do."),
        "generation_params": _generation_params(),
        "formatter": _optional(
            "auto",
            "Formatter",
            "auto (the model's chat template), plain, chatml, or an object of templates.",
            "string",
            "object",
            examples=list(get_args(FormatterName)),
            section="Sampling",
        ),
        "reward_model": _choice(
            "default", "Reward model", "Picks among the replies.", rewards, section="Sampling"
        ),
        "engine": _engine(settings),
        "quantization_mode": _choice(
            "auto",
            "Quantization",
            "auto passes a quantized checkpoint through, and else picks fp8, "
            "or q8_0 for llama.cpp.",
            list(get_args(QuantizationMode)),
            section="Serving",
        ),
        "gpus": _optional(
            None,
            "GPUs",
            "Also the tensor-parallel size. If empty, it follows from the size of the weights.",
            "integer",
            minimum=1,
            maximum=settings.max_gpus_per_model,
            examples=[1],
            section="Serving",
        ),
        "submission_id": _optional(
            None,
            "Submission to redeploy",
            "An inactive or failed version of the repo. It keeps its own commit and settings.",
            section="Redeploy",
        ),
    }
