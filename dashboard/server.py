"""Starting the dashboard. This imports nothing heavy."""

import json
import os
import subprocess
import sys
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from pathlib import Path

from gengap.pipeline.common import console, paths
from gengap.pipeline.common.paths import PathLike

LOOPBACK = "127.0.0.1"
TRUSTED = "GENGAP_TRUST"  # environment variable: a JSON list of the detectors that may be loaded
IMAGES = "GENGAP_IMAGES"  # a JSON list of the directories whose images may be shown
STYLE = "GENGAP_STYLE"  # the path of the style file that each browser starts with
APP = Path(__file__).with_name("app.py")

demo: subprocess.Popen[bytes] | None = None  # the run of the demo study, if this server has one


def get_trusted_detectors() -> list[str]:
    return json.loads(os.environ.get(TRUSTED, "[]"))


def get_image_directories() -> list[Path]:
    return [Path(directory).resolve() for directory in json.loads(os.environ.get(IMAGES, "[]"))]


@contextmanager
def run_demo_in_background(db: PathLike | None, options: Collection[str]) -> Iterator[None]:
    """Run the demo study in a subprocess, which is terminated when the block exits."""
    from gengap.pipeline.store import database

    global demo
    database.check_writable(path := paths.get_database_path(db))
    command = [sys.executable, "-P", "-m", "gengap.cli", "demo", "--no-dashboard", f"--db={path}"]
    with subprocess.Popen([*command, *options], stdin=subprocess.DEVNULL) as demo:
        try:
            yield
        finally:
            demo.terminate()


def serve(
    db: PathLike | None,
    host: str,
    port: int | None,
    trust: Collection[str] = (),
    images: Collection[Path] = (),
    style: Path | None = None,
) -> None:
    """Serve until stopped. Streamlit's other settings are in .streamlit/config.toml."""
    import scipy.optimize  # noqa: F401 (or the first page with an interval would wait for it)
    from streamlit.web import cli

    from gengap.pipeline.store import database

    if style:
        from gengap.dashboard.styling.display_style import load_style

        load_style(style)
        os.environ[STYLE] = str(style.expanduser().resolve())
    path = paths.get_database_path(db)
    if path.exists():
        with database.open_for_reading(path):
            pass
    elif not demo:
        console.print_message(f"There is no database at {path} yet. `gengap demo` makes one.")
    arguments = ["run", str(APP), f"--server.address={host}"]
    if port:
        arguments.append(f"--server.port={port}")
    if host not in (LOOPBACK, "localhost", "::1"):
        exposed = "these results and their images" if images else "these results"
        console.print_message(f"Anyone who can reach {host} can see {exposed}.", "yellow")
        # With an address set and a browser allowed, Streamlit never looks up the external IP.
        arguments += ["--server.allowedHosts=*", "--server.headless=false"]
    os.environ.update({"GENGAP_DB": str(path), TRUSTED: json.dumps(list(trust))})
    if images:
        os.environ[IMAGES] = json.dumps([str(directory.resolve()) for directory in images])
    cli.main(arguments, prog_name="streamlit")
