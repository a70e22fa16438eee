"""TEST_BROWSER=firefox runs the browser tests in Firefox. AXE_CORE is the path of axe-core's axe.min.js."""

import contextlib
import os
import shutil
import socket
import textwrap
import threading

import pytest
import uvicorn
from support.browser import Ui, launch_chromium, launch_firefox
from support.commands import wait_until
from support.provider import MockProvider

import openprogram
from openprogram.journal import open_journal
from openprogram.web.app import build_app
from openprogram.web.visit import Site


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    """In this process. It opens the journal for each request, so it serves each test's own home."""
    with socket.create_server(("127.0.0.1", 0)) as listener, pytest.MonkeyPatch.context() as patch:
        patch.setenv("OPENPROGRAM_HOME", str(tmp_path_factory.mktemp("between-tests")))
        site = Site(listener.getsockname()[1], "token", False)
        running = uvicorn.Server(uvicorn.Config(build_app(site), log_level="warning", lifespan="off", ws="none"))
        thread = threading.Thread(target=running.run, args=([listener],), daemon=True)
        thread.start()
        wait_until(lambda: running.started)
        yield Ui(None, f"http://127.0.0.1:{site.port}{site.url()}", site.port, site.token)
        running.should_exit = True
        thread.join()


@pytest.fixture
def ui(server, workspace):
    return server


@pytest.fixture
def model(monkeypatch):
    """`mock = model(replies)` points this process, and the runs that the page starts, at a mock provider."""
    with contextlib.ExitStack() as stack:

        def start(replies):
            mock = stack.enter_context(MockProvider(replies))
            for name, value in mock.env.items():
                monkeypatch.setenv(name, value)
            return mock

        yield start


@pytest.fixture
def seed(tmp_path, workspace):
    """Runs a draft as the run "r". With `wait=False` it goes on in a thread, and is cancelled at the test's end."""
    threads = []

    def run(code, *, wait=True, **options):
        draft = tmp_path / "draft.py"
        draft.write_text(textwrap.dedent(code), encoding="utf-8")
        if wait:
            return openprogram.run(draft, **{"run_id": "r", **options})
        threads.append(threading.Thread(target=openprogram.run, args=[draft], kwargs={"run_id": "r", **options}))
        return threads[-1].start()

    yield run
    for thread in threads:
        with open_journal() as journal:
            journal.request_cancel("r")
        thread.join()


@pytest.fixture(scope="module")
def browser():
    """For one module only: Playwright keeps an event loop running on this thread."""
    if not shutil.which("chromium") and os.environ.get("CI") != "true":
        pytest.skip("chromium is not on PATH")
    from playwright.sync_api import expect, sync_playwright

    expect.set_options(timeout=60_000)
    with sync_playwright() as playwright, socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        in_firefox = os.environ.get("TEST_BROWSER") == "firefox"
        with launch_firefox(playwright, closed) if in_firefox else launch_chromium(playwright) as started:
            yield started


@pytest.fixture
def page(browser, home):
    """Fails its test if a script throws, or if the page does what its own security policy forbids."""
    faults = []
    with browser.new_context() as context:
        opened = context.new_page()
        opened.set_default_timeout(60_000)
        opened.on("pageerror", lambda error: faults.append(error))
        opened.on("console", lambda line: "Content Security Policy" in line.text and faults.append(line.text))
        yield opened
    assert not faults


@pytest.fixture
def accessible(page):
    """Call it to have axe-core check the page as it stands. Outside CI it checks nothing without AXE_CORE."""
    path = os.environ.get("AXE_CORE")
    assert path or os.environ.get("CI") != "true", "AXE_CORE is not set"

    def check():
        if path:
            with open(path, encoding="utf-8") as script:
                page.evaluate(f"() => {{ if (!window.axe) {{ {script.read()} }} }}")
            found = page.evaluate("axe.run({resultTypes: ['violations']}).then(report => report.violations)")
            serious = [fault for fault in found if fault["impact"] in ("serious", "critical")]
            assert not [
                (fault["id"], node["html"], node["failureSummary"]) for fault in serious for node in fault["nodes"]
            ]

    return check
