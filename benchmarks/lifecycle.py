"""Seconds between a trigger and `deployed` in which no stage is doing its own work.

A stage works from its start to its end as the ledger logs them, except for `wait_ready`: that
counts only until the server first answers its health check, which this benchmark polls by itself.
"""

import re
import statistics
import tempfile
import time

from paddock.installation import Installation
from paddock.platforms.service import Service
from paddock.settings import Settings
from tests.support.models import write_model
from tests.support.servers import wait_for
from tests.support.stack import local_stack

RUNS = 3
TARGET_SECONDS = 4


def covered(spans):
    total, reached = 0.0, 0.0
    for start, end in sorted(spans):
        total += max(end - max(start, reached), 0)
        reached = max(reached, end)
    return total


def measure(stack, installation, repo):
    write_model(stack.models / repo)
    ledger, triggered = installation.ledger, time.time()
    run_id = stack.trigger(repo)
    name = wait_for(lambda: ledger.runs.find(run_id), "register", 120, 0.25).submission_id
    service = wait_for(lambda: ledger.submissions.get(name).planned_service, "template", 120, 0.25)

    def is_up():
        return installation.platform.observe(Service.model_validate(service)).state == "ready"

    wait_for(is_up, "the server", 120, 0.2)
    answered = time.time()
    assert stack.finish(run_id) == "success"
    spans = {}
    for line in ledger.logs.read(name):
        if found := re.fullmatch(r"Pipeline stage (\w+) completed in ([\d.]+)s", line.text):
            spans[found[1]] = (line.time - float(found[2]), line.time)
    spans["wait_ready"] = (spans["deploy"][1], answered)
    total = ledger.submissions.get(name).status_at - triggered
    stack.run("teardown", name, "--wait")
    return total, covered(spans.values())


def main():
    with tempfile.TemporaryDirectory() as folder, local_stack(folder) as stack:
        installation = Installation(Settings(home=stack.home))
        runs = [measure(stack, installation, f"bench/model-{n}") for n in range(RUNS)]
    for total, work in runs:
        print(f"trigger to deployed {total:.1f} s, stages' work {work:.1f} s: {total / work:.2f}x")
    outside = statistics.median(total - work for total, work in runs)
    print(f"outside the stages, median: {outside:.1f} s (target: at most {TARGET_SECONDS} s)")


if __name__ == "__main__":
    main()
