"""Headless Chromium, kept off the network.

To take the README's picture anew: uv run python tests/support/browser.py
"""

import contextlib
import shutil
import sys
import tempfile
from pathlib import Path

from playwright.sync_api import sync_playwright

import abreast

PICTURE = Path(__file__).parents[2] / "docs/images/report.png"
_OFFLINE = [
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--host-resolver-rules=MAP * ~NOTFOUND",
]


def find_chromium():
    names = ("chromium", "chromium-browser", "google-chrome")
    return next(filter(None, map(shutil.which, names)), None)


@contextlib.contextmanager
def running_chromium():
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=find_chromium(), args=_OFFLINE)


def _take_picture(folder):
    result, _ = abreast.demo(out=folder)
    if any(finding.code == "client_saturated" for finding in result.summary.findings):
        sys.exit("The machine was too busy. Try again when it is quiet.")
    with running_chromium() as browser:
        page = browser.new_page(viewport={"width": 1120, "height": 1000})
        page.goto((folder / "report.html").as_uri())
        charts = page.locator("header .charts").bounding_box()
        first_screen = {
            "x": 0,
            "y": 0,
            "width": 1120,
            "height": charts["y"] + charts["height"] + 18,
        }
        page.screenshot(path=PICTURE, clip=first_screen, full_page=True)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        _take_picture(Path(scratch, "demo"))
