"""How a sweep, the lists, ratings and a vote grow with the ledger.

Each ledger is measured beside one a tenth of its size. `arrivals` has 10,000 submissions that
battled their contemporaries, as in a real arena. `all-pairs` has 1,000 that all battled each
other, which is the most work for the ratings. The battles are stored one by one.
"""

import os
import statistics
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from fastapi.testclient import TestClient
from sqlalchemy import insert, select

from paddock.arena.standings import Standings
from paddock.gateway.app import create_app
from paddock.installation import Installation
from paddock.ledger import schema
from paddock.ledger.tokens import Caller
from paddock.lifecycle.sweep.steps import plan_sweep
from paddock.settings import Settings
from tests.support.fixtures import put_deployed

LIVE = 20
SHAPES = {"arrivals": (10_000, 10_000_000), "all-pairs": (1_000, 10_000_000)}


def add_submissions(ledger, folder, count):
    """Copies of one real row. All but the newest are torn down."""
    name = put_deployed(ledger, folder, "http://127.0.0.1:1")
    ledger.reports.store(name, "stress", {"latencies": [1.0] * 30, "percentiles": {"50": 1.0}})
    names = [f"bench-model_1_v{n}" for n in range(count - 1)]
    with ledger.database.write() as connection:
        row = dict(connection.execute(select(schema.submissions)).mappings().one())
        gone = {"status": "torndown", "service_reference": None, "service_attempt": None}
        rows = [
            row
            | {"id": each, "service_name": each, "model_repo": "bench/model", "version": n}
            | ({} if n >= count - LIVE else gone)
            for n, each in enumerate(names)
        ]
        connection.execute(insert(schema.submissions), rows)
        event = {"time": 0, "status": "pending", "reason": "a benchmark"}
        connection.execute(
            insert(schema.events), [{"submission_id": n, **event} for n in names * 4]
        )
    return [*names, name]


def add_battles(ledger, names, count, reach):
    """Written with SQL, and totalled as votes would total them, since an import takes minutes."""
    rng, size = np.random.default_rng(0), len(names)
    strength = rng.normal(0, 0.5, size)
    a = rng.integers(0, size - 1, count)
    b = a + 1 + (rng.random(count) * np.minimum(reach, size - 1 - a)).astype(int)
    won = rng.random(count) < 1 / (1 + np.exp(strength[b] - strength[a]))
    outcome = np.where(rng.random(count) < 0.39, 2, np.where(won, 0, 1))
    keys, inverse = np.unique(a * size + b, return_inverse=True)
    scores = np.bincount(inverse * 3 + outcome, minlength=3 * len(keys)).reshape(-1, 3)
    played = np.bincount(np.concatenate([a, b]), minlength=size)
    winners = np.array(["a", "b", "tie"], dtype=object)[outcome]
    with ledger.database.write() as connection:
        many = connection.connection.cursor().executemany
        many("INSERT INTO players VALUES (?, ?, 1)", enumerate(names))
        many(
            "INSERT INTO battles (time, a, b, winner, source, counted) VALUES (0,?,?,?,'live',1)",
            zip(a.tolist(), b.tolist(), winners, strict=True),
        )
        pairs = np.column_stack([keys // size, keys % size, scores])
        many("INSERT INTO pairs VALUES (?, ?, 'live', ?, ?, ?)", pairs.tolist())
        many("INSERT INTO vote_sources VALUES (?, 'live', ?)", enumerate(played.tolist()))


def median_seconds(action, times):
    samples = []
    for _ in range(times):
        started = time.perf_counter()
        action()
        samples.append(time.perf_counter() - started)
    return statistics.median(samples)


def measure(shape, submissions, battles):
    with tempfile.TemporaryDirectory() as home:
        installation = Installation(Settings(home=home))
        ledger = installation.ledger
        names = add_submissions(ledger, Path(home, "tokenizer"), submissions)
        add_battles(ledger, names, battles, LIVE if shape == "arrivals" else submissions)
        headers = {"Authorization": f"Bearer {ledger.tokens.create('bench', 'admin')}"}
        client = TestClient(create_app(installation.settings), headers=headers)
        client.get("/leaderboard").raise_for_status()
        pair = ledger.submissions.named(names[-2:])
        open_battles = iter([ledger.battles.open(*pair) for _ in range(200)])
        voter = Caller("app", "app")
        return {
            "ratings": median_seconds(lambda: Standings.read(ledger), 3),
            "sweep's plan": median_seconds(
                lambda: plan_sweep(installation, "run", lambda _: "alive", dry_run=False), 3
            ),
            **{
                path: median_seconds(lambda p=path: client.get(p).raise_for_status(), 9)
                for path in ("/models", "/leaderboard", "/")
            },
            "vote": median_seconds(
                lambda: ledger.battles.vote(next(open_battles), "a", voter), 200
            ),
        }


def main():
    os.environ.pop("PADDOCK_DATABASE_URL", None)
    for shape in sys.argv[1:] or SHAPES:
        submissions, battles = SHAPES[shape]
        tenth = measure(shape, submissions // 10, battles // 10)
        whole = measure(shape, submissions, battles)
        print(f"{shape}: {submissions:,} submissions and {battles:,} battles, against a tenth")
        for name, seconds in whole.items():
            ratio = seconds / tenth[name]
            print(f"  {name:14}{seconds * 1e3:9.1f} ms{tenth[name] * 1e3:9.1f} ms{ratio:7.1f}x")


if __name__ == "__main__":
    main()
