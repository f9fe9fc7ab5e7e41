import subprocess
import sys

import pytest
from PIL import Image

from tests.support.needs import ROOT, program


@pytest.mark.slow
def test_the_manuals_picture_can_be_taken(tmp_path):
    program("chromium")
    subprocess.run(
        [sys.executable, "-m", "docs.images.screenshots", tmp_path], cwd=ROOT, check=True
    )
    with Image.open(tmp_path / "leaderboard.png") as picture:
        assert (picture.width, len(picture.getcolors()) > 100) == (1920, True)
