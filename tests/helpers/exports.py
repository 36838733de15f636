"""Reads exported files back: PDFs, LaTeX floats and the HTML report."""

import base64
import gzip
import json
import re
import shutil
import subprocess
from html.parser import HTMLParser
from pathlib import Path

from gengap.dashboard.exporting.export_item import ExportItem
from gengap.dashboard.exporting.selection import Pin
from gengap.dashboard.styling.display_style import load_style
from gengap.dashboard.styling.layout import Layout
from gengap.pipeline.store.results import Results
from tests.helpers.factories import require_or_skip
from tests.helpers.scored_studies import SimulatedModel, store_simulated_study

GENERATORS = ["gan", "ddpm", "flux"]


def store_paper_study(db, name="s"):
    """Two detectors, each trained on `gan` and on `ddpm`, under two conditions."""
    models = [
        SimulatedModel(
            detector,
            trained_on,
            [trained_on],
            {"real": -1}
            | {
                source: skill + (source == trained_on) - index / 2
                for index, source in enumerate(GENERATORS)
            },
        )
        for detector, skill in (("ours_v2", 1.0), ("base", 0.2))
        for trained_on in GENERATORS[:2]
    ]
    store_simulated_study(db, models, name=name, n=40, conditions=("clean", "web"))


def build_item(db, name, choices, *, study="s", style=None, **layout):
    pin = Pin(exhibit=name, study=study, choices=choices, layout=Layout(**layout))
    with Results(db) as results:
        return ExportItem.from_request(results, pin, load_style(style))


def write_selection(*pins, **fields):
    Path("pins.json").write_text(json.dumps({"pins": pins, **fields}))
    return "pins.json"


def run_program(*command):
    require_or_skip(shutil.which(command[0]), f"{command[0]} is not on the PATH")
    process = subprocess.run(
        list(map(str, command)), capture_output=True, text=True, errors="replace"
    )
    assert process.returncode == 0, process.stdout[-1500:]
    return process.stdout


def compile_floats(files, directory=".", inches=6.9):
    """Return the text of a document of these floats, whose PDFs are below `directory`."""
    body = "".join(f"{file.read_text()}\\clearpage\n" for file in files)
    preamble = (
        r"\documentclass{article}\usepackage{booktabs,graphicx}"
        rf"\setlength{{\textwidth}}{{{inches}in}}\setlength{{\textheight}}{{9in}}"
        rf"\setlength{{\oddsidemargin}}{{-0.5in}}\graphicspath{{{{{directory}/}}}}\begin{{document}}"
    )
    Path("paper.tex").write_text(preamble + "\n" + body + r"\end{document}")
    run_program(
        "pdflatex", "-halt-on-error", "-interaction=nonstopmode", "-no-shell-escape", "paper.tex"
    )
    return run_program("pdftotext", "-layout", "paper.pdf", "-")


def read_directory(directory):
    files = (file for file in Path(directory).rglob("*") if file.is_file())
    return {file.relative_to(directory): file.read_bytes() for file in files}


def list_svg_texts(drawing):
    return re.findall(r">([^<>]+)</text>", drawing.encode("svg").decode())


class ParsedPage(HTMLParser):
    """A page's tags, links and visible text, and the JSON of a report's charts."""

    def __init__(self, html):
        super().__init__()
        self.tags, self.links, self.text = set(), [], ""
        self.feed(html)
        charts = re.search(r'<script id="charts"[^>]*>([^<]*)', html)
        self.charts_json = charts and gzip.decompress(base64.b64decode(charts[1])).decode()

    def handle_starttag(self, tag, attrs):
        self.tags.add(tag)
        self.links += [value for name, value in attrs if name in ("src", "href")]

    def handle_data(self, data):
        if self.cdata_elem is None:
            self.text += data
