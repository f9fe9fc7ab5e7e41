"""A real SeaweedFS on loopback."""

import contextlib
import json
import shutil
import socket
import tempfile
import uuid
from dataclasses import dataclass
from pathlib import Path

import pytest

from paddock.store.s3_bucket import client_config
from tests.support.needs import program
from tests.support.servers import running, wait_for

ADMIN = ("paddock-admin", "admin-secret-that-must-never-leak")
WRITER = ("paddock-writer", "writer-secret-that-must-never-leak")
"""May read, write and list, but not create a bucket."""
READER = ("paddock-reader", "reader-secret-that-must-never-leak")
"""May only get objects."""


@dataclass(frozen=True)
class S3Server:
    port: int

    @property
    def url(self):
        return f"http://127.0.0.1:{self.port}"

    @property
    def env(self):
        return {
            "AWS_ENDPOINT_URL": self.url,
            "AWS_ACCESS_KEY_ID": ADMIN[0],
            "AWS_SECRET_ACCESS_KEY": ADMIN[1],
            "AWS_DEFAULT_REGION": "us-east-1",
            "AWS_EC2_METADATA_DISABLED": "true",
        }

    def client(self, credentials=ADMIN, config=None):
        import boto3

        session = boto3.session.Session(*credentials, region_name="us-east-1")
        return session.client("s3", endpoint_url=self.url, config=config or client_config())

    def new_uri(self):
        """A prefix in a bucket that does not exist yet."""
        return f"s3://test-{uuid.uuid4().hex}/models"


def _free_ports(count):
    with contextlib.ExitStack() as stack:
        probes = [stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)]
        return [probe.getsockname()[1] for probe in probes]


@contextlib.contextmanager
def seaweedfs():
    weed = program("weed")
    folder = Path(tempfile.mkdtemp(prefix="paddock-s3-"))
    writing = ["Read", "Write", "List"]
    rights = {ADMIN: ["Admin", *writing], WRITER: writing, READER: ["Read"]}
    identities = [
        {"name": key, "credentials": [{"accessKey": key, "secretKey": secret}], "actions": actions}
        for (key, secret), actions in rights.items()
    ]
    (folder / "s3.json").write_text(json.dumps({"identities": identities}))
    parts = ("master", "volume", "filer", "s3")
    flags = [f"{part}.{kind}" for part in parts for kind in ("port", "port.grpc")]
    ports = dict(zip(flags, _free_ports(len(flags)), strict=True))
    command = [
        *(weed, "server", "-s3", f"-dir={folder}", f"-s3.config={folder}/s3.json"),
        *("-ip=127.0.0.1", "-ip.bind=127.0.0.1", "-s3.ip.bind=127.0.0.1", "-s3.port.iceberg=0"),
        *("-master.telemetry=false", "-master.volumeSizeLimitMB=1024", "-volume.max=1000"),
        *("-volume.preStopSeconds=0", "-volume.minFreeSpace=0"),
        *(f"-filer.localSocket={folder}/filer.sock", f"-s3.localSocket={folder}/s3.sock"),
        *(f"-{flag}={port}" for flag, port in ports.items()),
    ]
    server = S3Server(ports["s3.port"])

    def listens():
        assert process.poll() is None, (folder / "log").read_text()[-2000:]
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", server.port)) == 0

    try:
        with running(command, folder / "log", cwd=folder) as process:
            wait_for(listens, "SeaweedFS")
            client = server.client()
            client.create_bucket(Bucket="ready")
            client.put_object(Bucket="ready", Key="ready", Body=b"ready")
            try:
                yield server
            finally:
                # A clean shutdown takes many seconds, to save data that is about to be deleted.
                process.kill()
    finally:
        shutil.rmtree(folder, ignore_errors=True)


@pytest.fixture(scope="session")
def s3_server():
    with seaweedfs() as server:
        yield server
