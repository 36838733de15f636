"""The commands of docs/deploying.md run as written."""

import json
import re
import shlex
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pandas as pd
from typer.testing import CliRunner

from gengap.cli.main import app
from tests.helpers.factories import ROOT, pixelate, write_images

PAGE = (ROOT / "docs/deploying.md").read_text("utf-8")


def extract_code_blocks(language):
    return "".join(re.findall(rf"```{language}\n(.*?)```", PAGE, re.DOTALL))


def run_line(line):
    """Run a shell line, with gengap in this process to avoid importing torch each time."""
    producer, _, command = line.rpartition(" | ")
    command, _, file = command.partition(" > ")
    piped = subprocess.check_output(shlex.split(producer)) if producer else b""
    result = CliRunner().invoke(app, shlex.split(command)[1:], piped, catch_exceptions=False)
    if file:
        Path(file).write_text(result.stdout)
    return result


def test_every_command_on_the_page_runs(db):
    shutil.copy(ROOT / "results.duckdb", db)
    write_images("photos", 199, start=300, alter=np.fliplr)  # the demo was fitted on the originals
    write_images("uploads", 4, alter=pixelate)
    *steps, gate = map(run_line, extract_code_blocks("sh").splitlines())
    assert [step.exit_code for step in steps] == [0] * len(steps), [step.output for step in steps]
    assert sum(step.stdout.count("uploads/0.png,") for step in steps) == 4
    assert gate.exit_code == 1 and "worse" in gate.output.casefold()
    point, scores = json.loads(Path("point.json").read_text()), pd.read_csv("scores.csv")
    assert point["false_alarms"]["rate"] <= 0.01 and "nearest" in point["caught"]
    assert scores["flagged"].tolist() == [True] * 4
    exec(extract_code_blocks("python"), namespace := {})
    assert namespace["point"].logit == point["logit"] and namespace["scores"]["flagged"].item()
