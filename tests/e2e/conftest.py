"""One browser and one dashboard server, which all browser tests of a process share."""

import os
import shutil
import sys
from pathlib import Path
from typing import NamedTuple
from urllib.parse import urlparse

import pytest

from tests.helpers.browser import find_free_port, launch_chromium, run_server
from tests.helpers.factories import ROOT


class Site(NamedTuple):
    url: str
    db: Path  # holds the study `small`; a test may add studies under names of its own


@pytest.fixture(scope="session")
def browser():
    with launch_chromium() as chromium:
        yield chromium


@pytest.fixture(scope="session")
def site(browser, small_study, tmp_path_factory):
    """A dashboard started with `streamlit run`."""
    db = Path(shutil.copy(small_study / "results.duckdb", tmp_path_factory.mktemp("site")))
    port = find_free_port()
    command = [sys.executable, "-m", "streamlit", "run", "dashboard/app.py", "--server.port", port]
    with run_server(command, port, cwd=ROOT, env=os.environ | {"GENGAP_DB": str(db)}) as url:
        yield Site(url, db)


@pytest.fixture
def page(browser):
    """A 1366 x 768 page. The test fails if it requests anything but the loopback address."""
    browser_page, hosts = browser.new_page(viewport={"width": 1366, "height": 768}), set()

    def allow_only_loopback(route):
        hosts.add(host := urlparse(route.request.url).hostname)
        route.continue_() if host == "127.0.0.1" else route.abort()

    browser_page.route("**/*", allow_only_loopback)
    yield browser_page
    browser_page.close()
    assert hosts == {"127.0.0.1"}
