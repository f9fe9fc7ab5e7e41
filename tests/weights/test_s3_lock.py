"""Writers of one S3 prefix take turns, on SeaweedFS."""

import json
import os
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest

from paddock.errors import PaddockError, PermanentError
from paddock.store import s3_lock
from paddock.store.location import LOCK, open_location
from tests.support.s3 import READER

pytestmark = pytest.mark.slow


@pytest.fixture
def client(s3_server):
    return s3_server.client()


@pytest.fixture
def store(s3_server, client):
    return open_location(s3_server.new_uri(), lambda: client)


@pytest.fixture
def bucket(store, client):
    name = store.uri.split("/")[2]
    client.create_bucket(Bucket=name)
    return name


@pytest.fixture
def rival(store, s3_server):
    return open_location(store.uri, s3_server.client)


@pytest.fixture
def quick_expiry(monkeypatch):
    monkeypatch.setattr(s3_lock, "EXPIRY_SECONDS", 1.5)


def patient():
    pass


def impatient(seconds=0):
    deadline = time.monotonic() + seconds

    def tick():
        if time.monotonic() > deadline:
            raise TimeoutError

    return tick


def keys(client, bucket):
    return [entry["Key"] for entry in client.list_objects_v2(Bucket=bucket).get("Contents", ())]


def test_two_prepares_of_one_prefix_write_it_once(model, store, s3_server, client, bucket):
    command = [sys.executable, "-m", "paddock", "prepare", model, store.uri, "--json"]
    options = {"env": os.environ | s3_server.env, "stdout": subprocess.PIPE}

    processes = [subprocess.Popen(command, **options) for _ in range(2)]

    results = [json.loads(process.communicate()[0]) for process in processes]
    assert sorted(result["cache_hit"] for result in results) == [False, True]
    assert f"models/{LOCK}" not in keys(client, bucket)


def test_racing_writers_lose_no_update(store, client, bucket, monkeypatch):
    monkeypatch.setattr(s3_lock, "_POLL_SECONDS", 0.001)

    def count(_):
        location = open_location(store.uri, lambda: client)
        with location.lock(patient):
            location.write_bytes("count", (location.read_bytes("count") or b"") + b"x")

    with ThreadPoolExecutor(6) as pool:
        list(pool.map(count, range(24)))

    assert (store.read_bytes("count"), keys(client, bucket)) == (b"x" * 24, ["models/count"])


def test_a_living_holder_keeps_the_lock_and_no_listing_shows_it(store, rival, monkeypatch):
    # Long enough that a busy machine still renews it in time.
    monkeypatch.setattr(s3_lock, "EXPIRY_SECONDS", 6)
    with store.child("a").lock(patient):
        with pytest.raises(TimeoutError), rival.child("a").lock(impatient(8)):
            pass
        assert (store.sizes(), store.children()) == ({}, [])


def test_a_silent_holder_is_replaced_and_writes_no_more(
    store, rival, client, bucket, quick_expiry, monkeypatch
):
    monkeypatch.setattr(s3_lock.S3Lock, "_keep", lambda self: None)
    first = store.lock(patient)
    first.__enter__()

    with rival.lock(impatient(30)):
        with pytest.raises(PaddockError, match="has taken over"):
            store.write_bytes("file", b"x")
        first.__exit__(None, None, None)
        assert keys(client, bucket) == [f"models/{LOCK}"]
    assert keys(client, bucket) == []


def test_teardown_removes_the_lock_and_its_holder_does_not_bring_it_back(
    store, rival, client, bucket, quick_expiry
):
    with store.lock(patient):
        rival.delete_all()
        time.sleep(0.5)
        with pytest.raises(PaddockError, match="has taken over"):
            store.write_bytes("file", b"x")
        assert keys(client, bucket) == []


def test_a_write_of_the_lock_that_is_sent_twice_keeps_it(store, client, bucket, quick_expiry):
    def lose_the_answer(attempts, request_dict, **_):
        return 0 if attempts == 1 and request_dict["url"].endswith(LOCK) else None

    client.meta.events.register_first("needs-retry.s3.PutObject", lose_the_answer)
    sent = []

    def only_once_at_first(**_):
        sent.append(None)
        if len(sent) == 2:
            client.meta.events.unregister("needs-retry.s3.PutObject", lose_the_answer)

    client.meta.events.register("before-send.s3.PutObject", only_once_at_first)
    with store.lock(impatient(1.4)):
        client.meta.events.register_first("needs-retry.s3.PutObject", lose_the_answer)
        time.sleep(0.5)
        store.write_bytes("file", b"x")

    assert keys(client, bucket) == ["models/file"]


def test_a_versioned_bucket_keeps_no_version_of_the_lock(store, client, bucket, quick_expiry):
    client.put_bucket_versioning(Bucket=bucket, VersioningConfiguration={"Status": "Enabled"})

    with store.lock(patient):
        time.sleep(0.5)

    assert not {"Versions", "DeleteMarkers"} & client.list_object_versions(Bucket=bucket).keys()


def answering(status, code):
    return SimpleNamespace(status_code=status), {"Error": {"Code": code}}


def refuses_conditions(params, **_):
    if {"If-None-Match", "If-Match"} & params["headers"].keys():
        return answering(501, "NotImplemented")
    return None


def ignores_conditions(params, **_):
    for name in ("If-None-Match", "If-Match"):
        params["headers"].pop(name, None)


@pytest.mark.parametrize("server", [refuses_conditions, ignores_conditions])
def test_writers_take_turns_without_conditional_writes(store, client, bucket, monkeypatch, server):
    monkeypatch.setattr(s3_lock, "EXPIRY_SECONDS", 3)
    client.meta.events.register("before-call.s3.PutObject", server)

    def count(_):
        location = open_location(store.uri, lambda: client)
        with location.lock(patient):
            location.write_bytes("count", (location.read_bytes("count") or b"") + b"x")

    with ThreadPoolExecutor(3) as pool:
        list(pool.map(count, range(3)))

    assert store.read_bytes("count") == b"xxx"


def test_a_dead_lock_is_taken_over_where_etags_match_only_unquoted(
    store, client, bucket, quick_expiry
):
    def like_ceph(params, **_):
        is_quoted = '"' in params["headers"].get("If-Match", "")
        return answering(412, "PreconditionFailed") if is_quoted else None

    client.put_object(Bucket=bucket, Key=f"models/{LOCK}", Body=b"dead")
    client.meta.events.register("before-call.s3.PutObject", like_ceph)

    with store.lock(impatient(10)):
        store.write_bytes("file", b"x")

    assert keys(client, bucket) == ["models/file"]


def test_who_may_not_write_gets_no_lock(model, run, store, s3_server):
    run(model, store)
    readers = open_location(store.uri, lambda: s3_server.client(READER))

    with pytest.raises(PermanentError, match="Cannot lock"), readers.lock(patient):
        pass
