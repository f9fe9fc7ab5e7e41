"""GGUF weights, made by llama.cpp's own converter and `llama-quantize`."""

import logging
import shutil
import sys
from pathlib import Path

from paddock.errors import InputError, PermanentError, with_last_lines
from paddock.processes.programs import (
    Outcome,
    find_program,
    offline_environment,
    run_program,
    search_path,
)
from paddock.settings import Settings
from paddock.store.location import Tick
from paddock.weights.child import require_packages
from paddock.weights.quantize.recipe import to_json
from paddock.weights.schemes import get_scheme
from paddock.weights.source import contents
from paddock.weights.source.repo import FolderRepo

log = logging.getLogger(__name__)

MODEL_FILE = "model.gguf"
INSTALL_HINT = (
    "Install llama.cpp (`micromamba install -c conda-forge llama.cpp`, or `brew install "
    "llama.cpp`), and put its programs on PATH."
)
_CONVERTER = "convert_hf_to_gguf.py"
_CONVERTER_HINT = (
    "It is in llama.cpp's source tree, and in the source archive of llama-cpp-python under "
    "vendor/llama.cpp. Unpack either one, and set PADDOCK_LLAMACPP_CONVERTER to the script."
)
_UNSUPPORTED = ("is not supported", "was not recognized", "Can not map tensor")


def find_converter(settings: Settings) -> Path:
    if named := settings.llamacpp_converter:
        if not (script := named / _CONVERTER if named.is_dir() else named).is_file():
            raise PermanentError(
                f"{script} (PADDOCK_LLAMACPP_CONVERTER) does not exist.", _CONVERTER_HINT
            )
        return script
    programs = (shutil.which(n, path=search_path()) for n in ("llama-quantize", "llama-server"))
    folders = [Path(program).resolve().parent for program in programs if program]
    # A build from source has its programs in build/bin.
    folders += [folder.parent.parent for folder in folders if folder.parent.name == "build"]
    for folder in (*folders, *map(Path, filter(None, search_path().split(":")))):
        if (folder / _CONVERTER).is_file():
            return (folder / _CONVERTER).resolve()
    raise PermanentError(f"llama.cpp's {_CONVERTER} is not installed here.", _CONVERTER_HINT)


def require_programs(mode: str, settings: Settings) -> None:
    """Called before the download, which may take long."""
    find_converter(settings)
    if not get_scheme(mode, "gguf").outtype:
        find_program("llama-quantize", INSTALL_HINT)
    require_packages("llama.cpp's converter", "sentencepiece")


def convert(
    model: Path, destination: Path, label: str, mode: str, settings: Settings, tick: Tick
) -> None:
    """`model` is a scratch copy with safetensors weights and no code. It is used up."""
    scratch, result = destination.parent, destination / MODEL_FILE
    _disarm(model)
    environment = offline_environment(scratch / "cache")
    # A type that the converter writes itself spares the disk a 16-bit copy.
    outtype = get_scheme(mode, "gguf").outtype
    converted = result if outtype else scratch / "unquantized.gguf"
    log.info("Converting %s to GGUF", label)
    command = [sys.executable, str(find_converter(settings)), str(model)]
    # It formats the output's name, so that must not hold the braces which a path may.
    command += [f"--outfile={converted.relative_to(scratch)}"]
    command += [f"--outtype={outtype or 'auto'}", f"--model-name={Path(label).name}"]
    _check(run_program(command, scratch, environment, tick), "llama.cpp's converter", label)
    shutil.rmtree(model)
    if converted != result:
        log.info("Quantizing %s to %s", label, mode)
        command = [find_program("llama-quantize", INSTALL_HINT), str(converted), str(result), mode]
        _check(run_program(command, scratch, environment, tick), "llama-quantize", label)
        converted.unlink()


def _disarm(model: Path) -> None:
    """For some families the converter trusts remote code, which an `auto_map` would point it to."""
    repo = FolderRepo(model)
    for name in {contents.CONFIG, "tokenizer_config.json"} & repo.names:
        (model / name).write_bytes(to_json(_without_code(repo.read_json(repo.file(name)))))
    # The converter parses the model card, and fails on a malformed one.
    (model / "README.md").unlink(missing_ok=True)


def _without_code(value: object) -> object:
    if not isinstance(value, dict):
        return value
    return {key: _without_code(item) for key, item in value.items() if key != "auto_map"}


def _check(outcome: Outcome, program: str, label: str) -> None:
    if not outcome.status:
        return
    reason = outcome.last_lines[-1] if outcome.last_lines else ""
    if any(words in reason for words in _UNSUPPORTED):
        raise InputError(
            f"{program} does not know the architecture or the tokenizer of {label}: {reason}",
            "Use another engine, or a newer llama.cpp.",
        )
    summary = f"{program} failed on {label}, with exit code {outcome.status}."
    raise PermanentError(
        with_last_lines(summary, outcome.last_lines[-5:]),
        _CONVERTER_HINT if "No module named" in reason else None,
    )
