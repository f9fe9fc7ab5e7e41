"""Submit 50 models at once to the local stack, then tear all of them down with one command.

It fails on any refusal, failed task, dead process or leftover. The engine is a stub, so that what
is measured is the stack. `python -m benchmarks.burst 12` runs a smaller burst.
"""

import contextlib
import sys
import tempfile
import threading
import time
from pathlib import Path

import psutil

from tests.support import burst


@contextlib.contextmanager
def sampling(stack):
    """Yields a list of (processes, bytes), in which a page that processes share counts once."""
    samples, done = [], threading.Event()

    def sample():
        while not done.wait(5):
            processes, memory = stack.processes(), 0
            for process in processes:
                with contextlib.suppress(psutil.Error):
                    info = process.memory_full_info()
                    memory += getattr(info, "pss", info.uss)
            samples.append((len(processes), memory))

    thread = threading.Thread(target=sample)
    thread.start()
    try:
        yield samples
    finally:
        done.set()
        thread.join()


def main(count=50):
    with (
        tempfile.TemporaryDirectory() as folder,
        burst.stub_stack(Path(folder)) as stack,
        sampling(stack) as samples,
    ):
        pids, started = stack.json("status")["processes"], time.monotonic()

        def report(what):
            print(f"{time.monotonic() - started:6.1f} s  {what}", flush=True)

        ids = burst.submit_at_once(stack, count)
        report(f"{count} submits accepted")
        for name in ids:
            stack.wait_until(name, "deployed", timeout=1800)
        report("all deployed")
        stack.run("teardown", *ids, "--wait", timeout=1800)
        report("all torn down")
        burst.wait_until_idle(stack, timeout=1800)
        report("Airflow is idle")
        burst.assert_unharmed(stack, pids)
        burst.assert_nothing_left(stack, ids)
        assert burst.failed_tries(stack) == []
    processes, memory = map(max, zip(*samples, strict=True))
    print(f"at most {processes} processes and {memory / 2**30:.1f} GiB, sampled every 5 s")
    print("no refusal, no failed task, no dead process, and nothing left")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
