"""The S3 store against SeaweedFS. Faults that it does not have are put in by botocore's hooks."""

import io
import os
import subprocess
import sys
from contextlib import nullcontext
from types import SimpleNamespace

import pytest
from botocore.awsrequest import AWSResponse
from botocore.config import Config
from botocore.response import StreamingBody
from urllib3.exceptions import ProtocolError, SSLError

from paddock.errors import InputError, PaddockError, PermanentError
from paddock.store.fetch import fetch, find_artifact
from paddock.store.journal import JOURNAL
from paddock.store.location import open_location
from paddock.store.manifest import MANIFEST, read_manifest
from paddock.store.s3_bucket import client_config, content_md5
from paddock.store.s3_upload import part_size
from paddock.store.stream import literal_job, stream
from tests.support.command import paddock_json
from tests.support.hub import Throttle
from tests.support.models import write_model
from tests.support.proxy import Proxy
from tests.support.s3 import ADMIN, WRITER, S3Server
from tests.support.servers import wait_for

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def large(tmp_path_factory):
    """Each of its two shards takes several parts."""
    sizes = {"hidden_size": 1024, "intermediate_size": 4096}
    return write_model(tmp_path_factory.mktemp("large"), shards=2, **sizes)


@pytest.fixture
def client(s3_server):
    return s3_server.client()


@pytest.fixture
def store(s3_server, client):
    return open_location(s3_server.new_uri(), lambda: client)


@pytest.fixture
def bucket(store):
    return store.uri.split("/")[2]


def open_uploads(client, bucket):
    return client.list_multipart_uploads(Bucket=bucket).get("Uploads", [])


def answer(client, operation, status, document):
    def respond(**_):
        return SimpleNamespace(status_code=status), document

    client.meta.events.register(f"before-call.s3.{operation}", respond)


def test_an_artifact_goes_to_a_new_bucket_and_comes_back_the_same(
    tmp_path, large, run, dest, store, client, bucket
):
    assert (store.children(), read_manifest(store)) == ([], None)
    run(large)

    assert run(large, store).uri == f"s3://{bucket}/models/"
    assert run(large, store).cache_hit

    fetch(find_artifact(store), tmp_path / "copy")
    assert store.sizes().keys() == {path.name for path in dest.iterdir()}
    for path in dest.iterdir():
        assert (tmp_path / "copy" / path.name).read_bytes() == path.read_bytes()
    assert open_uploads(client, bucket) == []


def test_a_killed_prepare_resumes_and_leaves_no_upload_open(
    hub, large, s3_server, store, client, bucket
):
    hub.add("org/model", large)
    client.create_bucket(Bucket=bucket)
    first, second = sorted(path.name for path in large.glob("*.safetensors"))
    hub.held.add(second)
    command = [sys.executable, "-m", "paddock", "prepare", "org/model", store.uri]
    with subprocess.Popen(command, env={**os.environ, **s3_server.env}) as process:
        try:
            wait_for(lambda: f'"{first}":' in str(store.read_bytes(JOURNAL)), "the first shard")
            wait_for(lambda: open_uploads(client, bucket), "the second shard's upload")
        finally:
            process.kill()
    hub.held.clear()
    assert read_manifest(store) is None

    resumed = paddock_json("prepare", "org/model", store.uri, env=s3_server.env)

    assert resumed["bytes_read"] == (large / second).stat().st_size
    assert open_uploads(client, bucket) == []
    assert read_manifest(store).bytes == resumed["bytes"]


def test_a_stopped_prepare_aborts_its_own_upload(large, run, store, client, bucket):
    def stop(done, total):
        if done > total / 3:
            assert open_uploads(client, bucket)
            raise TimeoutError

    with pytest.raises(TimeoutError):
        run(large, store, progress=stop)
    assert (open_uploads(client, bucket), read_manifest(store)) == ([], None)


def test_a_part_that_fails_leaves_no_manifest_and_no_upload(large, run, store, client, bucket):
    answer(client, "UploadPart", 500, {"Error": {"Code": "InternalError", "Message": "no"}})

    # Both shards are on their way at once, so either may be the first to fail.
    with pytest.raises(PaddockError, match=r"0000[12]-of-00002\.safetensors: .* InternalError"):
        run(large, store)
    assert (open_uploads(client, bucket), read_manifest(store)) == ([], None)


def interrupted(run, model, store, client, bucket):
    """Leave what a killed prepare leaves: a journal, and an upload of a file that it names."""

    def stop(done, total):
        if store.read_bytes(JOURNAL):
            raise TimeoutError

    with pytest.raises(TimeoutError):
        run(model, store, progress=stop)
    client.create_multipart_upload(Bucket=bucket, Key="models/model.safetensors")


@pytest.mark.parametrize("then", ["retried", "rolled back"])
def test_uploads_are_found_on_a_server_that_lists_them_only_by_key(
    model, run, store, s3_server, client, bucket, then
):
    def like_minio(params, **_):
        params["Prefix"] += "nothing" * params["Prefix"].endswith("/")

    client.meta.events.register("before-parameter-build.s3.ListMultipartUploads", like_minio)
    interrupted(run, model, store, client, bucket)

    run(model, store) if then == "retried" else store.delete_all()

    assert open_uploads(s3_server.client(), bucket) == []


def test_the_right_to_list_uploads_is_missed_only_after_a_kill(
    model, run, store, client, bucket, caplog
):
    answer(client, "ListMultipartUploads", 403, {"Error": {"Code": "AccessDenied"}})
    run(model, store)
    store.delete_all()
    assert "s3:ListBucketMultipartUploads" not in caplog.text

    interrupted(run, model, store, client, bucket)
    run(model, store)

    assert "s3:ListBucketMultipartUploads" in caplog.text


def test_a_429_is_retried(store, client, monkeypatch):
    monkeypatch.setattr("paddock.store.s3_bucket.FIRST_PAUSE", 0.001)
    body = SimpleNamespace(stream=lambda: [b"<Error><Code>TooManyRequests</Code></Error>"])
    refusals = [AWSResponse(store.uri, 429, {}, body) for _ in range(3)]
    client.meta.events.register(
        "before-send.s3.PutObject", lambda **_: refusals.pop() if refusals else None
    )

    store.write_bytes("file", b"x")

    assert (refusals, store.read_bytes("file")) == ([], b"x")


@pytest.mark.parametrize("completed", [True, False])
def test_an_upload_that_is_gone_counts_only_if_it_became_the_object(
    large, run, store, s3_server, client, completed
):
    other = s3_server.client()

    def complete_first(params, **_):
        other.complete_multipart_upload(**params)

    if completed:
        event = "before-parameter-build.s3.CompleteMultipartUpload"
        client.meta.events.register(event, complete_first)
    answer(client, "CompleteMultipartUpload", 404, {"Error": {"Code": "NoSuchUpload"}})

    with nullcontext() if completed else pytest.raises(PaddockError, match="NoSuchUpload"):
        run(large, store)
    assert (read_manifest(store) is not None) is completed


def test_a_download_that_breaks_off_resumes_at_the_byte_it_reached(
    tmp_path, model, run, store, client
):
    run(model, store, "none")
    starts = []

    def cut_short(parsed, **_):
        if parsed["ContentLength"] > 50_000:
            starts.append(int(parsed["ContentRange"].split()[1].partition("-")[0]))
            part = io.BytesIO(parsed["Body"].read()[:50_000])
            parsed["Body"] = StreamingBody(part, parsed["ContentLength"])

    client.meta.events.register("after-call.s3.GetObject", cut_short)

    fetch(find_artifact(store), tmp_path / "copy")

    name = "model.safetensors"
    assert (tmp_path / "copy" / name).read_bytes() == (model / name).read_bytes()
    assert starts == [0, 50_000, 100_000, 150_000]


@pytest.mark.parametrize("error", [ProtocolError, SSLError])
def test_a_small_file_whose_body_breaks_off_is_read_again(store, client, error):
    store.write_bytes("file", b"x")
    faults = [error("broken")] * 2

    def break_off(*_):
        raise faults.pop()

    def spoil(parsed, **_):
        if faults:
            parsed["Body"] = StreamingBody(SimpleNamespace(read=break_off), 1)

    client.meta.events.register("after-call.s3.GetObject", spoil)

    assert (store.read_bytes("file"), faults) == (b"x", [])


def test_a_part_may_take_longer_to_send_than_a_connection_may_to_open(s3_server):
    data, pace = bytes(8 << 20), Throttle(3e6).take
    with Proxy(s3_server.port, pace=pace) as link:
        config = client_config(Config(connect_timeout=1, retries={"total_max_attempts": 1}))
        client = S3Server(link.port).client(config=config)
        store = open_location(s3_server.new_uri(), lambda: client)
        stream([literal_job("file", data + b"x")], store)

        assert store.sizes() == {"file": len(data) + 1}


def test_a_connections_own_config_is_laid_over_ours():
    config = client_config(Config(s3={"addressing_style": "path"}, read_timeout=5))

    assert (config.read_timeout, config.request_checksum_calculation) == (5, "when_required")
    assert config.s3 == {"addressing_style": "path", "payload_signing_enabled": False}


def test_a_key_that_a_batch_failed_to_delete_by_chance_is_tried_again(store, client):
    store.write_bytes("file", b"x")
    failure = {"Errors": [{"Key": "models/file", "Code": "InternalError"}]}
    answers = [(SimpleNamespace(status_code=200), failure)]
    client.meta.events.register(
        "before-call.s3.DeleteObjects", lambda **_: answers.pop() if answers else None
    )

    store.delete(["file"])

    assert (store.sizes(), answers) == ({}, [])


def test_listings_go_past_one_page(store, client, bucket):
    def small_pages(params, model, **_):
        if model.name.startswith("List"):
            params["MaxUploads" if "Uploads" in model.name else "MaxKeys"] = 2

    client.meta.events.register("before-parameter-build.s3", small_pages)
    for number in range(13):
        store.write_bytes(f"{number}/file", b"x")
        client.create_multipart_upload(Bucket=bucket, Key=f"models/{number}/open")
    assert len(store.children()) == 13

    store.delete_all()

    assert (store.sizes(), open_uploads(client, bucket)) == ({}, [])


def test_a_plain_bucket_needs_no_right_to_delete_versions(store, client):
    store.write_bytes("weights", b"x")
    sent = []
    client.meta.events.register(
        "before-send.s3.DeleteObjects", lambda request, **_: sent.append(request.body)
    )

    store.delete_all()

    assert [b"VersionId" in body for body in sent] == [False]


def test_a_prefix_with_other_objects_is_refused(model, run, store):
    store.write_bytes("notes.txt", b"mine")

    with pytest.raises(InputError, match=r"notes\.txt"):
        run(model, store)
    assert store.sizes() == {"notes.txt": 4}


def test_delete_all_takes_the_manifest_first_and_spares_a_longer_prefix(
    model, run, store, client, bucket
):
    for name in ("m-v1", "m-v10"):
        run(model, store.child(name))
        client.create_multipart_upload(Bucket=bucket, Key=f"models/{name}/open")
    seen = []

    def before_batch(request, **_):
        checksum_is_right = request.headers["Content-MD5"] == content_md5(request.body).encode()
        seen.append((store.child("m-v1").read_bytes(MANIFEST), checksum_is_right))

    client.meta.events.register("before-send.s3.DeleteObjects", before_batch)

    store.child("m-v1").delete_all()

    assert seen == [(None, True)]
    assert store.children() == ["m-v10"]
    assert [upload["Key"] for upload in open_uploads(client, bucket)] == ["models/m-v10/open"]


def test_delete_all_goes_past_one_batch(store, monkeypatch):
    monkeypatch.setattr("paddock.store.s3._BATCH", 2)
    for number in range(13):
        store.write_bytes(f"deep/{number}", b"x")

    store.delete_all()

    assert store.sizes() == {}


def test_delete_all_leaves_no_version_or_marker(model, run, store, client, bucket):
    client.create_bucket(Bucket=bucket)
    client.put_bucket_versioning(Bucket=bucket, VersioningConfiguration={"Status": "Enabled"})
    run(model, store)
    assert client.list_object_versions(Bucket=bucket)["DeleteMarkers"]

    store.delete_all()

    assert not {"Versions", "DeleteMarkers"} & client.list_object_versions(Bucket=bucket).keys()


def test_delete_all_works_where_versions_cannot_be_listed(store, client):
    store.write_bytes("weights", b"x")
    answer(client, "ListObjectVersions", 501, {"Error": {"Code": "NotImplemented"}})

    store.delete_all()

    assert store.sizes() == {}


def test_delete_all_of_a_missing_bucket_is_done(store, client, bucket):
    store.delete_all()

    assert bucket not in [entry["Name"] for entry in client.list_buckets()["Buckets"]]


@pytest.mark.parametrize(
    ("operation", "status", "document", "message"),
    [
        ("DeleteObjects", 200, {"Errors": [{"Key": "k", "Code": "AccessDenied"}]}, "AccessDenied"),
        ("DeleteObjects", 200, {}, "still not empty"),
        ("ListObjectVersions", 500, {"Error": {"Code": "InternalError"}}, "Cannot list"),
    ],
)
def test_delete_all_never_claims_more_than_it_did(
    store, client, operation, status, document, message
):
    store.write_bytes("weights", b"x")
    answer(client, operation, status, document)

    with pytest.raises(PaddockError, match=message):
        store.delete_all()


def test_a_missing_bucket_is_created_where_the_server_does_not_do_that(store, client, bucket):
    def refuse_until_created(**_):
        if bucket not in [entry["Name"] for entry in client.list_buckets()["Buckets"]]:
            return SimpleNamespace(status_code=404), {"Error": {"Code": "NoSuchBucket"}}
        return None

    client.meta.events.register("before-call.s3.PutObject", refuse_until_created)

    store.write_bytes("file", b"x")

    assert store.read_bytes("file") == b"x"


def test_a_bucket_that_may_not_be_created_is_explained(s3_server, client):
    writer = s3_server.client(WRITER)
    # SeaweedFS answers a write to a missing bucket in its own way. This is how AWS does.
    answer(writer, "PutObject", 404, {"Error": {"Code": "NoSuchBucket"}})

    with pytest.raises(PermanentError, match="does not exist, and creating it was refused"):
        open_location(s3_server.new_uri(), lambda: writer).write_bytes("file", b"x")


def test_a_wrong_secret_is_permanent_and_not_shown(s3_server, model, run):
    location = open_location("s3://ready/x", lambda: s3_server.client((ADMIN[0], "wrong-secret")))

    with pytest.raises(PermanentError, match="SignatureDoesNotMatch") as refusal:
        run(model, location)
    assert "wrong-secret" not in refusal.value.message


def test_parts_grow_so_that_a_huge_file_stays_within_the_limit():
    assert part_size(10**12) * 10_000 >= 10**12
