"""An installed gengap works without its source tree."""

import csv
import os
import re
import shutil
import subprocess
import sys
import sysconfig
import venv

import pytest
from playwright.sync_api import expect

from gengap.pipeline.detectors.scout import features
from gengap.pipeline.readers import datasets
from tests.helpers.browser import find_free_port, run_server, wait_until_idle
from tests.helpers.factories import ROOT


def run_checked(*command, cwd=None):
    subprocess.run([str(part) for part in command], cwd=cwd, check=True, capture_output=True)


@pytest.mark.parametrize("install_method", ["wheel", "git"])
def test_installed_package_scores_an_image_and_serves_the_dashboard(
    install_method, tmp_path, db, weights, page
):
    source, environment_directory = tmp_path / "source", tmp_path / "environment"
    shutil.copytree(
        ROOT,
        source,
        ignore=shutil.ignore_patterns(
            ".git", ".venv", ".*_cache", ".typing", "*.egg-info", "build"
        ),
    )
    if install_method == "wheel":
        run_checked(
            sys.executable, "-m", "build", "--no-isolation", source
        )  # builds the sdist first
        [target] = (source / "dist").glob("*.whl")
    else:
        run_checked("git", "init", cwd=source)
        run_checked("git", "add", ".", cwd=source)
        run_checked(
            "git",
            "-c",
            "user.name=t",
            "-c",
            "user.email=t@example.org",
            "commit",
            "-m",
            "t",
            cwd=source,
        )
        target = f"git+{source.as_uri()}"
    # A .pth line reuses the installed libraries without activating the editable gengap.
    venv.create(environment_directory)
    [packages] = environment_directory.glob("lib/*/site-packages")
    (packages / "libraries.pth").write_text(sysconfig.get_path("purelib"))
    run_checked(
        environment_directory / "bin/python",
        "-m",
        "pip",
        "install",
        "--no-deps",
        "--no-build-isolation",
        "--ignore-installed",
        target,
    )
    shutil.rmtree(source)
    assert (packages / "gengap/dashboard/.streamlit/config.toml").exists()
    location_check = f"import gengap.cli as c; assert {str(environment_directory)!r} in c.__file__"
    run_checked(environment_directory / "bin/python", "-c", location_check)

    assert (packages / "gengap/pipeline/readers/wild.csv.gz").exists()
    weights(features.BACKBONE, features.CHECKPOINT)
    [photo] = (file for file in datasets.list_sample_photos() if file.name == "rocket.jpg")
    output = subprocess.check_output(
        [environment_directory / "bin/gengap", "score", photo], text=True
    )
    [row] = csv.DictReader(output.splitlines())
    assert row["flagged"] == "False" and not db.exists()

    # The demo takes minutes on a slow processor, so only one of the two installs runs it.
    shutil.copy(ROOT / "results.duckdb", db)
    command = [
        environment_directory / "bin/gengap",
        "demo" if install_method == "git" else "dashboard",
    ]
    port, environment = find_free_port(), {k: v for k, v in os.environ.items() if k != "GENGAP_DB"}
    with run_server([*command, "--port", port], port, env=environment) as address:
        page.goto(address)
        wait_until_idle(page)
        expect(page).to_have_url(re.compile("study=benchmark"))
        expect(page.locator("h5")).to_contain_text("AUC")
        if install_method == "git":
            page.get_by_role("button", name="The demo study has finished").click(timeout=600_000)
            expect(page).to_have_url(re.compile("study=demo"))
            expect(page.locator("h5")).to_contain_text("unseen generators")
