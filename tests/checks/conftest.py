import pytest

from paddock.installation import Installation
from tests.support.fixtures import put_deployed
from tests.support.stack import SMALL
from tests.support.stub_engine import stub_engine


@pytest.fixture
def configure(monkeypatch):
    """Sets `PADDOCK_*` variables, and returns an installation that has read them."""

    def configure(**settings):
        for name, value in settings.items():
            monkeypatch.setenv(f"PADDOCK_{name.upper()}", str(value))
        return Installation()

    return configure


@pytest.fixture
def guard(configure):
    """The judge: a guard model to which only the word `nitwit` is unsafe."""

    def answer(body):
        return ["unsafe\nS10" if "nitwit" in body["messages"][-1]["content"] else "safe"]

    with stub_engine(answer=answer) as server:
        configure(safety_judge="guard", safety_judge_url=server.url)
        yield server


@pytest.fixture
def deploy(tmp_path):
    """Records a model that is served at a URL, and returns its id."""

    def deploy(url, **params):
        ledger, params = Installation().ledger, {**SMALL, **params}
        return put_deployed(ledger, tmp_path / "tokenizer", url, generation_params=params)

    return deploy
