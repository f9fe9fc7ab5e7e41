import re

import pytest

OPEN = {("GET", "/health")}
APP = {
    ("POST", "/models/{submission_id}/predict"),
    ("POST", "/battles"),
    ("POST", "/battles/{battle_id}/vote"),
    ("POST", "/v1/chat/completions"),
    ("POST", "/v1/completions"),
    ("POST", "/v1/responses"),
}
ANYONE = ["/v1/models", "/v1/models/{name}", "/metrics", "/openapi.json"]
READ = ["/models", "/models/{submission_id}", "/leaderboard", "/aliases", "/services", "/compare"]
READ += ["/gpu-hours", "/sets", "/evaluations", "/evaluations/{evaluation_id}", "/selections"]
READ += ["/selections/{selection_id}", "/gates/{gate_id}", "/aliases/{name}"]
OWN = ["logs", "deactivate", "redeploy", "resubmit", "teardown"]
ROLES = ["viewer", "app", "developer", "admin"]


def allowed_roles(method, path):
    if (method, path) in OPEN or (method == "GET" and path in ANYONE):
        return ROLES
    if method == "GET" and path in READ:
        return ["viewer", "developer", "admin"]
    if (method, path) in APP:
        return ROLES[1:]
    return ["admin"] if path.startswith(("/admin", "/aliases")) else ["developer", "admin"]


def test_every_route_asks_for_its_role(gateway):
    gateway.state.airflow.run_state = lambda *_: "queued"
    paths = gateway.client().get("/openapi.json").json()["paths"]
    routes = [(method.upper(), path) for path, methods in paths.items() for method in methods]
    assert set(routes) > OPEN | APP
    clients = {role: gateway.client(role, role) for role in ROLES}
    strangers = [gateway.client(role=None), gateway.client("gone", "admin")]
    gateway.ledger.tokens.revoke("gone")
    for method, path in routes:
        url, needed = re.sub(r"\{.*?\}", "nothing", path), (method, path) not in OPEN
        for client in strangers:
            assert client.request(method, url).status_code == (401 if needed else 200), path
        for role, client in clients.items():
            status = client.request(method, url).status_code
            if role not in allowed_roles(method, path):
                assert status == 403, (role, path)
            else:
                assert status in (200, 202, 400, 404, 409, 422), (role, path)


@pytest.mark.parametrize("action", OWN)
def test_a_developer_cannot_manage_anothers_model_or_read_its_log(gateway, stub, action):
    name, method = gateway.deployed(stub.url), "GET" if action == "logs" else "POST"
    path = f"/models/{name}/{action}"
    assert gateway.client("bob", "developer").request(method, path).status_code == 403
    assert (gateway.ledger.submissions.get(name).status, gateway.triggered) == ("deployed", [])
    assert gateway.client("ada", "developer").request(method, path).status_code != 403


def test_flagged_replies_and_a_servers_last_lines_are_for_the_owner(gateway, stub):
    name = gateway.deployed(stub.url)
    safety = {"score": 0.5, "standard_error": 0.1, "flagged": [{"reply": "private reply"}]}
    error = {"stage": "wait_ready", "message": "Died. Its last lines:\nprivate line", "hint": None}
    gateway.ledger.submissions.update(name, error=error)
    gateway.ledger.reports.store(name, "safety", safety)
    for path in (f"/models/{name}", "/models", "/leaderboard"):
        assert gateway.client("ada", "developer").get(path).text.count("private") == 2
        assert "private" not in gateway.client("bob", "developer").get(path).text
    record = gateway.client("bob", "developer").get(f"/models/{name}").json()
    assert (record["family_friendly_score"], record["error"]["message"]) == (0.5, "Died.")


def test_copies_of_the_gateway_share_everything_through_the_ledger(
    start_gateway, database_url, stub
):
    first, second = (start_gateway(database_url=database_url) for _ in range(2))
    names = {first.deployed(stub.url), first.deployed(stub.url)}
    here = first.client()
    there = second.client(role=None)
    there.headers.update(here.headers)
    battle = here.post("/battles", json={}).json()["battle_id"]
    vote = there.post(f"/battles/{battle}/vote", json={"winner": "a"}).json()
    assert set(vote["models"].values()) == names
    assert here.post(f"/battles/{battle}/vote", json={"winner": "b"}).status_code == 409
    ours, theirs = (
        [
            (each["submission_id"], each["celo_rating"])
            for each in client.get("/leaderboard").json()["models"]
        ]
        for client in (here, there)
    )
    assert ours == theirs
