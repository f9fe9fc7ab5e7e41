"""`paddock fetch`, from a folder and from SeaweedFS."""

import json
import os
import resource
import subprocess
import sys
from types import SimpleNamespace

import pytest

from paddock.errors import InputError, PaddockError, PermanentError
from paddock.store.fetch import WORK, fetch, find_artifact
from paddock.store.location import open_location
from paddock.store.manifest import MANIFEST
from paddock.store.reader import MIB
from tests.support.artifacts import holds, store_artifact
from tests.support.command import paddock, paddock_json
from tests.support.proxy import Proxy
from tests.support.s3 import READER, S3Server
from tests.support.servers import running, wait_for

WEIGHTS = "model.safetensors"
LARGE = 200 * MIB
slow = pytest.mark.slow


@pytest.fixture
def source(tmp_path):
    return open_location(str(tmp_path / "store"))


@pytest.fixture(scope="module")
def large(s3_server):
    """More than is ever in flight, so that a cut leaves a part of it on the disk."""
    location = open_location(s3_server.new_uri(), s3_server.client)
    return SimpleNamespace(uri=location.uri, files=store_artifact(location, LARGE))


@pytest.fixture
def link(s3_server):
    with Proxy(s3_server.port) as proxy:
        proxy.env = S3Server(proxy.port).env
        yield proxy


def bring(source, dest):
    return fetch(find_artifact(source), dest)


def cut_off(source, dest, monkeypatch):
    """Leave the first half of the weights, and return that partial file."""
    read_into = source.read_into

    def first_half(file, start, buffer, stop):
        if start >= 50_000:
            raise PaddockError("cut")
        read_into(file, start, buffer, stop)

    with monkeypatch.context() as patch:
        patch.setattr(source, "read_into", first_half)
        with pytest.raises(PaddockError, match="cut"):
            bring(source, dest)
    assert not (dest / MANIFEST).exists()
    return max((dest / WORK).iterdir(), key=lambda path: path.stat().st_size)


def test_other_users_can_read_the_copy_whatever_the_umask(source, dest, small_blocks):
    files = store_artifact(source)
    umask = os.umask(0o077)
    try:
        bring(source, dest / "deep")
    finally:
        os.umask(umask)

    assert holds(dest / "deep", files)
    assert not (dest / "deep" / WORK).exists()
    for path in (dest, *dest.rglob("*")):
        assert path.stat().st_mode & 0o777 == (0o755 if path.is_dir() else 0o644)


@pytest.mark.parametrize(
    ("spoil", "read"),
    [
        (lambda data: data, 50_000),
        (lambda data: data[:12_345], 87_655),
        (lambda data: bytes(len(data)), 150_000),
        (lambda data: data * 3, 100_000),
    ],
    ids=["whole", "cut inside a block", "zeroed by a power cut", "too long"],
)
def test_a_partial_file_is_kept_only_if_it_proves_right(
    source, dest, small_blocks, monkeypatch, spoil, read
):
    files = store_artifact(source)
    partial = cut_off(source, dest, monkeypatch)
    partial.write_bytes(spoil(partial.read_bytes()))

    assert bring(source, dest) in (read, read + len(files["config.json"]))
    assert holds(dest, files)


def test_a_cut_off_fetch_of_something_else_leaves_nothing(source, dest, small_blocks, monkeypatch):
    store_artifact(source.child("a"))
    cut_off(source.child("a"), dest, monkeypatch)
    files = store_artifact(source.child("b"), seed=1, key="b", weights="other.gguf")

    bring(source.child("b"), dest)

    assert holds(dest, files)


def test_only_files_that_are_missing_or_changed_are_read_again(source, dest):
    files = store_artifact(source)
    bring(source, dest)
    assert bring(source, dest) == 0

    (dest / "config.json").unlink()
    assert bring(source, dest) == 2

    files = store_artifact(source, seed=1)
    assert bring(source, dest) == 100_000
    assert holds(dest, files)


def test_a_strangers_files_stay(source, dest):
    files = store_artifact(source)
    dest.mkdir()
    (dest / "notes.txt").write_bytes(b"mine")
    (dest / "config.json").write_bytes(b"mine too")

    with pytest.raises(InputError, match=r"config\.json that Paddock did not put there"):
        bring(source, dest)
    assert holds(dest, {"notes.txt": b"mine", "config.json": b"mine too"})

    (dest / "config.json").unlink()
    bring(source, dest)
    assert holds(dest, files | {"notes.txt": b"mine"})


def test_another_artifact_is_not_replaced(source, dest):
    store_artifact(source)
    theirs = store_artifact(open_location(str(dest)), seed=1, key="other")

    with pytest.raises(InputError, match="another artifact"):
        bring(source, dest)
    assert holds(dest, theirs)


def test_a_damaged_artifact_is_not_fetched_onto_itself(source):
    files = store_artifact(source) | {WEIGHTS: b"short"}
    source.write_bytes(WEIGHTS, b"short")

    with pytest.raises(InputError, match="the stored artifact itself"):
        bring(source, source.path)
    assert holds(source.path, files)


def test_a_file_is_no_destination(source, dest):
    store_artifact(source)
    dest.write_text("mine")

    with pytest.raises(InputError, match="Cannot write"):
        bring(source, dest)


def test_a_disk_that_is_too_small_is_refused_before_any_read(source, dest, monkeypatch):
    store_artifact(source)
    monkeypatch.setattr("shutil.disk_usage", lambda path: SimpleNamespace(total=9000, free=5000))

    with pytest.raises(PermanentError, match="100,002 bytes are needed, and 5,000 are free"):
        bring(source, dest)


@slow
def test_a_disk_that_fills_up_is_named(source, dest):
    store_artifact(source)

    result = subprocess.run(
        [sys.executable, "-B", "-m", "paddock", "fetch", source.uri, dest],
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (50_000, 50_000)),
        capture_output=True,
        text=True,
    )

    assert (result.returncode, "The disk is full" in result.stderr) == (1, True)


@slow
def test_a_killed_fetch_resumes_inside_a_file_and_then_reads_no_more(large, link, dest, tmp_path):
    command = [sys.executable, "-m", "paddock", "fetch", large.uri, dest]
    link.stall_at = LARGE - MIB
    with running(command, tmp_path / "log", env=os.environ | link.env) as process:
        wait_for(lambda: link.mode, "the stall")
        process.kill()
    kept = max(path.stat().st_size for path in (dest / WORK).iterdir())
    assert kept > 0
    assert not (dest / MANIFEST).exists()

    with Proxy(link.upstream[1]) as second:
        env = S3Server(second.port).env
        result = paddock_json("fetch", large.uri, dest, env=env)
        assert 0 <= result["bytes_read"] - (LARGE - kept) <= 2
        assert 0 < second.answered - result["bytes_read"] < 50_000
        assert holds(dest, large.files)

        second.answered = 0
        assert paddock_json("fetch", large.uri, dest, env=env)["bytes_read"] == 0
        assert second.answered < 5000


@slow
def test_fetches_into_one_folder_read_the_weights_once(large, link, dest):
    command = [sys.executable, "-m", "paddock", "fetch", large.uri, dest]

    processes = [subprocess.Popen(command, env=os.environ | link.env) for _ in range(3)]

    assert [process.wait() for process in processes] == [0, 0, 0]
    assert holds(dest, large.files)
    assert not (dest / WORK).exists()
    assert LARGE < link.answered < LARGE + 50_000


@slow
def test_a_fetch_needs_only_to_get_objects_and_no_heavy_library(s3_server, dest):
    location = open_location(s3_server.new_uri(), s3_server.client)
    files = store_artifact(location)
    keys = dict(zip(("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"), READER, strict=True))
    env = s3_server.env | keys | {"PYTHONPROFILEIMPORTTIME": "1"}

    result = paddock("fetch", location.uri, dest, env=env)

    assert (result.stdout, holds(dest, files)) == (f"{dest}\n", True)
    imported = {line.rpartition("|")[2].strip() for line in result.stderr.splitlines()}
    assert "botocore" in imported
    assert not imported & {"torch", "transformers", "airflow", "numpy", "sqlalchemy"}


def test_a_session_token_and_an_endpoint_come_from_the_environment(monkeypatch):
    for name, value in (S3Server(1).env | {"AWS_SESSION_TOKEN": "token"}).items():
        monkeypatch.setenv(name, value)
    location = open_location("s3://bucket/prefix")

    def look(request, **_):
        raise LookupError(request.url, request.headers["X-Amz-Security-Token"])

    location._bucket.client.meta.events.register("before-send.s3", look)
    with pytest.raises(LookupError) as seen:
        find_artifact(location)
    assert seen.value.args == (f"http://127.0.0.1:1/bucket/prefix/{MANIFEST}", b"token")


@slow
@pytest.mark.parametrize(
    ("fault", "cause", "permanent"),
    [
        ("wrong key", "InvalidAccessKeyId", True),
        ("no artifact", "holds no complete artifact", True),
        ("changed byte", "does not match its checksum", False),
        ("short file", "has changed in size", False),
        ("missing file", "NoSuchKey", False),
    ],
)
def test_a_failure_names_its_cause_in_the_result_file(
    s3_server, dest, tmp_path, fault, cause, permanent
):
    location, env = open_location(s3_server.new_uri(), s3_server.client), s3_server.env
    store_artifact(location)
    {
        "wrong key": lambda: env.update(AWS_ACCESS_KEY_ID="wrong"),
        "no artifact": location.delete_all,
        "changed byte": lambda: location.write_bytes(WEIGHTS, bytes(100_000)),
        "short file": lambda: location.write_bytes(WEIGHTS, bytes(10)),
        "missing file": lambda: location.delete([WEIGHTS]),
    }[fault]()

    paddock("fetch", location.uri, dest, "--result-file", tmp_path / "result", env=env, status=1)

    error = json.loads((tmp_path / "result").read_text())["error"]
    assert cause in error["message"]
    assert error["permanent"] is permanent
    assert not (dest / MANIFEST).exists()
    assert not (dest / WEIGHTS).exists()
