import json

import pytest

from tests.support.command import paddock, paddock_json
from tests.support.stack import HELLO

pytestmark = pytest.mark.slow


@pytest.fixture
def env(gateway, run_evaluations):
    run_evaluations(gateway)
    return {"PADDOCK_URL": gateway.url, "PADDOCK_TOKEN": gateway.token("root", "admin")}


def test_imported_and_judged_votes_show_on_the_leaderboard(gateway, stub, env, tmp_path):
    first, second = gateway.deployed(stub.url), gateway.deployed(stub.url)
    votes, conversations = tmp_path / "votes.csv", tmp_path / "conversations.jsonl"
    votes.write_text(f"model_a,model_b,winner\n{first},{second},model_b\n")
    batch = paddock_json("battles", "import", votes, env=env)["batch"]
    rows = (json.dumps({"question": question}) for question in "abc")
    conversations.write_text("\r\n\r\n".join(rows), "utf-8-sig")
    stub.answer = lambda body: ["TIE" if "messages" in body else "Hello."]
    judge = ("--judge", "big", "--judge-url", stub.url, "--battles", 3)
    assert paddock_json("battles", "run", conversations, *judge, env=env)["ties"] == 3
    assert paddock_json("pin", second, env=env)["pinned"]
    top = paddock("leaderboard", env=env).stdout.splitlines()[1]
    assert all(text in top for text in (second, "25% import", "75% judge:big", "pinned"))
    assert paddock_json("battles", "void", batch, env=env)["votes"] == 1
    judged, imported = paddock("battles", "batches", env=env).stdout.splitlines()[1:]
    assert ("conversations.jsonl" in judged, "voided by root" in imported) == (True, True)
    assert paddock("battles", "show", judged.split()[0], env=env).stdout.count("a tie") == 3


def test_a_judged_run_names_a_bad_line_and_stops_when_battles_keep_failing(
    gateway, stub, env, tmp_path
):
    file = tmp_path / "conversations.jsonl"
    file.write_text(f'{json.dumps(HELLO)}\n\n{{"memroy": "x"}}\n')
    assert "line 3: memroy" in paddock("battles", "run", file, env=env, status=2).stderr
    file.write_text(json.dumps([{"question": str(n)} for n in range(500)]))
    gateway.deployed(stub.url), gateway.deployed(stub.url)
    stub.status = 500
    judge = ("--judge", "big", "--judge-url", stub.url)
    assert "out of memory" in paddock("battles", "run", file, *judge, env=env, status=1).stderr
    assert len(stub.bodies) < 200
