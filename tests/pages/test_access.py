import re
import subprocess
import sys

import pytest

from paddock.gateway.pages import site
from paddock.gateway.pages.link import sign_in_link
from tests.pages.reading import HTML, browsing, parse, texts

ROLES = ["app", "developer", "admin"]
OPEN = {"/sign-in", "/sign-out", "/static/paddock.css"}
FOR_APPS = ("/chat", "/battle", "/docs", "/static", "/waking")
ROUTES = [(method, route.path) for route in site.router.routes for method in route.methods]
# It only points to /v1.
ROUTES.remove(("POST", "/chat/completions"))
GUARDED = [(method, path) for method, path in ROUTES if path not in OPEN]


def address(path, submission_id="nothing"):
    return re.sub(r"\{.*?\}", submission_id, path.replace("{name}", "chat"))


def test_no_page_is_open_without_a_live_token(gateway):
    stranger, revoked = browsing(gateway, role=None), browsing(gateway, "gone", "admin")
    gateway.client().delete("/admin/tokens/gone").raise_for_status()
    assert len(GUARDED) > 10
    for method, path in GUARDED:
        for client in (stranger, revoked):
            sent = client.request(method, address(path))
            assert (sent.status_code, sent.next_request.url.path) == (303, "/sign-in"), path
            refused = client.request(method, address(path), headers={"Accept": "*/*"})
            assert (refused.status_code, refused.headers["WWW-Authenticate"]) == (401, "Bearer")
            assert re.search("token|sign-in has run out", refused.json()["detail"])
    assert "text/css" in stranger.get("/static/paddock.css").headers["Content-Type"]


@pytest.mark.parametrize("role", ROLES)
def test_every_page_follows_the_roles_by_cookie_and_by_bearer_token(gateway, stub, role):
    name = gateway.deployed(stub.url, developer=role)
    own = gateway.client("developer", "developer")
    own.post("/sets?name=s", json=[{"question": n, "expected": "a"} for n in "abcd"])
    models = [gateway.deployed(stub.url, developer="developer") for _ in range(2)]
    ids = own.post("/evaluations", json={"set": "s", "submission_ids": models}).json()
    ids |= own.post("/selections", json={"set": "s", "sources": models}).json()
    for client in (browsing(gateway, role, role), gateway.client(role, role)):
        for method, path in GUARDED:
            url = re.sub(r"\{((evaluation|selection)_id)\}", lambda found: ids[found[1]], path)
            status = client.request(method, address(url, name), params={"model": name}).status_code
            is_for_admins = path.startswith("/shipped/") and role != "admin"
            if is_for_admins or (role == "app" and not path.startswith(FOR_APPS)):
                assert status == 403, path
            else:
                assert status in ((200,) if method == "GET" else (200, 303, 404, 409, 422)), path


def test_an_app_lands_on_the_chat_and_is_offered_only_what_it_may_open(gateway):
    client = browsing(gateway, role=None)
    response = client.post("/sign-in", data={"token": gateway.token("phone", "app")})
    assert response.headers["Location"] == "/chat"
    assert texts(parse(client.get("/"), 403), "header nav a") == ["Chat", "Battle", "API"]


def test_signing_in_leads_back_to_the_page_that_was_asked_for(gateway):
    client, wanted = browsing(gateway, role=None), "/?status=failed&q=a%26b"
    page = parse(client.get(wanted, follow_redirects=True))
    form = {"next": page.select_one("[name=next]")["value"], "token": gateway.token("a", "admin")}
    assert client.post("/sign-in", data=form).headers["Location"] == wanted


def test_a_button_pressed_while_signed_out_leads_back_to_its_page(gateway):
    response = browsing(gateway, role=None).post("/submissions/some_1_v1/deactivate")
    assert response.next_request.url.params["next"] == "/submissions/some_1_v1"


def test_signing_in_never_leads_to_another_site(gateway):
    client, token = browsing(gateway, role=None), gateway.token("root", "admin")
    elsewhere = ["https://a.test", "//a.test", "/\\a.test", "/\t/a.test", "javascript:1", "/a\n"]
    for wanted in elsewhere:
        response = client.post("/sign-in", data={"token": token, "next": wanted})
        assert response.headers["Location"] == "/", wanted


def test_a_wrong_token_is_refused_and_not_shown_again(gateway):
    client = browsing(gateway, role=None)
    response = client.post("/sign-in", data={"token": "pdk_mistyped"})
    assert "unknown or revoked" in texts(parse(response, 401), "#token-error")[0]
    assert "mistyped" not in response.text
    assert not client.cookies


@pytest.mark.parametrize("scheme", ["http", "https"])
def test_the_cookie_is_http_only_same_site_and_secure_over_https(gateway, scheme):
    origin = {"Origin": gateway.url.replace("http", scheme)}
    form = {"token": f" {gateway.token('root', 'admin')}\n"}
    cookie = gateway.client(role=None).post("/sign-in", data=form, headers=origin)
    flags = set(cookie.headers["Set-Cookie"].split("; "))
    assert {"HttpOnly", "SameSite=lax"} <= flags
    assert ("Secure" in flags) == (scheme == "https")


def test_signing_out_drops_the_cookie(gateway):
    client = browsing(gateway)
    assert client.post("/sign-out").headers["Location"] == "/sign-in"
    assert client.get("/").status_code == 303


def test_a_cookie_works_on_every_copy_of_the_gateway(start_gateway):
    first, second = start_gateway(), start_gateway()
    assert browsing(first).get(second.url).status_code == 200


def test_two_installations_on_one_host_keep_their_own_cookies(start_gateway, tmp_path):
    first, second = start_gateway(), start_gateway(home=tmp_path / "demo")
    client, form = browsing(first), {"token": second.token("root", "admin")}
    client.post(f"{second.url}/sign-in", data=form, headers={"Origin": second.url})
    assert [client.get(each.url).status_code for each in (first, second)] == [200, 200]


@pytest.mark.parametrize(
    "headers",
    [
        {},
        {"Origin": "null"},
        {"Origin": "https://elsewhere.test"},
        {"Origin": "http://127.0.0.1:1"},
        {"Sec-Fetch-Site": "same-site"},
        {"Sec-Fetch-Site": "cross-site"},
    ],
    ids=str,
)
def test_a_post_from_another_site_or_port_changes_nothing(gateway, stub, headers):
    name, client = gateway.deployed(stub.url), browsing(gateway)
    del client.headers["Origin"]
    form = {"model_repo": "acme/tiny", "token": gateway.token("other", "admin")}
    for path in (path for method, path in ROUTES if method == "POST"):
        response = client.post(address(path, name), data=form, headers=headers)
        assert (response.status_code, response.headers.get("Set-Cookie")) == (403, None), path
    assert (gateway.ledger.submissions.get(name).status, gateway.triggered) == ("deployed", [])


def test_the_api_takes_no_cookie_and_answers_a_browser_in_json(gateway):
    client = browsing(gateway)
    for response in (client.get("/models"), client.post("/admin/sweeps")):
        assert (response.status_code, response.json()["detail"]) == (401, "There is no token.")


def test_pages_stay_out_of_the_apis_description_and_off_its_routes(gateway):
    described = gateway.client().get("/openapi.json").json()["paths"]
    assert not {path.split("/")[1] for path in described} & {p.split("/")[1] for _, p in ROUTES}


def test_the_reference_has_every_route_with_its_role_and_fields(gateway):
    described = gateway.client().get("/openapi.json").json()["paths"]
    page = parse(browsing(gateway).get("/docs"))
    headings = texts(page, "h3:has(.method)")
    assert len(headings) == sum(map(len, described.values()))
    assert {"GET /health open", "POST /battles app", "POST /admin/tokens admin"} <= set(headings)
    rows = texts(page, ".schema tr")
    best_of = next(row for row in rows if row.startswith("generation_params.best_of"))
    assert best_of.startswith("generation_params.best_of integer at least 1, at most 64")
    assert all(page.find(id=link["href"][1:]) for link in page.select("main a[href^='#']"))


def test_every_page_has_a_strict_policy_and_is_not_cached(gateway, stub):
    name, client = gateway.deployed(stub.url), browsing(gateway)
    paths = [path for method, path in ROUTES if method == "GET" and "static" not in path]
    for path in [*paths, "/no-such-page"]:
        headers = client.get(address(path, name)).headers
        policy = headers["Content-Security-Policy"]
        assert "default-src 'none'" in policy
        assert "frame-ancestors 'none'" in policy
        assert "unsafe" not in policy
        assert headers["Cache-Control"] == "no-store"


def test_a_fault_is_a_page_for_a_browser_and_json_for_a_program(gateway):
    client = gateway.client()
    for path, status in (("/submissions/nothing", 404), ("/nowhere", 404), ("/?page=x", 422)):
        assert texts(parse(client.get(path, headers=HTML), status), "h1")
        assert client.get(path).json()["detail"]


def test_the_sign_in_link_has_the_token_in_its_fragment_and_needs_no_fastapi():
    assert sign_in_link("http://host:1/", "pdk_a-b") == "http://host:1/sign-in#token=pdk_a-b"
    code = "import sys, paddock.gateway.pages.link; sys.exit('fastapi' in sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)
