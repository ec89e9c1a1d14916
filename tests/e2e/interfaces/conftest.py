import re
import shutil
from pathlib import Path

import pytest
from playwright.sync_api import sync_playwright

from harness import twinrun

BROWSER = next(filter(None, map(shutil.which, ["chromium", "chromium-browser", "google-chrome"])), None)


@pytest.fixture(scope="module")
def browser():
    if BROWSER is None:
        pytest.skip("Chromium is not installed")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=BROWSER)


@pytest.fixture
def show(browser):
    """Runs a command and opens its page. No page may make a request or an error, or overflow a phone."""
    page, troubles = browser.new_page(viewport={"width": 1200, "height": 800}), []
    page.on("pageerror", troubles.append)
    page.on("dialog", troubles.append)
    page.on("console", lambda message: troubles.append(message.text))
    page.on("request", lambda request: request.url.startswith(("data:", "file:")) or troubles.append(request.url))

    def opened(*command, expect):
        twinrun(*command, "--html", "page.html", expect=expect)
        page.goto(Path("page.html").resolve().as_uri())
        assert page.locator("footer dt").last.inner_text() == "Command"
        assert not re.search(r"\W(NaN|undefined)[,%\"<]", page.locator("main").inner_html())
        return page

    yield opened
    page.set_viewport_size({"width": 360, "height": 640})
    page.wait_for_function("() => document.documentElement.scrollWidth <= 360", timeout=5000)
    page.close()
    assert troubles == []
