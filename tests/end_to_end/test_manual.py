"""The tutorial and the README, run as they are written."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.needs import ROOT
from tests.support.stack import Stack

pytestmark = [pytest.mark.slow, pytest.mark.timeout(1500)]
REPO = "HuggingFaceTB/SmolLM2-135M-Instruct"


def commands(page):
    """Those of its shell blocks, except the ones that install Paddock."""
    blocks = re.findall(r"```sh\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)
    return [line for block in blocks if "make " not in block for line in block.splitlines()]


@pytest.fixture
def shell(tmp_path, smollm):
    """Runs a command, with the id of the latest submission or winner in place of `ID`."""
    # To save time, the checks are short and only the stress check and fluency run.
    stack, ids = Stack(tmp_path, {"PADDOCK_FLUENCY_CHECK": "true"}), []
    (stack.models / REPO).parent.mkdir(parents=True)
    (stack.models / REPO).symlink_to(smollm)
    (tmp_path / "docs").symlink_to(ROOT / "docs")
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"

    def run(command):
        command = re.sub(r"\bID\b", lambda _: ids[-1], command)
        env = os.environ | stack.env | {"PATH": path}
        done = subprocess.run(
            command, shell=True, cwd=tmp_path, env=env, capture_output=True, text=True
        )
        assert done.returncode == 0, command + done.stdout + done.stderr
        if re.match("paddock (submit|select) ", command):
            ids.append(re.search(r"[\w-]+_\d+_v\d+", done.stdout)[0])
        return done.stdout

    yield run
    stack.run("down")
    assert stack.processes() == []


def test_the_tutorial_ships_a_late_checkpoint_and_the_readme_works(shell):
    *steps, stop = commands("docs/tutorial.md")
    said = {" ".join(command.split()[:2]): shell(command) for command in steps}
    ranking = re.findall(r"checkpoint-(\d+) +(\d\.\d+)", said["paddock select"])
    (best, best_score), *_, (worst, worst_score) = ranking
    assert (len(ranking), int(best) >= 16, int(worst) <= 8) == (6, True, True)
    assert float(best_score) > float(worst_score) + 0.3
    assert "billing" in said["paddock chat"]
    # Its selection has just run, on the same files.
    for command in commands("README.md"):
        if command.partition("  #")[0].strip() not in steps or "promote" in command:
            shell(command)
    shell(stop)
