"""The scheduled sweep, on a stack whose store is S3."""

import pytest

from tests.support.models import write_model
from tests.support.stack import local_stack

pytestmark = pytest.mark.slow


def test_the_scheduled_sweep_takes_a_loser_from_deployed_to_torndown(tmp_path, s3_server):
    client, bucket = s3_server.client(), s3_server.new_uri().split("/")[2]
    client.create_bucket(Bucket=bucket)
    client.put_bucket_versioning(Bucket=bucket, VersioningConfiguration={"Status": "Enabled"})
    client.put_object(Bucket=bucket, Key="artifacts/theirs/model.safetensors", Body=b"theirs")
    settings = {
        "PADDOCK_STORE": f"s3://{bucket}",
        "PADDOCK_KEEP": "1",
        "PADDOCK_MIN_BATTLES": "20",
        "PADDOCK_GRACE_HOURS": "0",
        "PADDOCK_SWEEP_MINUTES": "0.25",
    }

    def stored():
        listing = client.list_object_versions(Bucket=bucket)
        entries = listing.get("Versions", []) + listing.get("DeleteMarkers", [])
        return {f"s3://{bucket}/{entry['Key'].rpartition('/')[0]}" for entry in entries}

    with local_stack(tmp_path, **settings, **s3_server.env) as stack:
        for seed, repo in enumerate(("acme/good", "acme/bad")):
            write_model(stack.models / repo, seed=seed)
        runs = [stack.trigger(repo) for repo in ("acme/good", "acme/bad")]
        names = [stack.record_of(run_id)["submission_id"] for run_id in runs]
        winner, loser = (stack.wait_until(name, "deployed") for name in names)
        assert len(stored()) == 3
        votes = tmp_path / "votes.csv"
        rows = [f"{names[0]},{names[1]},{'left' if n % 10 else 'tie'}" for n in range(60)]
        votes.write_text("\n".join(["left,right,winner", *rows]))
        stack.run("battles", "import", votes)

        events = stack.wait_until(names[1], "torndown")["events"]
        assert [event["status"] for event in events][1:] == ["deployed", "inactive", "torndown"]
        assert events[2]["reason"].startswith("auto deactivation removed underperforming models")
        theirs = f"s3://{bucket}/artifacts/theirs"
        assert stored() == {winner["artifact"]["uri"].rstrip("/"), theirs}
        assert (stack.servers(loser), len(list((stack.home / "cache").iterdir()))) == ([], 1)
        answer = stack.gateway.post(
            "/v1/chat/completions",
            json={"model": "champion", "messages": [{"role": "user", "content": "Hi"}]},
        )
        assert answer.json()["model"] == names[0]

        stack.airflow.call("PATCH", "/dags/paddock_sweep", json={"is_paused": True})
        assert "paused" in stack.run("sweep", status=1).stderr
        plan = stack.json("sweep", "--dry-run")
        assert [(model["submission_id"], model["place"]) for model in plan["models"]] == [
            (names[0], 1)
        ]
        assert (plan["actions"], plan["strangers"]) == ([], [f"artifact {theirs}/"])
