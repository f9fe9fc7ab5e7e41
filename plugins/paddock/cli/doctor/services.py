"""Checks of what Paddock needs on every platform."""

import time
import uuid
from collections.abc import Iterator

import httpx

from paddock.cli.doctor.findings import CautionError, Finding, check
from paddock.cli.doctor.weights import examine_weights
from paddock.cli.stack.access import Access
from paddock.cli.stack.parts import Parts
from paddock.engines.declaration import read_declarations
from paddock.engines.registry import get_engine
from paddock.engines.spec import Workload
from paddock.errors import PaddockError
from paddock.files import dags_folder
from paddock.gateway.airflow_api import AirflowApi
from paddock.gateway.airflow_watch import unhealthy_parts
from paddock.installation import Installation
from paddock.ledger.backup import damage_of
from paddock.ledger.database import place_of
from paddock.ledger.state import iso_time
from paddock.platforms.kubernetes import POOL
from paddock.platforms.service import Service
from paddock.settings import Settings
from paddock.store.location import Location
from paddock.weights.convert import llamacpp
from paddock.weights.source.hub import authorization, endpoint, is_offline

_TOKEN_NOTICE_DAYS = 14


def examine(installation: Installation) -> Iterator[Finding]:
    settings = installation.settings
    fix = "Check PADDOCK_DATABASE_URL and PADDOCK_HOME."
    yield (ledger := check("ledger", lambda: _ledger(installation), fix))
    fix = "Check PADDOCK_STORE, and its permissions."
    yield (store := check("store", lambda: _store(installation.location(settings.store_uri)), fix))
    is_readable = "failed" not in (ledger.status, store.status)
    if is_readable and installation.ledger.submissions.with_status("deployed"):
        yield check("weights", lambda: examine_weights(installation), fix)
    if ledger.status != "failed" and installation.ledger.tokens.all():
        yield check("tokens", lambda: _tokens(installation))
    if ledger.status != "failed":
        yield check("reconciler", lambda: _reconciler(installation))
    if settings.engines_file:
        yield check("engines", lambda: _declared(installation), "Check PADDOCK_ENGINES_FILE.")
    yield check("hub", lambda: _hub(settings))
    if settings.platform == "local":
        yield check("engine", lambda: _engine(installation), "Check PADDOCK_ENGINE.")
    if not settings.airflow_url and (settings.home / "access.json").exists():
        yield check("stack", lambda: _stack(Parts(settings.home)))
    yield (airflow := check("airflow", lambda: _airflow(settings), "See the API server's log."))
    if airflow.status == "ok":
        yield check("dags", lambda: _dags(settings), "See the DAG processor's log.")
        if settings.platform == "kubernetes":
            yield check("pool", lambda: _pool(settings))


def _reconciler(installation: Installation) -> str:
    if installation.ledger.replicas.is_reconciled():
        return "It runs."
    raise CautionError(
        "No reconciler runs, so no service sleeps, wakes or is restarted.",
        "`paddock up` and the chart start one. Elsewhere, run `paddock reconciler`.",
    )


def sample_service(settings: Settings, artifact_uri: str) -> Service:
    name = f"paddock-doctor-{uuid.uuid4().hex[:4]}"
    workload = Workload(name, 1024, 1, 1, artifact_uri)
    return Service(
        name=name,
        submission_id=name,
        installation="doctor",
        attempt=1,
        artifact_uri=artifact_uri,
        gpus=1,
        serving=settings.serving,
        spec=get_engine(settings.default_engine, settings).serving_spec(workload),
    )


def _ledger(installation: Installation) -> str:
    database = installation.ledger.database
    place = place_of(database.engine)
    with database.read() as connection:
        if database.is_sqlite and (damage := damage_of(connection)):
            raise PaddockError(
                f"{place} is damaged: {damage}.", "Run `paddock down`, then `paddock restore FILE`."
            )
    with database.write(exclusive=True):
        pass
    if database.is_sqlite and installation.settings.platform == "kubernetes":
        raise CautionError(
            f"{place} is a file, which only processes on this machine can share.",
            "Set PADDOCK_DATABASE_URL to a PostgreSQL database.",
        )
    return f"{place} takes writes."


def _tokens(installation: Installation) -> str:
    soon = iso_time(time.time() + _TOKEN_NOTICE_DAYS * 86400)
    ending = [
        f"{each.name} at {each.expires_at}"
        for each in installation.ledger.tokens.all()
        if each.expires_at and each.expires_at < soon and not each.has_expired
    ]
    if ending:
        raise CautionError(
            f"These expire soon: {', '.join(ending)}.", "Make new ones with `paddock token create`."
        )
    return f"None expires within {_TOKEN_NOTICE_DAYS} days."


def _declared(installation: Installation) -> str:
    declared = read_declarations(installation.settings.engines_file)
    for uri in {each.store for each in declared.values() if each.store}:
        _store(installation.location(uri))
    return f"{installation.settings.engines_file} declares {', '.join(declared) or 'no engine'}."


def _store(store: Location) -> str:
    # Beside the artifacts, so that a sweep does not report it.
    probe, data = store.child(f"doctor-{uuid.uuid4().hex}"), uuid.uuid4().bytes
    probe.write_bytes("probe", data)
    try:
        if probe.read_bytes("probe") != data:
            raise PaddockError(f"{store.uri} did not give back what was written to it.")
    finally:
        probe.delete_all()
    return f"{store.uri} can be written, read and deleted from."


def _hub(settings: Settings) -> str:
    token, hub = authorization(), endpoint()
    # With a folder of models, an installation may be meant to work without the Hub.
    fault = CautionError if settings.models_dir else PaddockError
    if is_offline():
        raise fault("HF_HUB_OFFLINE is set, so no repo is read.", "Unset it to use the Hub.")
    try:
        status = httpx.get(f"{hub}/api/whoami-v2", headers=token, timeout=10).status_code
    except (httpx.HTTPError, httpx.InvalidURL) as error:
        raise fault(
            f"{hub} does not answer: {error}", "Check the network, any proxy, and HF_ENDPOINT."
        ) from None
    if status >= 500:
        raise fault(f"{hub} answers {status}.", "Try again later, and check HF_ENDPOINT.")
    if token and status == 401:
        raise PaddockError(f"{hub} refuses the token.", "Set HF_TOKEN to a token that is valid.")
    if not token and settings.mirror_org:
        raise PaddockError(
            "PADDOCK_MIRROR_ORG is set, and there is no token to push with.",
            "Set HF_TOKEN to a token that may write to that organization.",
        )
    if not token:
        return f"{hub} answers. Without HF_TOKEN, only public repos can be read."
    return f"{hub} accepts the token." if status == 200 else f"{hub} answers."


def _engine(installation: Installation) -> str:
    settings = installation.settings
    command = installation.platform.render(sample_service(settings, "model"))["command"]
    if settings.default_engine == "llamacpp":
        llamacpp.require_programs("q4_k_m", settings)
    return f"{settings.default_engine} runs with {command[0]}."


def _stack(parts: Parts) -> str:
    """Airflow calls a dead process healthy until its last heartbeat is half a minute old."""
    texts, logs = parts.describe(), f"The logs are in {parts.folder}."
    if dead := [f"{name}: {texts[name]}" for name, pid in parts.pids().items() if not pid]:
        raise PaddockError(f"{'; '.join(dead)}.", f"Run `paddock up`. {logs}")
    if died := [f"{name} ({each.count})" for name, each in parts.restarts().items()]:
        raise CautionError(f"All processes run, after restarts of: {', '.join(died)}.", logs)
    return "All processes run, and are supervised."


def _sign_in(settings: Settings) -> AirflowApi:
    if not settings.airflow_url and (access := Access.read(settings.home)):
        return AirflowApi(access.airflow_url, access.airflow_username, access.airflow_password)
    given = (settings.airflow_password, settings.airflow_token, settings.airflow_token_file)
    if not settings.airflow_url and not any(given):
        raise PaddockError(
            "The local stack has never been started, and PADDOCK_AIRFLOW_URL is unset.",
            "Run `paddock up`, or set that URL with PADDOCK_AIRFLOW_USERNAME and its password.",
        )
    return AirflowApi.from_settings(settings)


def _airflow(settings: Settings) -> str:
    airflow = _sign_in(settings)
    start = "Start them." if settings.airflow_url else "Run `paddock up`."
    try:
        health = airflow.call("GET", "/monitor/health")
    except PaddockError as error:
        fix = "Start Airflow, or correct PADDOCK_AIRFLOW_URL." if settings.airflow_url else start
        raise PaddockError(error.message, fix) from None
    except ValueError:
        raise PaddockError(f"{airflow.url} is not Airflow.", "Check PADDOCK_AIRFLOW_URL.") from None
    if down := sorted(unhealthy_parts(health)):
        raise PaddockError(f"These parts of Airflow are not healthy: {', '.join(down)}.", start)
    return f"{airflow.url} is healthy, with a scheduler, a triggerer and a DAG processor."


def _dags(settings: Settings) -> str:
    airflow = _sign_in(settings)
    wanted = sorted(path.stem for path in dags_folder().glob("paddock_*.py"))
    found = airflow.call("GET", "/dags", params={"dag_id_pattern": "paddock_"})["dags"]
    is_paused = {dag["dag_id"]: dag["is_paused"] for dag in found}
    if missing := [name for name in wanted if name not in is_paused]:
        raise PaddockError(
            f"Airflow has not loaded {', '.join(missing)}.",
            "See its import errors, and add Paddock's bundle as docs/production.md shows.",
        )
    if paused := [name for name in wanted if is_paused[name]]:
        raise PaddockError(f"Paused: {', '.join(paused)}.", "Unpause them in Airflow.")
    return f"All {len(wanted)} are loaded and unpaused."


def _pool(settings: Settings) -> str:
    response = _sign_in(settings).request("GET", f"/pools/{POOL}")
    if response.status_code == 403:
        raise CautionError("This user of Airflow may not see pools.", f"Look for {POOL} yourself.")
    pool = response.json() if response.is_success else {}
    if not pool.get("slots") or not pool.get("include_deferred"):
        raise PaddockError(
            f"The pool {POOL} is missing, has no slots, or does not count deferred tasks.",
            f"Run `airflow pools set {POOL} 4 'Prepare pods' --include-deferred`.",
        )
    return f"{POOL} has {pool['slots']} slots."
