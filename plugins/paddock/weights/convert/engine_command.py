"""Weights that a custom engine's own command makes.

The command only fills a folder. Paddock stores what it finds there, so such an artifact has the
same journal, checksums and manifest as any other, and the command needs no access to the store.
"""

import hashlib
import json
import logging
import os
from dataclasses import dataclass
from pathlib import Path

from paddock.errors import InputError, PermanentError, with_last_lines
from paddock.processes.programs import HUB_VARIABLES, child_environment, find_program, run_program
from paddock.store.journal import JOURNAL
from paddock.store.location import Tick
from paddock.store.manifest import MANIFEST
from paddock.store.stream import FileJob, copy_job
from paddock.weights.convert.placeholders import fill, placeholders
from paddock.weights.formats import CUSTOM_PREFIX
from paddock.weights.plan import WeightsPlan
from paddock.weights.source.repo import FolderRepo

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class EngineCommand:
    image: str | None
    command: list[str]
    environment: dict[str, str]
    secrets: tuple[str, ...] = ()

    @property
    def weight_format(self) -> str:
        """It is part of the artifact's key, so a changed step makes new weights."""
        identity = json.dumps([self.image, self.command, self.environment], sort_keys=True)
        return CUSTOM_PREFIX + hashlib.sha256(identity.encode()).hexdigest()[:16]

    @property
    def needs_model(self) -> bool:
        return "model" in placeholders(self.command)

    @property
    def granted(self) -> set[str]:
        """The variables that it may have from Paddock's own, which include the store's keys."""
        downloads = "source" in placeholders(self.command)
        return {*self.secrets, *(HUB_VARIABLES if downloads else ())}

    def filled(self, plan: WeightsPlan, model: Path | str, destination: Path | str) -> list[str]:
        if (plan.subfolder or plan.chosen_base) and not self.needs_model:
            raise InputError(
                "The engine's prepare command downloads the model itself, so it would know "
                "nothing of `subfolder` or `base_model`.",
                "Use {model} in that command, or another engine.",
            )
        return fill(
            self.command,
            model=model,
            destination=destination,
            source=plan.source,
            commit=plan.commit or "main",
            quantization_mode=plan.quantization_mode,
        )

    def program(self) -> str:
        hint = "Put it on PATH, or give its full path in the engine's `prepare.command`."
        return find_program(self.command[0], hint)

    def run(self, plan: WeightsPlan, model: Path, destination: Path, tick: Tick) -> None:
        name, *arguments = self.filled(plan, model, destination)
        outcome = run_program(
            [self.program(), *arguments],
            destination.parent,
            child_environment(self.granted) | self.environment,
            tick,
            lambda line: log.info("[prepare] %s", line),
        )
        if outcome.status:
            summary = (
                f"The engine's prepare command, {name}, ended with exit code {outcome.status}."
            )
            message = with_last_lines(summary, outcome.last_lines[-10:])
            raise PermanentError(message, "Fix the cause, then resubmit.")


def made_jobs(folder: Path) -> list[FileJob]:
    """A copy of each file. Links count as what they point at, as in the Hub's cache."""
    names = sorted(
        Path(parent, name).relative_to(folder).as_posix()
        for parent, _, files in os.walk(folder, onerror=_refuse, followlinks=True)
        for name in files
    )
    # A command that copies its whole input brings these along.
    names = [name for name in names if name not in (MANIFEST, JOURNAL)]
    if not names:
        raise PermanentError(
            "The engine's prepare command succeeded, but wrote no files.",
            "It must put the weights into the folder {destination}.",
        )
    made = FolderRepo(folder)
    return [copy_job(made, file) for file in made.files(names)]


def _refuse(error: OSError) -> None:
    raise PermanentError(
        f"Cannot read {error.filename}, which the engine's prepare command made: {error.strerror}."
    )
