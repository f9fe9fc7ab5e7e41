"""A fetch with no keys, by way of the real signer and a real S3."""

import socket
import sys

import httpx
import pytest

from paddock.errors import PermanentError
from paddock.store.location import open_location
from paddock.store.reader import File
from tests.support.s3 import ADMIN
from tests.support.servers import free_port, running, wait_for

pytestmark = pytest.mark.slow
NAME = "a b+é%20?.bin"


@pytest.fixture(scope="module")
def signer(s3_server, tmp_path_factory):
    store, port = s3_server.new_uri(), free_port()
    for uri in (store, f"{store}-private"):
        open_location(uri, s3_server.client).write_bytes(NAME, b"weights")
    command = [sys.executable, "-m", "paddock", "cache", "sign", store, f"--port={port}"]
    log, env = tmp_path_factory.mktemp("signer") / "log", {"STORE_SIGNER_TOKEN": "right"}
    with running(command, log, env=s3_server.env | env), socket.socket() as probe:
        wait_for(lambda: probe.connect_ex(("127.0.0.1", port)) == 0, "the signer")
        yield store, f"http://127.0.0.1:{port}"


@pytest.fixture
def store(signer, s3_server, monkeypatch):
    monkeypatch.setenv("AWS_ENDPOINT_URL", s3_server.url)
    monkeypatch.setenv("STORE_SIGNER_URL", signer[1])
    monkeypatch.setenv("STORE_SIGNER_TOKEN", "right")
    return signer[0]


def test_a_pod_without_keys_reads_files_and_ranges(store):
    location = open_location(store)
    assert (location.read_bytes(NAME), location.read_bytes("absent")) == (b"weights", None)
    assert location.read_range(File(NAME, 7), 2, 3) == b"igh"


def test_it_cannot_write_and_neither_can_its_link(store, signer):
    with pytest.raises(PermanentError, match="AccessDenied"):
        open_location(store).write_bytes("new", b"other")
    url = f"{signer[1]}/{store.removeprefix('s3://')}/new"
    with httpx.Client(trust_env=False) as client:
        link = client.get(url, headers={"Authorization": "Bearer right"}).headers["Location"]
        assert client.put(link, content=b"other").status_code == 403
        assert client.delete(link).status_code == 403
    assert ADMIN[1] not in link


@pytest.mark.parametrize("outside", ["-private", "/../models-private"])
def test_nothing_outside_the_store_is_signed(store, outside):
    with pytest.raises(PermanentError, match="none of Paddock's stores"):
        open_location(store + outside).read_bytes(NAME)


def test_a_wrong_token_is_named(store, monkeypatch):
    monkeypatch.setenv("STORE_SIGNER_TOKEN", "wrong")
    with pytest.raises(PermanentError, match="STORE_SIGNER_TOKEN is wrong"):
        open_location(store).read_bytes(NAME)
