"""Commands for a team's work: tags, lists, spreadsheets, and the workflow in the docs."""

import csv
import io
import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

from paddock.cli.client import GatewayClient
from paddock.cli.watching import wait_for_checks
from paddock.ledger.state import changing
from paddock.submission.check_states import failed_checks
from tests.support.command import paddock, paddock_json
from tests.support.evaluating import by_expected
from tests.support.needs import ROOT
from tests.support.stub_engine import stub_engine


def signed_in(gateway):
    return {"PADDOCK_URL": gateway.url, "PADDOCK_TOKEN": gateway.token("root", "admin")}


def test_the_workflow_in_the_docs_submits_gates_and_promotes(
    pipeline, start_gateway, stub, tmp_path, run_evaluations
):
    stub.answer = by_expected
    gateway = start_gateway(
        endpoints=json.dumps({"big": {"url": stub.url, "model": "big"}}),
        safety_check="false",
        profile_check="false",
    )
    pipeline.installation.settings = gateway.state.settings
    pipeline.model("acme/new", replies=["Four."])
    gateway.state.airflow.trigger = lambda dag, conf, run_id: pipeline.finish(
        gateway.ledger.runs.find(run_id)
    )
    run_evaluations(gateway)
    rows = [
        [json.dumps([{"role": "user", "content": f"{n} and {4 - n}?"}]), "Four."] for n in range(20)
    ]
    with (tmp_path / "evaluation.csv").open("w", newline="") as file:
        csv.writer(file).writerows([["messages", "expected"], *rows])
    (tmp_path / "rubric.txt").write_text("The right sum wins.")
    output, summary = tmp_path / "output", tmp_path / "summary"
    context = {
        "vars.PADDOCK_URL": gateway.url,
        "secrets.PADDOCK_DEVELOPER_TOKEN": gateway.token("ci", "developer"),
        "secrets.PADDOCK_ADMIN_TOKEN": gateway.token("root", "admin"),
        "inputs.repo": "acme/new",
    }
    runner = os.environ | {"GITHUB_SHA": "0123e45", "GITHUB_RUN_ID": "7"}
    runner |= {"GITHUB_OUTPUT": str(output), "GITHUB_STEP_SUMMARY": str(summary)}
    runner["PATH"] = f"{Path(sys.executable).parent}{os.pathsep}{runner['PATH']}"
    workflow = yaml.safe_load((ROOT / "docs/examples/ship.yaml").read_text())

    def run(job, step):
        given = workflow["env"] | job["env"] | step.get("env", {})
        env = {name: context[re.search(r"\w[\w.]+", value)[0]] for name, value in given.items()}
        subprocess.run(
            ["bash", "-e", "-c", step["run"]], cwd=tmp_path, env=runner | env, check=True
        )
        found = output.read_text().split("=")[-1].strip()
        context.update(dict.fromkeys(["steps.submit.outputs.id", "needs.gate.outputs.id"], found))

    with stub_engine(replies=["Five."]) as old:
        gateway.client().put(
            "/aliases/production", json={"submission_id": gateway.deployed(old.url)}
        )
        gating, promoting = workflow["jobs"].values()
        for step in (gating["steps"][1], *gating["steps"][1:]):
            run(gating, step)
        run(promoting, *promoting["steps"])

    [record] = gateway.client().get("/models?tag=commit:0123e45").json()["models"]
    assert (record["aliases"], record["developer_uid"]) == (["production"], "ci")
    assert "## Gate passed" in summary.read_text()


def test_a_move_and_its_undoing_are_listed(gateway, stub):
    env, (old, new) = signed_in(gateway), (gateway.deployed(stub.url) for _ in range(2))
    assert "no alias yet" in paddock("aliases", env=env).stdout
    paddock("promote", old, env=env)
    assert f"10% to {new}" in paddock("promote", new, "--share", 0.1, env=env).stdout
    assert paddock_json("rollback", "--reason", "Too slow", env=env)["candidate"] is None
    assert "rollback by root (Too slow)" in paddock("aliases", env=env).stdout


def test_lists_are_filtered_and_show_what_sets_versions_apart(gateway, stub):
    env = signed_in(gateway)
    cool = gateway.deployed(stub.url, generation_params={"temperature": 0.5}, model_name="=1+é")
    gateway.deployed(stub.url), gateway.deployed(stub.url, repo="acme/other", developer="bob")
    paddock("tag", cool, "run=sft:12", env=env)
    for option, value, count in (("--tag", "run=sft:12", 1), ("--repo", "acme/tiny", 2)):
        assert paddock_json("list", option, value, env=env)["total"] == count
    for command in ("list", "leaderboard"):
        [line] = [each for each in paddock(command, env=env).stdout.splitlines() if cool in each]
        assert ("=1+é" in line, "temperature=0.5" in line) == (True, True)
        text = paddock(command, "--csv", env=env).stdout
        rows = {row["submission_id"]: row for row in csv.DictReader(io.StringIO(text[1:]))}
        assert (text[0], rows[cool]["model_name"]) == ("\ufeff", "'=1+é")


@pytest.mark.parametrize(("passed", "status"), [(True, 0), (False, 1)])
def test_a_submit_can_wait_for_every_check(gateway, stub, monkeypatch, passed, status):
    name, reports = gateway.deployed(stub.url), gateway.ledger.reports
    with changing(gateway.ledger.database, name) as change:
        reports.expect(change, ["safety"])
    monkeypatch.setattr(
        "paddock.cli.watching.err.print", lambda _: reports.store(name, "safety", {}, passed=passed)
    )
    record = wait_for_checks(GatewayClient(gateway.url, gateway.token("root", "admin")), name)
    assert record["checks"] == {"safety": "passed" if passed else "failed"}
    assert len(failed_checks(record["checks"])) == status
