"""The model cache, with real holders and SeaweedFS where the processes matter."""

import contextlib
import hashlib
import json
import os
import subprocess
import sys
import uuid
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest

from paddock.errors import PaddockError, PermanentError
from paddock.store import cache
from paddock.store.cache import entry_path, evict, fill, held
from paddock.store.location import open_location
from paddock.store.manifest import MANIFEST
from paddock.store.reader import MIB
from tests.support.artifacts import holds, store_artifact
from tests.support.command import paddock
from tests.support.proxy import Proxy
from tests.support.s3 import S3Server
from tests.support.servers import running, wait_for

slow = pytest.mark.slow


@pytest.fixture
def root(tmp_path):
    return tmp_path / "cache"


@pytest.fixture
def stored(tmp_path):
    """Makes an artifact of about 100 kB in a folder store."""

    def stored(name, **options):
        location = open_location(str(tmp_path / "store" / name))
        location.files = store_artifact(location, key=name, **options)
        return location

    return stored


@pytest.fixture
def in_s3(s3_server):
    def in_s3():
        location = open_location(s3_server.new_uri(), s3_server.client)
        location.files = store_artifact(location, 4 * MIB)
        return location

    return in_s3


@pytest.fixture
def start_holder(s3_server, root, tmp_path):
    """Each holder reaches S3 through a proxy of its own."""

    def start(location, *options, stall_at=None):
        name = uuid.uuid4().hex
        ready, result, log = (tmp_path / f"{name}.{kind}" for kind in ("ready", "result", "log"))
        link = stack.enter_context(Proxy(s3_server.port))
        link.stall_at = stall_at
        command = [sys.executable, "-m", "paddock", "cache", "hold", location.uri, root]
        command += ["--ready-file", ready, "--result-file", result, *options]
        env = os.environ | S3Server(link.port).env
        process = stack.enter_context(running(command, log, env=env))
        return SimpleNamespace(process=process, link=link, ready=ready, result=result, log=log)

    with contextlib.ExitStack() as stack:
        yield start


def cached(root, *locations):
    return [(root / entry_path(location.uri) / MANIFEST).exists() for location in locations]


def use(root, location, capacity=None):
    return held(root, location.uri, location, capacity=capacity)


def test_an_entrys_path_is_the_hash_of_its_uri_without_a_last_slash():
    expected = hashlib.sha256(b"s3://bucket/a").hexdigest()[:24] + "/model"

    assert entry_path("s3://bucket/a") == entry_path("s3://bucket/a/") == expected


@pytest.mark.parametrize("fault", ["missing", "short", "bad manifest", "stored anew"])
def test_an_entry_that_is_not_the_stored_artifact_is_fetched_again(root, stored, fault):
    location = stored("a")
    folder = fill(root, location)
    files, inode = location.files, folder.stat().st_ino
    if fault == "missing":
        (folder / "model.safetensors").unlink()
    elif fault == "short":
        (folder / "model.safetensors").write_bytes(b"x")
    elif fault == "bad manifest":
        (folder / MANIFEST).write_bytes(b"{")
    else:
        files = store_artifact(location, key="other", weights="model.gguf")

    assert holds(fill(root, location), files)
    assert folder.stat().st_ino == inode, "running pods have this very folder mounted"


def test_a_missing_artifact_leaves_nothing_in_the_cache(root, tmp_path):
    with pytest.raises(PermanentError, match="no complete artifact"):
        fill(root, open_location(str(tmp_path / "nothing")))
    assert list(root.iterdir()) == []


def test_the_least_recently_used_entry_that_nobody_holds_makes_room(root, stored):
    oldest, old, recent, new = map(stored, "abcd")
    foreign = [root / "lost+found" / "file", root / ("0" * 24) / "file"]
    for path in foreign:
        path.parent.mkdir(parents=True)
        path.write_bytes(bytes(200_000))

    with use(root, oldest):
        for age, location in enumerate((recent, old, oldest)):
            os.utime(fill(root, location), (1000 - age, 1000 - age))
        with use(root, new, capacity=350_000):
            assert cached(root, oldest, old, recent, new) == [True, False, True, True]
    assert not (root / entry_path(old.uri)).parent.exists()
    assert all(path.exists() for path in foreign)


def test_the_volumes_free_space_counts_too(root, stored, monkeypatch):
    old, new = map(stored, "ab")
    fill(root, old)

    def usage(path):
        used = sum(file.stat().st_size for file in root.rglob("*") if file.is_file())
        return SimpleNamespace(total=150_000, free=150_000 - used)

    monkeypatch.setattr("shutil.disk_usage", usage)

    with use(root, new):
        assert cached(root, old, new) == [False, True]


@pytest.fixture
def small_volume(root):
    root.mkdir()
    command = ["mount", "-t", "tmpfs", "-o", "size=1m", "tmpfs", root]
    if sys.platform != "linux" or subprocess.run(command, capture_output=True).returncode:
        pytest.skip("mounting a small volume takes root on Linux")
    yield
    subprocess.run(["umount", root], check=True)


def test_a_volume_with_no_byte_free_evicts(root, stored, small_volume):
    old, new = stored("a", size=600_000), stored("b", size=500_000)
    fill(root, old)
    with pytest.raises(OSError, match="No space"):
        (root / "foreign").write_bytes(bytes(MIB))

    with use(root, new) as entry:
        assert holds(entry.model, new.files)
    assert (cached(root, old), (root / "foreign").exists()) == ([False], True)


def test_nothing_is_evicted_for_an_artifact_that_cannot_fit(root, stored):
    used, idle, huge = stored("a"), stored("b"), stored("c", size=300_000)
    fill(root, idle)

    sizes = r"needs 0\.3 MB, and at most 0\.2 MB .* use 0\.1 MB"
    with use(root, used), pytest.raises(PermanentError, match=sizes) as refusal:
        use(root, huge, capacity=300_000).__enter__()

    assert "PADDOCK_MODEL_CACHE_CLAIM" in refusal.value.hint
    assert (cached(root, used, idle), len(list(root.iterdir()))) == ([True, True], 2)


def test_eviction_waits_for_a_holder_and_then_leaves_nothing(root, stored, monkeypatch):
    monkeypatch.setattr(cache, "HOLDER_PATIENCE_SECONDS", 0.1)
    location = stored("a")
    evict(root, location.uri)

    with use(root, location) as entry:
        with pytest.raises(PaddockError, match="still uses it") as refusal:
            evict(root, location.uri)
        assert not isinstance(refusal.value, PermanentError)
        assert holds(entry.model, location.files)
    evict(root, location.uri)

    assert list(root.iterdir()) == []


@slow
def test_holders_and_evictions_that_race_never_take_files_from_a_holder(root, stored, monkeypatch):
    monkeypatch.setattr("paddock.store.locks.POLL_SECONDS", 0)
    monkeypatch.setattr(cache, "POLL_SECONDS", 0)
    location = stored("a", size=1000)

    def churn(_):
        for _ in range(25):
            with use(root, location) as entry:
                files = location.files.items()
                assert all((entry.model / name).read_bytes() == data for name, data in files)
            evict(root, location.uri)

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(churn, range(4)))

    assert list(root.iterdir()) == []


@slow
def test_a_second_replica_reads_no_weights_and_teardown_leaves_nothing(root, in_s3, start_holder):
    location = in_s3()
    first = start_holder(location)
    wait_for(first.ready.exists, "the first holder")
    second = start_holder(location)
    wait_for(second.ready.exists, "the second holder")

    assert holds(root / entry_path(location.uri), location.files)
    assert (first.link.answered > 4 * MIB, second.link.answered < 5000) == (True, True)

    for holder in (first, second):
        holder.process.terminate()
        assert holder.process.wait(5) == 0
    paddock("cache", "evict", location.uri, root)
    assert list(root.iterdir()) == []


@slow
def test_a_complete_entry_serves_while_the_store_is_silent(root, in_s3, s3_server, monkeypatch):
    monkeypatch.setattr(cache, "STORE_PATIENCE_SECONDS", 0.2)
    location = in_s3()
    fill(root, location)

    with Proxy(s3_server.port) as link:
        link.spoil("stall")
        folder = fill(root, open_location(location.uri, S3Server(link.port).client))

    assert holds(folder, location.files)


@slow
def test_a_waiting_holder_takes_over_from_one_that_dies(root, in_s3, start_holder):
    location = in_s3()
    first = start_holder(location, stall_at=MIB)
    wait_for(lambda: first.link.mode, "the stall")
    second = start_holder(location)
    wait_for(lambda: "Waiting for another fetch" in second.log.read_text(), "the second holder")
    assert (second.link.answered < 5000, second.ready.exists()) == (True, False)

    first.process.kill()

    wait_for(second.ready.exists, "the takeover")
    assert holds(root / entry_path(location.uri), location.files)


@slow
def test_room_is_promised_to_one_fetch_until_it_ends(root, in_s3, start_holder):
    one, other, capacity = in_s3(), in_s3(), ("--capacity", 6 * MIB)
    first = start_holder(one, *capacity, stall_at=MIB)
    wait_for(lambda: first.link.mode, "the stall")

    refused = start_holder(other, *capacity)
    assert refused.process.wait(60) == 1
    assert "too full" in json.loads(refused.result.read_text())["error"]["message"]

    first.process.terminate()
    assert first.process.wait(5) == 0
    wait_for(start_holder(other, *capacity).ready.exists, "the room")


def test_a_half_fetched_entry_is_evicted_too(root, stored, small_blocks):
    cut, new = map(stored, "ab")
    read_into = cut.read_into

    def most_of_it(file, start, buffer, stop):
        if start >= 90_000:
            raise PaddockError("cut")
        read_into(file, start, buffer, stop)

    cut.read_into = most_of_it
    with pytest.raises(PaddockError, match="cut"):
        fill(root, cut)

    with use(root, new, capacity=150_000) as entry:
        assert list(root.iterdir()) == [entry.path]
