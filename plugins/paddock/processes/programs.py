"""Find other programs, and run them to their end."""

import contextlib
import os
import re
import shutil
import signal
import subprocess
import sys
import tempfile
from collections import deque
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from paddock.errors import PaddockError, PermanentError
from paddock.redaction import is_secret, redact

_KILLED = (-signal.SIGKILL, 128 + signal.SIGKILL)
# What a program needs to compute, and the tuning of the engines that Paddock knows.
_ALLOWED = re.compile(
    r"PATH|HOME|USER|LOGNAME|LANG|TZ|TMPDIR|CC|CXX|NO_LOCAL_GGUF|PYTHON\w+"
    r"|(LC|LD|DYLD|XDG|CUDA|NVIDIA|HIP|HSA|ROC[MR]|G?OMP|KMP|MKL|OPENBLAS|(PY)?TORCH\w*|TRITON"
    r"|NCCL|GLOO|TOKENIZERS|VLLM|FLASHINFER|RUNAI_STREAMER|LLAMA_ARG|GGML)_\w+"
)
# What a child needs to download from the Hub.
HUB_VARIABLES = (
    *("HF_TOKEN", "HF_ENDPOINT", "HF_HOME", "SSL_CERT_FILE", "REQUESTS_CA_BUNDLE"),
    *("HTTP_PROXY", "HTTPS_PROXY", "NO_PROXY", "http_proxy", "https_proxy", "no_proxy"),
)


def search_path() -> str:
    """A virtual environment's programs count, whether or not it has been activated."""
    return os.pathsep.join([str(Path(sys.executable).parent), os.environ.get("PATH", "")])


def python_path() -> str:
    """Airflow puts its plugins folder on this process's path, which a child does not inherit."""
    root = Path(__file__).parents[2]
    extra = [] if root.name in ("site-packages", "dist-packages") else [str(root)]
    return os.pathsep.join(filter(None, [os.environ.get("PYTHONPATH"), *extra]))


def find_program(name: str, hint: str | None) -> str:
    if (found := shutil.which(name, path=search_path())) is None:
        raise PermanentError(f"`{name}` is not installed here.", hint)
    return str(Path(found).absolute())


def child_environment(granted: Collection[str] = ()) -> dict[str, str]:
    """The variables that a child inherits: those on the allow list, and those named `granted`."""
    return {
        name: value
        for name, value in os.environ.items()
        if name in granted or (_ALLOWED.fullmatch(name) and not is_secret(name))
    }


def offline_environment(cache: Path) -> dict[str, str]:
    """For a library that opens submitted files: what it needs to compute, and nothing else."""
    # An empty cache, so that neither a saved token nor another repo's code is at hand.
    offline = {"HF_HUB_OFFLINE": "1", "HF_HOME": str(cache), "HF_HUB_DISABLE_TELEMETRY": "1"}
    return child_environment() | offline


@dataclass(frozen=True)
class Outcome:
    status: int
    last_lines: list[str]


def run_program(
    command: Sequence[str | Path],
    folder: Path,
    environment: Mapping[str, str],
    tick: Callable[[], None],
    show: Callable[[str], object] = lambda line: None,
) -> Outcome:
    """Nothing that it has started outlives this call, or this process."""
    last: deque[str] = deque(maxlen=40)
    watched = [sys.executable, "-I", "-S", Path(__file__).with_name("die_with_parent.py"), *command]
    with (
        tempfile.NamedTemporaryFile(dir=folder, suffix=".log") as output,
        Path(output.name).open(errors="replace") as printed,
        subprocess.Popen(
            watched,
            cwd=folder,
            env={**environment, "PYTHONUNBUFFERED": "1"},
            stdin=subprocess.PIPE,
            stdout=output,
            stderr=output,
            start_new_session=True,
        ) as child,
    ):
        try:
            rest, status = "", None
            while status is None:
                tick()
                with contextlib.suppress(subprocess.TimeoutExpired):
                    status = child.wait(0.2)
                *lines, rest = (rest + printed.read() + "\n" * (status is not None)).split("\n")
                for line in filter(str.strip, lines):
                    last.append(redact(line)[:500])
                    show(last[-1])
        finally:
            with contextlib.suppress(ProcessLookupError, PermissionError):
                os.killpg(child.pid, signal.SIGKILL)
    if status in _KILLED:
        raise PaddockError(
            f"`{Path(command[0]).name}` was killed, most likely for lack of memory.",
            "Prepare the model where there is more of it.",
        )
    return Outcome(status, list(last))
