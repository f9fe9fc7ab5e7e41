import importlib
import os
from collections import Counter

import pytest
from hypothesis import settings

from paddock.processes.daemon import share_cores

for name in [name for name in os.environ if name.startswith(("PADDOCK_", "AIRFLOW"))]:
    del os.environ[name]
os.environ.update(AWS_EC2_METADATA_DISABLED="true", HF_HUB_DISABLE_TELEMETRY="1", DO_NOT_TRACK="1")
share_cores()
# It reads the environment once, which must not be while a test points it at a Hub of its own.
importlib.import_module("huggingface_hub.constants")
settings.register_profile("quick", max_examples=20)

pytest_plugins = [
    "tests.support.servers",
    "tests.support.s3",
    "tests.support.hub",
    "tests.support.fixtures",
    "tests.support.cluster",
    "tests.support.evaluating",
]


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    """Each test has a Paddock home of its own."""
    monkeypatch.setenv("PADDOCK_HOME", str(tmp_path / "home"))
    return tmp_path / "home"


@pytest.fixture(scope="session")
def smollm():
    """The folder of a real chat model, from the Hub's cache."""
    from huggingface_hub import snapshot_download

    patterns = ["*.json", "*.txt", "model.safetensors"]
    return snapshot_download("HuggingFaceTB/SmolLM2-135M-Instruct", allow_patterns=patterns)


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        if {"start_gateway", "stub"} & set(item.fixturenames):
            item.add_marker(pytest.mark.slow)
    # The longest files go first, so that no worker is left alone with them at the end.
    sizes = Counter(item.path for item in items)
    items.sort(key=lambda item: (item.path.parent.name != "end_to_end", -sizes[item.path]))
