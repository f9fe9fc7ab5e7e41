"""Run a command, and kill it and its children once whoever holds our standard input has gone.

`programs` starts this as a script, in a process group of its own.
"""

import os
import signal
import subprocess
import sys
import threading


def _end_with_parent() -> None:
    os.read(0, 1)
    os.killpg(0, signal.SIGKILL)


if __name__ == "__main__":
    threading.Thread(target=_end_with_parent, daemon=True).start()
    try:
        status = subprocess.call(sys.argv[1:], stdin=subprocess.DEVNULL)
    except OSError as error:
        sys.exit(f"Cannot start {sys.argv[1]}: {error.strerror}.")
    sys.exit(status if status >= 0 else 128 - status)
