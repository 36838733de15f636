"""The example of docs/your-detector.md, through the command line."""

import re
from pathlib import Path

from gengap import pipeline
from tests.helpers.factories import ROOT, run_cli, write_real_and_fake
from tests.helpers.user_code import (
    unload_modules,
)


def test_docs_example_trains_and_is_imported_only_when_trusted():
    page = (ROOT / "docs/your-detector.md").read_text()
    code, study = (
        re.search(rf"```{kind}\n(.*?)```", page, re.DOTALL)[1] for kind in ("python", "toml")
    )
    Path("my_module.py").write_text(code + "\nopen('imported', 'w').close()\n")
    Path("mine.toml").write_text(study)
    write_real_and_fake("images", 200)
    metrics = pipeline.run("mine.toml").query("detector == 'mine'")
    unload_modules("my_module")
    assert metrics["auc"].item() > 0.9
    Path("imported").unlink()

    score = ("score", "images/fake", "--model", metrics["model"].item())
    refused = run_cli(*score)
    assert refused.returncode == 1 and "--trust my_module:MyDetector" in refused.stderr
    assert run_cli("list").returncode == 0 and not Path("imported").exists()
    assert len(run_cli(*score, "--trust", "my_module:MyDetector").stdout.splitlines()) == 201
