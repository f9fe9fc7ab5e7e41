"""`python -m tests.releases.write` stores what this release writes, for later ones to open."""

import contextlib
import json
import shutil
import sqlite3
import sys
import tempfile
from importlib.metadata import version
from pathlib import Path

import pytest

from paddock.installation import Installation
from paddock.ledger.tokens import Caller
from paddock.lifecycle.submit import deploying, preparing, registering, templating
from paddock.lifecycle.sweep.steps import plan_sweep
from paddock.lifecycle.teardown import retiring
from paddock.prompts.conversation import Conversation
from paddock.prompts.evaluation_set import Example
from paddock.settings import Settings
from paddock.store.manifest import MANIFEST
from tests.releases.reading import contents
from tests.support.hub import Hub
from tests.support.models import write_model
from tests.support.stack import HELLO


def fill(installation):
    """One submission in each status, with votes, a set, a sweep and a token."""
    ledger, runs = installation.ledger, []
    for number, formatter in enumerate(["auto", {"bot_template": "{message}\n"}, *["plain"] * 3]):
        conf = {"model_repo": "acme/tiny", "model_name": "Café", "formatter": formatter}
        runs.append(run := registering.register(installation, f"run-{number}", conf, "developer"))
        preparing.prepare_here(installation, run)
        templating.template(installation, run)
    for run in runs[:2]:
        deploying.claim(installation, run)
        ledger.services.found_at(ledger.runs.check(run).service, "http://127.0.0.1:1")
        ledger.reports.store(run.submission_id, "stress", {"percentiles": {"50": 1.5}})
        ledger.runs.mark_deployed(run)
    first, second = ledger.submissions.named([run.submission_id for run in runs[:2]])
    ledger.battles.vote(ledger.battles.open(first, second), "a", Caller("app", "app"))
    ledger.battles.add_imported([(first.id, second.id, "tie"), (second.id, "other", "a")], "admin")
    ledger.submissions.update(first.id, pinned=True)
    ledger.reports.store(first.id, "safety", {"score": 0.9, "standard_error": 0.02})
    ledger.submissions.deactivate(second.id, "deactivation by developer")
    retiring.roll_back(installation, runs[2], "The run was cancelled.")
    retiring.tear_down(installation, runs[3].submission_id, "teardown by developer")
    ledger.sets.add(
        "mine", "developer", [Example(conversation=Conversation.parse(HELLO), expected="Hi")]
    )
    plan_sweep(installation, "sweep", lambda _: "alive", dry_run=False)
    ledger.tokens.create("developer", "developer")
    return Path(first.artifact["uri"])


def main():
    folder = Path(__file__).parent / version("airflow-paddock")
    folder.mkdir(exist_ok=True)
    with tempfile.TemporaryDirectory() as home, Hub() as hub, pytest.MonkeyPatch.context() as patch:
        for name, value in hub.env.items():
            patch.setenv(name, value)
        hub.add("acme/tiny", write_model(Path(home, "model")))
        installation = Installation(Settings(home=home))
        shutil.copy(fill(installation) / MANIFEST, folder)
        with contextlib.closing(sqlite3.connect(f"{home}/ledger.db")) as connection:
            dump = "\n".join(connection.iterdump())
        expected = json.dumps(contents(installation.ledger), indent=1)
        for name, text in (("ledger.sql", dump), ("contents.json", expected)):
            text = text.replace(home, "/var/lib/paddock").replace(sys.executable, "python")
            (folder / name).write_text(text + "\n")


if __name__ == "__main__":
    main()
