"""A dashboard on loopback, and a browser to look at it."""

import os
import shutil
import socket
import subprocess
import time
from contextlib import contextmanager
from pathlib import Path

from tests.helpers.factories import require_or_skip


def find_free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


@contextmanager
def run_server(command, port, **options):
    environment = {**options.pop("env", os.environ), "STREAMLIT_SERVER_HEADLESS": "true"}
    server = subprocess.Popen([str(part) for part in command], env=environment, **options)
    try:
        deadline = time.monotonic() + 240
        while True:
            assert server.poll() is None, "the server ended"
            assert time.monotonic() < deadline, "the server did not start"
            with socket.socket() as probe:
                if probe.connect_ex(("127.0.0.1", port)) == 0:
                    break
            time.sleep(0.2)
        yield f"http://127.0.0.1:{port}"
    finally:
        server.kill()
        server.wait()


@contextmanager
def launch_chromium():
    from playwright.sync_api import expect, sync_playwright

    expect.set_options(timeout=120_000)

    paths = map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))
    program = next(filter(None, paths), None)
    require_or_skip(program, "Chromium is not on the PATH")
    flags = ["--disable-background-networking", "--disable-component-update", "--disable-sync"]
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=program, args=flags)
        yield browser
        browser.close()


def wait_until_idle(page):
    """Wait until the page has run to its end without an error."""
    page.wait_for_selector("h1", timeout=120_000)
    page.wait_for_selector("[data-test-script-state=notRunning]", timeout=120_000)
    assert page.get_by_test_id("stException").count() == 0
    assert page.get_by_test_id("stAlertContentError").count() == 0


def upload_files(page, *files):
    page.locator("input[type=file]").set_input_files(files)


def download_file(page, button_label):
    with page.expect_download() as download:
        page.get_by_test_id("stDownloadButton").get_by_text(button_label, exact=True).first.click()
    return Path(download.value.path()).read_bytes()
