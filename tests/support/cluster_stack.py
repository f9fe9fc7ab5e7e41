"""Airflow and the gateway on the Kubernetes platform, with S3, a Hub and the stand-in node."""

import contextlib
import sys

from paddock.store.location import open_location
from tests.support import stub_engine
from tests.support.cluster import api_server
from tests.support.hub import Hub
from tests.support.node import stand_in_node
from tests.support.pod_process import as_installed
from tests.support.stack import local_stack


def with_stub_engine(command):
    """As `as_installed`, but a model with `stub` in its name gets the quick stub engine."""
    if command[1] == "serve" and any("name=" in word and "stub" in word for word in command):
        port = next(word for word in command if word.startswith("--port=")).partition("=")[2]
        return [sys.executable, stub_engine.__file__, port, command[2]]
    return as_installed(command)


def put_secrets(api, s3, hub):
    api.put_secret("paddock-prepare", s3.env | hub.env)
    api.put_secret("paddock-models", s3.env)


@contextlib.contextmanager
def cluster_stack(folder, s3, database_url, **env):
    """A `Stack` that also has `api`, `node`, `hub` and `store`."""
    with api_server() as api, Hub() as hub, stand_in_node(api, with_stub_engine) as node:
        put_secrets(api, s3, hub)
        ours = {"PADDOCK_STORE": s3.new_uri(), "PADDOCK_DATABASE_URL": database_url}
        # The stand-in node runs no sidecars.
        ours["PADDOCK_ADAPTER_MODE"] = "merge"
        env = api.env | s3.env | hub.env | ours | {"PADDOCK_MODELS_DIR": ""} | env
        with local_stack(folder, **env) as stack:
            stack.api, stack.node, stack.hub = api, node, hub
            stack.store = open_location(env["PADDOCK_STORE"], s3.client).child("artifacts")
            yield stack
