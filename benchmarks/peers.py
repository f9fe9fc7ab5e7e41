"""Other projects' programs, each in an environment of its own, since their pins clash with ours."""

import re
import subprocess
import venv

from tests.support.needs import ROOT

# No telemetry, and no download of price lists.
PEER_ENVIRONMENT = {
    "LITELLM_LOCAL_MODEL_COST_MAP": "True",
    "LITELLM_TELEMETRY": "False",
    "LANGSMITH_TRACING": "false",
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "DO_NOT_TRACK": "1",
}


def peer_programs(*requirements):
    """The `bin` folder of an environment with these, made once."""
    folder = ROOT / ".peers" / re.sub(r"\W+", "-", " ".join(requirements)).strip("-")
    if not (folder / "installed").exists():
        venv.create(folder, clear=True, with_pip=True)
        subprocess.run([folder / "bin/pip", "install", "--quiet", *requirements], check=True)
        (folder / "installed").touch()
    return folder / "bin"
