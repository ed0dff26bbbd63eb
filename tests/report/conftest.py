import os
import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

QUIET = [
    *("--disable-gpu", "--disable-quic", "--no-first-run", "--disable-sync"),
    *("--disable-background-networking", "--disable-component-update"),
]


@pytest.fixture(scope="module")
def browser():
    """HARNESS_CHROMIUM, or else the Chromium on PATH, or else Playwright's own."""
    names = ("chromium", "chromium-browser", "google-chrome")
    found = os.environ.get("HARNESS_CHROMIUM") or next(filter(None, map(shutil.which, names)), None)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=found, args=QUIET)


@pytest.fixture(scope="module")
def tab(browser):
    page = browser.new_page()
    # Generous, so that a busy machine fails no test.
    page.set_default_timeout(120_000)
    expect.set_options(timeout=60_000)
    return page


@pytest.fixture
def view(tab, tmp_path):
    """Write a record's page and open it. It may load nothing else, and log no error."""
    address = (tmp_path / "index.html").as_uri()
    trouble = []

    def request(asked):
        if not asked.url.startswith((address, "data:")):
            trouble.append(asked.url)

    listeners = {
        "request": request,
        "pageerror": lambda error: trouble.append(error.message),
        "console": lambda message: trouble.append(message.text),
    }

    def show(write, record, *, width=1280, scheme="light", anchor=""):
        write(record, tmp_path)
        tab.set_viewport_size({"width": width, "height": 720})
        tab.emulate_media(color_scheme=scheme)
        tab.goto(address + anchor)
        return tab

    for event, listener in listeners.items():
        tab.on(event, listener)
    yield show
    for event, listener in listeners.items():
        tab.remove_listener(event, listener)
    assert trouble == []
