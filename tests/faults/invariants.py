"""What must hold after any fault and one sweep."""

import itertools
import json

from sqlalchemy import func, select

from paddock.ledger import schema
from paddock.ledger.state import TRANSITIONS
from paddock.store.manifest import MANIFEST, read_manifest
from tests.faults.world import STRANGER
from tests.support import hub, s3
from tests.support.servers import wait_for


def statuses_are_true(world, submissions):
    for each in submissions:
        assert (each.status, each.stage) in {(s, None) for s in TRANSITIONS if s != "pending"}, each
        assert (each.service is not None) == (each.status == "deployed"), each
        assert each.status != "failed" or each.error["message"], each
        assert each.status != "torndown" or each.artifact_reference is None, each
        assert each.id not in world.residents or each.status == "deployed", each


def deployed_models_answer(world, submissions):
    for name in [each.id for each in submissions if each.status == "deployed"]:
        wait_for(lambda n=name: world.stack.predict(n).is_success, f"{name} to answer", 90, 0.5)


def everything_has_an_owner(world, submissions):
    deployed = sorted({each.service.name for each in submissions if each.status == "deployed"})
    assert sorted(service.name for service in world.ledger.services.running()) == deployed
    assert sorted(listed.name for listed in world.installation.platform.list()) == deployed
    assert len(world.servers()) == len(deployed)
    if world.api:
        assert len(world.api.pods()) == len(deployed), list(world.api.pods())
    used = {each.artifact_reference for each in submissions} - {None}
    assert {artifact.uri for artifact in world.ledger.artifacts.all()} == used
    assert len(list((world.stack.home / "cache").glob("*"))) <= len(used)
    store, client = world.installation.store, world.s3.client()
    assert {store.child(name).uri for name in store.children() if name != STRANGER} == used
    assert client.list_multipart_uploads(Bucket=store.uri.split("/")[2]).get("Uploads", []) == []


def nothing_in_use_is_deleted(world, submissions):
    assert world.installation.store.child(STRANGER).read_bytes("model.safetensors") == b"theirs"
    for each in submissions:
        assert each.artifact_reference or each.status not in ("deployed", "inactive"), each
        if each.artifact_reference:
            location = world.installation.location(each.artifact_reference)
            sizes = {name: file.size for name, file in read_manifest(location).files.items()}
            assert {k: v for k, v in location.sizes().items() if k != MANIFEST} == sizes


def no_event_is_doubled(world, submissions):
    histories = world.ledger.submissions.events([each.id for each in submissions])
    for each in submissions:
        history = [event.status for event in histories[each.id] if event.kind == "status"]
        assert (history[0], history[-1]) == ("pending", each.status)
        assert all(b in TRANSITIONS[a] for a, b in itertools.pairwise(history)), history
        lines = [line for line in world.ledger.logs.read(each.id) if "status is now" in line.text]
        assert len(lines) == len(history)


def no_acknowledged_vote_is_lost(world, submissions):
    column = schema.battles.c
    with world.ledger.database.read() as connection:
        votes = connection.execute(select(column.key, column.winner).where(column.counted)).all()
        pairs = schema.pairs.c
        totalled = connection.scalar(select(func.sum(pairs.wins + pairs.losses + pairs.ties)))
    assert world.votes.items() <= set(map(tuple, votes))
    assert totalled == world.ledger.battles.count() == len(votes)


def no_secret_is_written(world, submissions):
    """The home has the logs of every task and process, and Airflow's database with its XComs."""
    files = [path for path in world.stack.home.rglob("*") if path.is_file()]
    assert any("task_id=" in str(path) for path in files)
    places = {str(path): path.read_bytes() for path in files if "cache" not in path.parts}
    with world.ledger.database.read() as connection:
        for table in schema.metadata.tables.values():
            places[table.name] = repr(connection.execute(select(table)).all()).encode()
    for artifact in world.ledger.artifacts.all():
        places[artifact.uri] = world.installation.location(artifact.uri).read_bytes(MANIFEST)
    places["records"] = world.stack.gateway.get("/models").raise_for_status().content
    if world.api:
        places["cluster"] = json.dumps([world.api.pods(), world.api.services()]).encode()
    secrets = (hub.TOKEN.encode(), s3.ADMIN[1].encode())
    assert [name for name, data in places.items() if any(s in data for s in secrets)] == []


INVARIANTS = [
    statuses_are_true,
    deployed_models_answer,
    everything_has_an_owner,
    nothing_in_use_is_deleted,
    no_event_is_doubled,
    no_acknowledged_vote_is_lost,
    no_secret_is_written,
]


def check(world):
    submissions = world.ledger.submissions.where()
    for invariant in INVARIANTS:
        invariant(world, submissions)
