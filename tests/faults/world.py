"""A whole installation to break: real Airflow and gateway, with each service behind a proxy.

Only the engine is a stub, so that a model starts at once. The test's clients bypass the proxies.
"""

import contextlib
import itertools
import json
import sqlite3
import sys
import threading
import uuid
from pathlib import Path

import httpx
import psutil
import pytest
from sqlalchemy import update

from paddock.installation import Installation
from paddock.ledger import schema
from paddock.lifecycle.submit import deploying, preparing, registering, templating
from paddock.lifecycle.teardown import retiring
from tests.support import stub_engine
from tests.support.cluster import api_server
from tests.support.hub import Hub, Throttle
from tests.support.models import edit_json, write_model
from tests.support.node import stand_in_node
from tests.support.pod_process import as_installed
from tests.support.proxy import Proxy
from tests.support.servers import wait_for
from tests.support.stack import HELLO, SMALL, local_stack

_STUB = [sys.executable, stub_engine.__file__, "{port}", "{model}"]
_SETTINGS = {
    "PADDOCK_ENGINE": "stub",
    "PADDOCK_MODELS_DIR": "",
    "PADDOCK_KEEP": "1",
    "PADDOCK_MIN_BATTLES": "200",
    "PADDOCK_GRACE_HOURS": "1",
    # Only the test starts sweeps, so that it can count them.
    "PADDOCK_SWEEP_MINUTES": "100000",
    # Several worlds share the cores, and idle schedulers would take much of them.
    "AIRFLOW__SCHEDULER__SCHEDULER_IDLE_SLEEP_TIME": "0.5",
}
# An Airflow plugin. Tasks are forked from the scheduler, and would spend most of their time here.
_PRELOAD = """
import os, sys

if "scheduler" in sys.argv:
    import airflow.providers.amazon.aws.hooks.s3, psycopg
    import paddock.airflow.operators, paddock.lifecycle.submit.checking
    import paddock.lifecycle.submit.uploading
    import paddock.lifecycle.sweep.steps, paddock.weights.convert.engine_format

    if os.environ.get("PADDOCK_PLATFORM") == "kubernetes":
        import paddock.airflow.pods
"""
STRANGER = "theirs"


class World:
    def __init__(self, folder, s3, hub, stack, proxies, api):
        self.s3, self.hub, self.stack, self.proxies, self.api = s3, hub, stack, proxies, api
        self.installation = Installation(kubernetes_client=api and (lambda: _client(api)))
        self.ledger = self.installation.ledger
        self.votes, self._numbers = {}, itertools.count()
        # Its weights need two parts of a multipart upload.
        sound = write_model(folder / "sound", hidden_size=512, intermediate_size=2560)
        edit_json(sound / "generation_config.json", stub={"delay": 0.15, "starts_in": 1.5})
        dying = write_model(folder / "dying")
        edit_json(dying / "generation_config.json", stub={"dies_saying": "out of memory"})
        self._folders = {"sound": sound, "dying": dying}
        self.installation.store.child(STRANGER).write_bytes("model.safetensors", b"theirs")
        self.shared_repo = self.new_repo()
        self.residents = [self.deploy(self.shared_repo) for _ in range(2)]
        for name in self.residents:
            self.ledger.submissions.pin(name, True)
        self.beat(*self.residents)

    def new_repo(self, kind="sound"):
        self.hub.add(repo := f"acme/{kind}-{next(self._numbers)}", self._folders[kind])
        return repo

    def deploy(self, repo):
        """Without Airflow, for the models that a schedule starts from."""
        conf = {"model_repo": repo, "generation_params": SMALL}
        run = registering.register(self.installation, uuid.uuid4().hex, conf, "ada")
        for step in (preparing.prepare_here, templating.template, deploying.deploy):
            step(self.installation, run)
        wait_for(lambda: deploying.is_ready(self.installation, run), "a model", 120, 0.25)
        self.ledger.runs.mark_deployed(run)
        return run.submission_id

    def beat(self, winner, loser):
        results = [(winner, loser, "a" if n % 10 else "b") for n in range(1000)]
        self.ledger.battles.add_imported(results, "test")

    def age(self, seconds, *conditions):
        column = schema.submissions.c
        with self.ledger.database.write() as connection:
            older = update(schema.submissions).values(status_at=column.status_at - seconds)
            connection.execute(older.where(*conditions))

    def pass_the_safe_age(self):
        self.age(600, schema.submissions.c.status == "pending")
        with self.ledger.database.write() as connection:
            connection.execute(update(schema.artifacts).values(created_at=0))

    def clear(self):
        for each in self.ledger.submissions.summaries():
            if each.status != "torndown" and each.id not in self.residents:
                retiring.tear_down(self.installation, each.id, "the end of a schedule")

    def airflow_rows(self, query, *parameters):
        """Read from Airflow's own database, since its API is too slow to catch a short task."""
        uri = f"file:{self.stack.home}/airflow/airflow.db?mode=ro"
        with contextlib.closing(sqlite3.connect(uri, uri=True, timeout=30)) as connection:
            return connection.execute(query, parameters).fetchall()

    def servers(self):
        found = []
        for process in {*self.stack.processes(), *psutil.Process().children(recursive=True)}:
            with contextlib.suppress(psutil.Error):
                if stub_engine.__file__ in process.cmdline()[:2]:
                    found.append(process)
        return sorted(found, key=psutil.Process.create_time)

    @contextlib.contextmanager
    def voting(self):
        """Battles go on through the gateway, and each vote that it acknowledges is noted."""
        client, done = self.stack.gateway, threading.Event()

        def vote():
            while not done.wait(0.5):
                with contextlib.suppress(httpx.HTTPError):
                    key = client.post("/battles", json=HELLO).raise_for_status().json()["battle_id"]
                    client.post(f"/battles/{key}/vote", json={"winner": "tie"}).raise_for_status()
                    self.votes[key] = "tie"

        voter = threading.Thread(target=vote)
        voter.start()
        try:
            yield
        finally:
            done.set()
            voter.join()


def _client(api):
    from kubernetes import config

    return config.new_client_from_config(api.env["KUBECONFIG"])


@contextlib.contextmanager
def open_world(folder, platform, s3, database_url):
    with contextlib.ExitStack() as held:
        enter, engines = held.enter_context, folder / "engines.json"
        engines.write_text(json.dumps({"stub": {"serve": {"image": "stub", "command": _STUB}}}))
        hub, api = enter(Hub()), enter(api_server()) if platform == "kubernetes" else None
        slow = Throttle(10e6).take
        files = enter(Proxy(httpx.URL(hub.cdn_url).port, pace=slow))
        proxies = {
            "s3": [enter(Proxy(s3.port))],
            "hub": [enter(Proxy(httpx.URL(hub.url).port)), files],
            "database": [enter(Proxy(httpx.URL(database_url).port, speaks_http=False))],
        }
        hub.cdn_url = files.reroute(hub.cdn_url)
        ours = {"PADDOCK_STORE": s3.new_uri(), "PADDOCK_DATABASE_URL": database_url}
        direct = _SETTINGS | ours | s3.env | hub.env | {"PADDOCK_ENGINES_FILE": str(engines)}
        direct |= api.env if api else {}
        env = dict(direct)
        for proxy in itertools.chain(*proxies.values()):
            env = {name: proxy.reroute(value) for name, value in env.items()}
        if api:
            proxies["kubernetes"] = [proxy := enter(Proxy(api.port, speaks_http=False))]
            (folder / "kubeconfig").write_text(proxy.reroute(Path(env["KUBECONFIG"]).read_text()))
            env["KUBECONFIG"] = str(folder / "kubeconfig")
            storage = {name: env[name] for name in s3.env}
            api.put_secret("paddock-models", storage)
            api.put_secret("paddock-prepare", storage | {name: env[name] for name in hub.env})
            enter(stand_in_node(api, lambda c: c if c[0] == sys.executable else as_installed(c)))
        (plugins := folder / "home" / "airflow" / "plugins").mkdir(parents=True)
        (plugins / "preload.py").write_text(_PRELOAD)
        stack, patch = enter(local_stack(folder, **env)), enter(pytest.MonkeyPatch.context())
        for name, value in (stack.env | direct).items():
            patch.setenv(name, value)
        yield World(folder, s3, hub, stack, proxies, api)
