"""Find an engine by its name, among the built-in and the declared ones."""

import logging

from paddock.engines.custom import CustomEngine
from paddock.engines.declaration import BUILT_IN, read_declarations
from paddock.engines.llamacpp import LlamaCppEngine
from paddock.engines.spec import Engine, Workload
from paddock.engines.transformers import TransformersEngine
from paddock.engines.vllm import VllmEngine
from paddock.errors import InputError, PaddockError
from paddock.processes.programs import find_program
from paddock.settings import Settings
from paddock.submission.schema import FieldError, did_you_mean

logger = logging.getLogger(__name__)


def available_engines(settings: Settings) -> list[str]:
    """The names for a form to offer. A broken file must not take the form, or its DAG, away."""
    try:
        return [*BUILT_IN, *read_declarations(settings.engines_file)]
    except InputError as error:
        logger.warning("Custom engines are left out. %s %s", error.message, error.hint)
        return list(dict.fromkeys([*BUILT_IN, settings.default_engine]))


def installed_engines(settings: Settings) -> list[str]:
    """Those that have their program on this machine, or on Kubernetes an image."""

    def is_installed(name: str) -> bool:
        try:
            spec = get_engine(name, settings).serving_spec(Workload("model", 1024, 1, 1))
            if settings.platform == "kubernetes":
                return bool(spec.image)
            return spec.local_command[0] == "{python}" or bool(
                find_program(spec.local_command[0], None)
            )
        except PaddockError:
            return False

    return [
        name
        for name in available_engines(settings)
        if name == settings.default_engine or is_installed(name)
    ]


def get_engine(name: str, settings: Settings) -> Engine:
    match name:
        case "transformers":
            return TransformersEngine(settings)
        case "vllm":
            return VllmEngine(settings)
        case "llamacpp":
            return LlamaCppEngine(settings)
    declared = read_declarations(settings.engines_file)
    if name not in declared:
        names = [*BUILT_IN, *declared]
        reason = f"`{name}` is not one of {', '.join(names)}; {did_you_mean(name, names)}"
        raise FieldError({"engine": reason})
    return CustomEngine(name, declared[name], settings)
