"""Make leaderboard.png again: `python -m docs.images.screenshots [FOLDER]`."""

import contextlib
import io
import sys
import tempfile
import threading
from pathlib import Path

import uvicorn
from PIL import Image

from docs.images.example_arena import fill_arena
from paddock.gateway.app import create_app
from paddock.settings import Settings
from tests.support.browser import chromium, sign_in, watched_page
from tests.support.servers import free_port, wait_for
from tests.support.stub_engine import stub_engine


@contextlib.contextmanager
def example_gateway():
    """Its URL, and an admin's token."""
    with tempfile.TemporaryDirectory() as home, stub_engine() as engine:
        settings = Settings(home=home, database_url=f"sqlite:///{home}/ledger.db", engine="vllm")
        app, port = create_app(settings), free_port()
        ledger = app.state.gateway.ledger
        fill_arena(ledger, settings, Path(home, "tokenizer"), engine.url)
        server = uvicorn.Server(uvicorn.Config(app, "127.0.0.1", port, log_level="warning"))
        thread = threading.Thread(target=server.run)
        thread.start()
        try:
            wait_for(lambda: server.started, "the gateway")
            yield f"http://127.0.0.1:{port}", ledger.tokens.create("admin", "admin")
        finally:
            server.should_exit = True
            thread.join()


def save(page, name, last):
    """The page down to the end of the element `last`, in 256 colours to keep the file small."""
    box = page.locator(last).bounding_box()
    clip = {"x": 0, "y": 0, "width": 1280, "height": box["y"] + box["height"] + 14}
    image = Image.open(io.BytesIO(page.screenshot(full_page=True, clip=clip))).convert("RGB")
    small = image.quantize(256, Image.Quantize.MAXCOVERAGE, kmeans=100, dither=Image.Dither.NONE)
    small.save(Path(*sys.argv[1:] or [Path(__file__).parent], name), optimize=True)


def main():
    screen = {"viewport": {"width": 1280, "height": 720}, "device_scale_factor": 1.5}
    with (
        example_gateway() as (url, token),
        chromium() as browser,
        watched_page(browser, **screen) as page,
    ):
        sign_in(page, url, token)
        save(page, "leaderboard.png", ".under")


if __name__ == "__main__":
    main()
