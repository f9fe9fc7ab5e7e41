"""Fixtures that tests of several areas share."""

import contextlib
import threading
import uuid

import httpx
import pytest
import uvicorn

from paddock.engines.spec import ServingSpec
from paddock.engines.transformers import TransformersEngine
from paddock.gateway.app import create_app
from paddock.installation import Installation
from paddock.ledger import Ledger
from paddock.ledger.pool import Pool
from paddock.ledger.services import Need
from paddock.lifecycle.submit import checking, deploying, preparing, registering, templating
from paddock.lifecycle.submit.admission import admit
from paddock.platforms.service import Service
from paddock.prompts.tokenizer import TokenizerDefinition
from paddock.serving.health import Keeper
from paddock.serving.reconciler import Reconciler
from paddock.settings import load_settings
from tests.support import stub_engine as stub_module
from tests.support.models import edit_json, write_model, write_tokenizer
from tests.support.servers import free_port, wait_for
from tests.support.stack import SMALL
from tests.support.stub_engine import stub_engine

STUB_SPEC = ServingSpec(
    image=None,
    command=["stub"],
    local_command=["{python}", stub_module.__file__],
    arguments=["{port}", "{model}"],
)


def stub_spec(_engine, workload):
    if workload.adapter_rank is None:
        return STUB_SPEC
    arguments = [*STUB_SPEC.arguments, workload.served_name]
    return STUB_SPEC.model_copy(update={"arguments": arguments, "max_adapter_rank": 64})


@pytest.fixture
def ledger(database_url):
    ledger = Ledger(database_url)
    yield ledger
    ledger.database.engine.dispose()


@pytest.fixture
def stub():
    with stub_engine() as engine:
        yield engine


@contextlib.contextmanager
def reconciling(installation):
    """Run the real reconciler on a thread."""
    stopping, reconciler = threading.Event(), Reconciler(installation)
    thread = threading.Thread(target=reconciler.run, args=(stopping,), daemon=True)
    thread.start()
    try:
        wait_for(installation.ledger.replicas.is_reconciled, "the reconciler")
        yield reconciler
    finally:
        stopping.set()
        thread.join()


class Pipeline:
    """The real stages without Airflow, with the stub engine as each model's server process."""

    def __init__(self, models):
        self.models = models
        self.installation = Installation()
        self.ledger = self.installation.ledger

    def model(self, repo="acme/tiny", **stub):
        folder = write_model(self.models / repo)
        edit_json(folder / "generation_config.json", stub=stub)
        return folder

    def edit_stub(self, submission, **stub):
        """Change how its server behaves from its next start on."""
        edit_json(f"{submission.artifact['uri']}/generation_config.json", stub=stub)

    def register(self, repo="acme/tiny", **conf):
        if "://" not in repo and not (self.models / repo).exists():
            self.model(repo)
        conf = {"model_repo": repo, "generation_params": SMALL, **conf}
        return registering.register(self.installation, uuid.uuid4().hex, conf, "ada")

    def serve(self, run):
        for step in (preparing.prepare_here, templating.template):
            step(self.installation, run)
        wait_for(lambda: deploying.deploy(self.installation, run), "room for its service")
        wait_for(lambda: deploying.is_ready(self.installation, run), "the stub engine")
        return run

    def finish(self, run):
        checking.stress_check(self.installation, self.serve(run))
        deploying.mark_deployed(self.installation, run)
        return self.get(run)

    def deploy(self, repo="acme/tiny", **conf):
        return self.finish(self.register(repo, **conf))

    def get(self, run):
        return self.ledger.submissions.get(run.submission_id)

    def services(self):
        return [listed.name for listed in self.installation.platform.list()]

    def artifacts(self):
        return self.installation.store.children()


@pytest.fixture
def pipeline(tmp_path, monkeypatch):
    monkeypatch.setenv("PADDOCK_MODELS_DIR", str(tmp_path / "models"))
    monkeypatch.setenv("PADDOCK_STRESS_REQUESTS", "3")
    monkeypatch.setenv("PADDOCK_MAX_AWAKE_SERVICES", "100")
    monkeypatch.setattr("paddock.serving.services.ROUTING_SECONDS", 0)
    monkeypatch.setattr(TransformersEngine, "serving_spec", stub_spec)
    pipeline = Pipeline(tmp_path / "models")
    yield pipeline
    pipeline.installation.platform.stop_all()


def put_deployed(ledger, folder, endpoint, repo="acme/tiny", developer="ada", **fields):
    """Record a deployed model whose server is at `endpoint`, and return its id.

    It shares that server with earlier ones only if it is given `dedicated=False`.
    """
    conf = {"model_repo": repo, "developer_uid": developer, "dedicated": True, **fields}
    request = admit(conf, load_settings())
    run = ledger.runs.register(uuid.uuid4().hex, request)
    if not (folder / "tokenizer.json").exists():
        write_tokenizer(folder)
    service = Service(
        name=ledger.runs.check(run).service_name,
        submission_id=run.submission_id,
        installation=ledger.installation,
        attempt=1,
        artifact_uri=str(folder),
        gpus=1,
        spec=STUB_SPEC,
    )
    ledger.runs.update(
        run, tokenizer=ledger.tokenizers.put(TokenizerDefinition.read(folder).pack())
    )
    need = Need(
        endpoint, "stub", 1, 1, service.model_dump(mode="json"), is_dedicated=request.dedicated
    )
    ledger.services.claim(run, need, pool=Pool(), max_holders=8)
    ledger.services.found_at(ledger.runs.check(run).service, endpoint)
    ledger.runs.mark_deployed(run)
    return run.submission_id


def put_down(ledger, submission_id):
    """Record its service as the reconciler does when its server has died."""
    service = ledger.submissions.get(submission_id).service
    assert ledger.replicas.note_health(service, "down", fault={"detail": "it was killed"})


def put_reports(ledger, submission_id, **results):
    for check, result in results.items():
        ledger.reports.store(submission_id, check, result)


class ServedGateway:
    """The real gateway on a port. What it would trigger in Airflow is kept in `triggered`."""

    def __init__(self, app, url, folder):
        self.app, self.url, self.folder = app, url, folder
        self.state = app.state.gateway
        self.ledger = self.state.ledger
        self.triggered = []
        self.state.airflow.trigger = self._trigger
        self.state.airflow.require_up = lambda: None
        self.paused = set()
        self.state.airflow.is_paused = self.paused.__contains__
        self._tokens = {}
        self.clients = contextlib.ExitStack()

    def _trigger(self, dag_id, conf, run_id=None):
        self.triggered.append((dag_id, conf, run_id))
        return run_id or "run"

    def token(self, name, role):
        if name not in self._tokens:
            self._tokens[name] = self.ledger.tokens.create(name, role)
        return self._tokens[name]

    def client(self, name="root", role="admin"):
        headers = {"Authorization": f"Bearer {self.token(name, role)}"} if role else {}
        client = httpx.Client(
            base_url=self.url, headers=headers, trust_env=False, verify=False, timeout=600
        )
        return self.clients.enter_context(client)

    def deployed(self, endpoint, repo="acme/tiny", developer="ada", **fields):
        return put_deployed(self.ledger, self.folder, endpoint, repo, developer, **fields)


@pytest.fixture
def start_gateway(tmp_path, monkeypatch):
    """Call it with settings, such as `start_gateway(max_queue=2)`."""
    with contextlib.ExitStack() as stack:

        def start(**settings):
            # Most tests' models have no safety score, and would wait for one.
            for name, value in ({"safety_check": "false"} | settings).items():
                monkeypatch.setenv(f"PADDOCK_{name.upper()}", str(value))
            app, port = create_app(load_settings()), free_port()
            config = uvicorn.Config(app, "127.0.0.1", port, log_level="warning", loop="asyncio")
            server = uvicorn.Server(config)
            thread = threading.Thread(target=server.run, daemon=True)
            thread.start()
            stack.callback(thread.join)
            stack.callback(setattr, server, "should_exit", True)
            wait_for(lambda: server.started, "the gateway", interval=0.005)
            served = ServedGateway(app, f"http://127.0.0.1:{port}", tmp_path / "tokenizer")
            stack.enter_context(served.clients)
            return served

        yield start


@pytest.fixture
def reward_services(monkeypatch):
    """Call it to have reward models' services run. It leaves stub engines' services alone."""
    step = Keeper.step
    monkeypatch.setattr(Keeper, "step", lambda self, entry: entry.holders or step(self, entry))
    with contextlib.ExitStack() as stack:

        def start():
            installation = Installation()
            stack.callback(installation.platform.stop_all)
            stack.enter_context(reconciling(installation))

        yield start


@pytest.fixture
def gateway(start_gateway):
    return start_gateway()
