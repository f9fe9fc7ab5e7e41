"""Stub engines stand for the two models and for the judge."""

import csv
import io
import json
import time

import pytest

from paddock.cli.gate_views import as_markdown, as_text
from paddock.errors import PaddockError
from paddock.evaluation.abandoned import end_abandoned
from paddock.evaluation.runner import run_evaluation
from paddock.installation import Installation
from paddock.ledger.retention import prune
from paddock.ledger.state import changing
from tests.pages.reading import HOSTILE, browsing, parse, texts
from tests.support.command import paddock, paddock_json
from tests.support.servers import wait_for


def test_a_set_is_versioned_by_its_content_and_belongs_to_its_owner(bench, tmp_path):
    (file := tmp_path / "set.csv").write_text("question,__expected,note\nHi,contains: 30 days,x\n")
    added = paddock("sets", "add", "s", file, "--json", env=bench.env)
    assert (json.loads(added.stdout)["version"], "note" in added.stderr) == (1, True)
    assert [bench.add_set(rows)["version"] for rows in (["a"], ["a"], ["b"])] == [2, 2, 3]
    [row] = paddock_json("sets", "show", "s@1", env=bench.env)["conversations"]
    assert row["messages"] == [{"role": "user", "content": "Hi"}]
    assert row["assert"] == [{"type": "contains", "value": "30 days"}]
    bob = bench.gateway.client("bob", "developer")
    assert bob.post("/sets?name=s", content="question\nHi").status_code == 403
    assert bob.delete("/sets/s").status_code == 403
    assert (
        "set.jsonl, line 2"
        in bob.post("/sets?file=set.jsonl", content='{"question": "a"}\n{]').text
    )
    assert len(bench.ada.delete("/sets/s").json()["sets"]) == 3
    assert (bench.ada.get("/sets/s").status_code, bench.add_set(["c"])["version"]) == (404, 4)


def test_right_answers_need_no_judge_and_are_asked_greedily_and_once(bench):
    found = bench.evaluate(["new"] * 6 + ["old"] * 2, submission_ids=[bench.new, bench.old])
    assert [(each["score"], each["identical"]) for each in found["results"]] == [
        (0.75, 0),
        (0.25, 0),
    ]
    assert found["results"][0]["categories"]["old"]["failed"] == 2
    assert ({body["temperature"] for body in bench.engine.bodies}, bench.judge.bodies) == ({0}, [])
    row = found["rows"][7]
    assert (row["number"], row["reply"], row["rival_reply"], row["grade"]) == (
        8,
        "new",
        "old",
        "failed",
    )
    assert (bench.evaluate()["results"][0]["passed"], len(bench.engine.bodies)) == (6, 8)
    board = bench.ada.get("/leaderboard?set=s").json()["models"]
    assert [(r["submission_id"], r["scores"]["s"]["score"]) for r in board] == [
        (bench.new, 0.75),
        (bench.old, 0.25),
    ]
    assert "0.750" in paddock("evaluate", bench.new, "--set", "s", env=bench.env).stdout


def test_a_later_turn_follows_the_models_own_reply(bench):
    [row] = bench.evaluate([{"turns": ["One", "Two"], "expected": "new"}])["rows"]
    assert (row["reply"], row["grade"], len(bench.engine.bodies)) == ("new\n\nnew", "passed", 2)


def test_rows_are_filtered_and_exported(bench):
    bench.engine.replies, bench.engine.finish_reason = ["=new"], "length"
    name = bench.evaluate(["new", "other"])["evaluation_id"]
    shown = paddock("evaluations", "show", name, "--outcome=cut_off", "--csv", env=bench.env).stdout
    [row] = csv.DictReader(io.StringIO(shown[1:]))
    assert (row["number"], row["reply"], row["expected"]) == ("2", "'=new", "other")
    assert bench.ada.get(f"/evaluations/{name}?category=new").json()["total_rows"] == 1
    assert bench.gateway.client("bob", "developer").get(f"/evaluations/{name}").json()["rows"] == []


@pytest.mark.parametrize(
    ("rows", "fields", "cause"),
    [
        ([{"question": "Hi"}, "new"], {}, "1 rows have no `assert`"),
        (["new"], {"rubric": "Be kind."}, "only a judge can read a rubric"),
        ([{"question": "Hi"}], {"judge": "big"}, "the rows have no `expected`"),
    ],
)
def test_no_scorer_is_chosen_silently_for_what_it_cannot_read(bench, rows, fields, cause):
    assert cause in bench.start(rows, **fields).json()["detail"]


def test_a_reward_model_that_picked_the_replies_is_not_chosen_to_judge_them(bench):
    picked = bench.gateway.deployed(bench.engine.url, generation_params={"best_of": 2})
    assert "picked these replies" in bench.start([{"question": "Hi"}], against=picked).text


def test_a_gate_stops_when_it_is_clear_and_a_second_pays_for_nothing(bench):
    bench.ledger.reports.store(bench.new, "profile", {}, passed=False)
    report = bench.gate(["old"] * 40 + ["new"] * 160)
    assert (report["result"], report["asked"] < 80) == ("passed", True)
    assert report["categories"]["old"]["losses"] == report["losses"] > 0
    assert report["worst_losses"][0]["reason"] == "B is as expected."
    asked = [len(each.bodies) for each in (bench.judge, bench.engine, bench.rival_engine)]
    assert bench.gate()["wins"] == report["wins"]
    assert [len(each.bodies) for each in (bench.judge, bench.engine, bench.rival_engine)] == asked
    assert bench.ledger.battles.count() == 0


def test_a_repeated_row_is_no_new_evidence(bench):
    report = bench.gate([{"question": "Hi", "expected": "new"}] * 100)
    assert (report["result"], report["asked"], "99 rows repeat" in report["notes"][0]) == (
        "undecided",
        1,
        True,
    )


def test_an_equal_model_passes_only_with_a_margin(bench):
    bench.rival_engine.replies = ["new"]
    assert bench.gate(["new"] * 60)["result"] == "undecided"
    report = bench.gate(margin=0.1)
    assert (report["result"], report["identical"], bench.judge.bodies) == (
        "passed",
        report["asked"],
        [],
    )
    bench.new = bench.model(bench.judge.url)
    bench.judge.answer = None
    assert bench.gate(margin=0.1, judge=None)["result"] == "failed"


@pytest.mark.parametrize(
    ("verdict", "fault"),
    [("TIE", "always ties"), ("A", "picks a side"), ("Hm.", "failed on 8 of 8")],
)
def test_a_broken_judge_gives_an_error_and_no_verdict(bench, verdict, fault):
    bench.judge.answer = lambda body: [verdict]
    report = bench.gate(["new"] * 80, margin=0.1)
    assert (report["status"], report["result"], fault in report["reason"]) == (
        "failed",
        "undecided",
        True,
    )
    assert as_text(report).startswith("Error: ")


def test_a_server_that_is_down_gives_an_error_and_a_single_failure_is_a_loss(bench):
    bench.engine.refusals = [(400, {}, "too long")]
    report = bench.gate(["new"] * 8)
    assert (report["no_reply"], report["losses"], report["worst_losses"][0]["reply"]) == (
        1,
        1,
        None,
    )
    bench.engine.status = 500
    for model in (bench.new, bench.model("http://127.0.0.1:1")):
        report = bench.gate(["old"] * 40, submission_ids=[model])
        assert (report["status"], report["result"], report["losses"]) == ("failed", "undecided", 0)


def test_a_gate_waits_for_every_check_and_ends_at_its_timeout(bench):
    with changing(bench.ledger.database, bench.new) as change:
        bench.ledger.reports.expect(change, ["safety"])
    report = bench.gate(["new"] * 12, timeout=0)
    assert (report["result"], "safety" in report["reason"], bench.engine.bodies) == (
        "undecided",
        True,
        [],
    )
    for passed, result in ((False, "failed"), (True, "passed")):
        bench.ledger.reports.store(bench.new, "safety", {}, passed=passed)
        assert bench.gate()["result"] == result


def test_a_try_that_is_cut_short_loses_no_reply_and_a_cancel_stops_it(bench):
    bench.gateway.state.airflow.trigger = lambda *_: None
    name = bench.start(["new"] * 60).json()["evaluation_id"]
    bench.engine.answer = lambda body: (
        ["new"]
        if len(bench.engine.bodies) < 30
        else setattr(bench.engine, "resets", 999) or ["new"]
    )
    with pytest.raises(PaddockError, match="connection"):
        run_evaluation(Installation(), name)
    bench.engine.answer, bench.engine.resets, bench.engine.bodies = None, 0, []
    run_evaluation(Installation(), name)
    assert (
        bench.ledger.evaluations.get(name).results[0].passed,
        len(bench.engine.bodies) < 40,
    ) == (60, True)
    name = bench.start(["other"], greedy=False).json()["evaluation_id"]
    assert "is using" in bench.ada.delete("/sets/s").text
    assert (
        bench.gateway.client("bob", "developer").post(f"/evaluations/{name}/cancel").status_code
        == 403
    )
    assert bench.ada.post(f"/evaluations/{name}/cancel").json()["status"] == "cancelled"


def test_a_cancel_reaches_a_running_evaluation(bench):
    bench.engine.delay = 600
    name = bench.start(["new"] * 20).json()["evaluation_id"]
    wait_for(lambda: bench.engine.running == 8, "a full batch")
    bench.ada.post(f"/evaluations/{name}/cancel")
    wait_for(lambda: bench.engine.cancelled == 8, "its requests to end")


def test_the_sweep_ends_one_whose_run_has_gone(bench, monkeypatch):
    bench.gateway.state.airflow.trigger = lambda *_: None
    name = bench.start(["new"]).json()["evaluation_id"]
    monkeypatch.setattr("paddock.evaluation.abandoned.SAFE_SECONDS", -1)
    for state, status in (("alive", "pending"), ("absent", "failed")):
        end_abandoned(Installation(), lambda *_, state=state: state)
        assert bench.ledger.evaluations.get(name).status == status


def test_judged_battles_move_the_ratings_once_and_their_key_is_stored_nowhere(
    bench, tmp_path, home
):
    (file := tmp_path / "set.csv").write_text(
        "question,expected\n" + "".join(f"Q{n},new\n" for n in range(5))
    )
    env = bench.env | {
        "PADDOCK_TOKEN": bench.gateway.token("root", "admin"),
        "PADDOCK_JUDGE_API_KEY": "sesame",
    }
    options = ("battles", "run", file, "--judge=other", f"--judge-url={bench.judge.url}")
    first, again = paddock_json(*options, "--battles=8", env=env), paddock_json(*options, env=env)
    assert (first["wins"], first["repeated"], first["counted"]) == ({bench.new: 5}, 3, True)
    assert (again["battles"], again["repeated"], bench.ledger.battles.count()) == (0, 5, 5)
    assert bench.judge.keys == {"Bearer sesame"}
    stored = b"".join(path.read_bytes() for path in home.glob("ledger.db*"))
    assert b"sesame" not in stored + str(bench.gateway.triggered).encode()


def test_texts_expire_and_scores_stay(bench, tmp_path, monkeypatch):
    (file := tmp_path / "set.csv").write_text("question,expected\nA secret,old\n")
    options = ("--against", bench.old, "--conversations", file, "--judge=big")
    name = paddock_json("gate", bench.new, *options, env=bench.env, status=3)["gate_id"]
    later = time.time() + 31 * 86400
    monkeypatch.setattr(time, "time", lambda: later)
    erased = prune(bench.ledger.database, 90)
    assert [erased[k] for k in ("texts of evaluations", "rows of expired sets")] == [1, 1]
    found = bench.ada.get(f"/evaluations/{name}").json()
    assert (found["rows"], found["worst_losses"], found["results"][0]["losses"]) == ([], [], 1)


def test_a_report_has_a_page_and_its_texts_stay_text_for_its_owner_alone(bench):
    bench.engine.replies = [HOSTILE]
    report = bench.gate(["old"])
    assert f"`` {HOSTILE} ``" in as_markdown(report)
    owner = browsing(bench.gateway, "ada", "developer")
    link = parse(owner.get(f"/submissions/{bench.new}")).select_one("#evaluations a")["href"]
    page = parse(owner.get(link))
    assert (texts(page, ".title .status"), texts(page, "#rows .text")) == (
        ["Undecided"],
        [HOSTILE, "old"],
    )
    viewer = browsing(bench.gateway, "vic", "viewer")
    page = parse(viewer.get(report["url"]).raise_for_status())
    assert (texts(page, "#rows .text"), "0.0%" in texts(page, "#results td")[0]) == ([], True)
    compared = parse(viewer.get("/comparison", params={"a": bench.new, "b": bench.old}))
    assert compared.select_one("#evaluations a")["href"] == link


@pytest.mark.parametrize(
    ("expected", "form", "status", "shown"),
    [
        ("new", "--json", 0, '"result": "passed"'),
        ("old", "--markdown", 1, "| `old` | 0 | 8 | 0 |"),
        ("neither", "--format=text", 3, "Undecided"),
    ],
)
def test_a_gates_exit_status_is_its_result(bench, tmp_path, expected, form, status, shown):
    bench.add_set([expected] * 12)
    (rubric := tmp_path / "rubric.md").write_text("Be exact.")
    options = ("--against", bench.old, "--set=s", "--rubric", rubric, "--judge=big", form)
    assert shown in paddock("gate", bench.new, *options, env=bench.env, status=status).stdout
    assert "Be exact." in bench.judge.bodies[0]["messages"][0]["content"]
