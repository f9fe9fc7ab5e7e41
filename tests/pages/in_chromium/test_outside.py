"""The pages, between a proxy that ends TLS and a Hub."""

import contextlib
import socket
import socketserver
import ssl
import subprocess
import threading

import pytest
from playwright.sync_api import expect

from tests.support.browser import sign_in, watched_page
from tests.support.models import write_model
from tests.support.needs import program

pytestmark = pytest.mark.slow


def pipe(source, sink):
    with contextlib.suppress(OSError):
        while data := source.recv(65536):
            sink.sendall(data)


@pytest.fixture
def https_url(gateway, tmp_path):
    """A proxy that adds no header, so the gateway cannot tell from the request that it is https."""
    key, certificate = tmp_path / "key.pem", tmp_path / "certificate.pem"
    made = [
        "-newkey",
        "rsa:2048",
        "-nodes",
        "-subj",
        "/CN=test",
        "-keyout",
        key,
        "-out",
        certificate,
    ]
    subprocess.run([program("openssl"), "req", "-x509", *made], check=True, capture_output=True)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(certificate, key)

    def relay(connection, *_):
        with (
            contextlib.suppress(OSError),
            tls.wrap_socket(connection, server_side=True) as outer,
            socket.create_connection(("127.0.0.1", int(gateway.url.rpartition(":")[2]))) as inner,
        ):
            threading.Thread(target=pipe, args=(inner, outer), daemon=True).start()
            pipe(outer, inner)

    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), relay) as proxy:
        proxy.daemon_threads = True
        threading.Thread(target=proxy.serve_forever, daemon=True).start()
        yield f"https://127.0.0.1:{proxy.server_address[1]}"
        proxy.shutdown()


def test_signing_in_and_out_works_over_https_behind_a_proxy(browser, gateway, https_url):
    with watched_page(browser, ignore_https_errors=True) as page:
        sign_in(page, https_url, gateway.token("root", "admin"))
        assert page.url.startswith(https_url)
        assert [cookie["secure"] for cookie in page.context.cookies()] == [True]
        page.get_by_role("button", name="Sign out").click()
        page.wait_for_url(f"{https_url}/sign-in*")
        assert page.context.cookies() == []


@pytest.mark.parametrize(
    ("repo", "revision", "field", "words"),
    [
        ("org/mistyped", "main", "model_repo", "was not found"),
        ("org/private", "main", "model_repo", "was not found"),
        ("org/gated", "main", "model_repo", "is gated"),
        ("org/open", "mian", "revision", "has no revision"),
    ],
)
def test_what_the_hub_refuses_is_marked_at_its_field(
    hub, page, tmp_path, monkeypatch, repo, revision, field, words
):
    monkeypatch.delenv("HF_TOKEN")
    model = write_model(tmp_path / "model")
    hub.add("org/private", model, private=True)
    hub.add("org/gated", model, gated=True)
    hub.add("org/open", model)
    page.goto("/submit")
    page.locator("#revision").fill(revision)
    page.get_by_label("Model repo").fill(repo)
    page.keyboard.press("Tab")
    error = page.locator(f"#{field}-error")
    expect(error).to_contain_text(words, timeout=60_000)
    assert ("HF_TOKEN" in error.inner_text()) == (field == "model_repo")
