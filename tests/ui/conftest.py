"""Real Chromium, pointed at the dashboard that a module's `site` fixture serves."""

import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from playwright.sync_api import expect, sync_playwright

expect.set_options(timeout=60_000)


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        system = shutil.which("chromium")
        if not system and not Path(playwright.chromium.executable_path).exists():
            subprocess.run([sys.executable, "-m", "playwright", "install", "chromium"], check=True)
        yield playwright.chromium.launch(executable_path=system)


@pytest.fixture(scope="module")
def context(site, browser):
    context = browser.new_context(base_url=site.url, reduced_motion="reduce", viewport={"width": 1280, "height": 800})
    context.set_default_timeout(60_000)
    return context


@pytest.fixture
def page(site, context):
    """Any script error, breach of the content policy, request to another host or server error fails the test."""
    page, faults = context.new_page(), []
    page.on("pageerror", faults.append)
    page.on("console", lambda message: "Content Security Policy" in message.text and faults.append(message.text))
    page.on("request", lambda request: request.url.startswith(site.url) or faults.append(request.url))
    page.on("dialog", lambda dialog: dialog.accept())
    yield page
    page.close()
    assert not faults and "Traceback" not in site.server.stderr, site.server.stderr
