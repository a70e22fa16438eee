import os
import shutil

import pytest
from support.browser import launch_chromium, start_ui


@pytest.fixture
def ui(cli):
    return start_ui(cli)


@pytest.fixture(scope="module")
def browser():
    """For one module only: Playwright keeps an event loop running on this thread."""
    if not shutil.which("chromium") and os.environ.get("CI") != "true":
        pytest.skip("chromium is not on PATH")
    from playwright.sync_api import expect, sync_playwright

    expect.set_options(timeout=60_000)
    with sync_playwright() as playwright, launch_chromium(playwright) as started:
        yield started


@pytest.fixture
def page(browser):
    """Fails its test if a script throws, or if the page does what its own security policy forbids."""
    faults = []
    with browser.new_context() as context:
        opened = context.new_page()
        opened.set_default_timeout(60_000)
        opened.on("pageerror", lambda error: faults.append(error))
        opened.on("console", lambda line: "Content Security Policy" in line.text and faults.append(line.text))
        yield opened
    assert not faults
