"""A real Chromium, driven by Playwright."""

import contextlib

from tests.support.needs import program

# Without these, Chromium calls its makers' servers.
QUIET = [
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--disable-quic",
    "--no-first-run",
]
PHONE = {"width": 360, "height": 740}


@contextlib.contextmanager
def chromium():
    """Playwright keeps an event loop running, so hold it for no longer than a module of tests."""
    from playwright.sync_api import expect, sync_playwright

    expect.set_options(timeout=30_000)
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=program("chromium"), args=QUIET)
        with contextlib.closing(browser):
            yield browser


@contextlib.contextmanager
def watched_page(browser, **options):
    """A page with no cookies. A script's exception or a breach of the CSP fails the test."""
    faults = []

    def note(message):
        if "Content Security Policy" in message.text:
            faults.append(message.text)

    with browser.new_context(**options) as context:
        context.set_default_timeout(120_000)
        page = context.new_page()
        page.on("pageerror", lambda error: faults.append(str(error)))
        page.on("console", note)
        yield page
    assert faults == []


def sign_in(page, url, token):
    from paddock.gateway.pages.link import sign_in_link

    page.goto(sign_in_link(url, token), wait_until="commit")
    page.get_by_role("button", name="Sign out").wait_for()
    page.wait_for_load_state()


def say(page, text):
    """Send a message on the chat or the battle page."""
    page.get_by_role("textbox", name="Message").fill(text)
    page.keyboard.press("Enter")
