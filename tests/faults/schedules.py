"""Which fault strikes in which task, and when. A seed decides all but the list itself."""

import random
from dataclasses import dataclass, replace

TASKS = {
    "paddock_submission": [
        *("register", "prepare", "template", "deploy", "wait_ready", "stress_check"),
        *("mark_deployed", "rollback"),
    ],
    "paddock_sweep": ["plan", "act"],
    "paddock_teardown": ["teardown"],
}
PROCESS_FAULTS = ["kill-task", "kill-scheduler", "kill-stack", "kill-server", "cancel", "rerun"]
_DELETERS = ["rollback", "plan", "act", "teardown"]
# The tasks that talk to each service. In the others, a fault of that service would touch nothing.
USERS = {
    "database": [task for tasks in TASKS.values() for task in tasks],
    "s3": ["prepare", "deploy", "plan", "act", "teardown"],
    "hub": ["prepare"],
    "kubernetes": ["prepare", "deploy", "wait_ready", *_DELETERS],
}


@dataclass(frozen=True)
class Schedule:
    dag: str
    task: str
    fault: str
    platform: str
    # Seconds from the task's start to the fault, and how long a service stays faulty.
    delay: float
    outage: float
    # The model joins and leaves the service of two that must stay deployed.
    shares_weights: bool
    # A rerun waits for the end of the run, and clears the tasks after it too.
    is_late: bool

    def __str__(self):
        return f"{self.platform}-{self.task}-{self.fault}{'-shared' * self.shares_weights}"


def schedules(seed):
    rng, found = random.Random(seed), []
    for dag, tasks in TASKS.items():
        for task in tasks:
            services = [service for service, users in USERS.items() if task in users]
            outages = [f"{s}-{mode}" for s in services for mode in ("fail", "stall", "drop")]
            for fault in PROCESS_FAULTS + outages:
                platform = rng.choice(["local", "kubernetes"])
                if fault.startswith("kubernetes"):
                    platform = "kubernetes"
                elif fault.startswith("s3") and task == "deploy":
                    platform = "local"
                # The longest outage outlasts an artifact's lease.
                outage = rng.choice([4, 4, 10, 10, 25])
                delay = rng.uniform(0, 3 if task == "prepare" else 0.8)
                shares = rng.random() < 0.3 and not fault.startswith(("s3", "hub"))
                late = rng.random() < 0.5
                found.append(Schedule(dag, task, fault, platform, delay, outage, shares, late))
    # A kill meets each task both with a service of its own and with one that it shares.
    kills = [each for each in found if each.fault == "kill-task"]
    return found + [replace(each, shares_weights=not each.shares_weights) for each in kills]
