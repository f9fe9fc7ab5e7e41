import json

import pytest

from paddock.cli.client import GatewayClient
from paddock.cli.evaluations import every_row, follow, gate_report
from tests.support.evaluating import by_expected
from tests.support.stub_engine import stub_engine


class Bench:
    """Ada's model says `new`, Bob's says `old`, and the judge `big` prefers what is expected."""

    def __init__(self, gateway, engine, rival_engine, judge):
        self.gateway, self.engine, self.rival_engine, self.judge = (
            gateway,
            engine,
            rival_engine,
            judge,
        )
        self.ledger, self.ada = gateway.ledger, gateway.client("ada", "developer")
        self.new, self.old = self.model(engine.url), self.model(rival_engine.url, developer="bob")
        self.env = {"PADDOCK_URL": gateway.url, "PADDOCK_TOKEN": gateway.token("ada", "developer")}
        self.cli = GatewayClient(*self.env.values())

    def model(self, url, **fields):
        return self.gateway.deployed(url, generation_params={"best_of": 1}, **fields)

    def add_set(self, rows, name="s"):
        """A text stands for a row of its own that expects it, in the category of that name."""
        rows = [
            {"question": f"Question {n}", "expected": row, "category": row}
            if isinstance(row, str)
            else row
            for n, row in enumerate(rows)
        ]
        return self.ada.post("/sets", params={"name": name}, json=rows).raise_for_status().json()

    def start(self, rows=None, client=None, **fields):
        if rows is not None:
            self.add_set(rows)
        body = {"set": "s", "submission_ids": [self.new]} | fields
        return (client or self.ada).post("/evaluations", json=body)

    def evaluate(self, rows=None, **fields):
        started = self.start(rows, **fields)
        assert started.status_code == 202, started.text
        found = follow(self.cli, f"/evaluations/{(name := started.json()['evaluation_id'])}")
        assert found["status"] != "cancelled", found["reason"]
        return every_row(self.cli, name)

    def gate(self, rows=None, **fields):
        fields = {"kind": "gate", "against": self.old, "judge": "big"} | fields
        return gate_report(self.cli, self.evaluate(rows, **fields)["evaluation_id"])


@pytest.fixture
def bench(start_gateway, run_evaluations, stub):
    stub.answer = by_expected
    declared = json.dumps({"big": {"url": f"{stub.url}/v1", "model": "big-1"}})
    gateway = run_evaluations(start_gateway(endpoints=declared, reward_models="acme/reward"))
    with stub_engine(replies=["new"]) as engine, stub_engine(replies=["old"]) as rival:
        yield Bench(gateway, engine, rival, stub)
