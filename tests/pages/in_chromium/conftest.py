from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.browser import chromium, sign_in, watched_page
from tests.support.models import write_model
from tests.support.stub_engine import stub_engine


@pytest.fixture(scope="module")
def browser():
    with chromium() as browser:
        yield browser


@pytest.fixture
def stub():
    """Started from another thread, since Playwright's event loop is running in this one."""
    engine = stub_engine()
    with ThreadPoolExecutor(1) as thread:
        yield thread.submit(engine.__enter__).result()
        thread.submit(engine.__exit__, None, None, None).result()


@pytest.fixture
def gateway(start_gateway, tmp_path):
    write_model(tmp_path / "models" / "acme/tiny")
    return start_gateway(models_dir=tmp_path / "models")


@pytest.fixture
def stranger(browser, gateway):
    with watched_page(browser, base_url=gateway.url) as page:
        yield page


@pytest.fixture
def page(stranger, gateway):
    sign_in(stranger, gateway.url, gateway.token("root", "admin"))
    return stranger
