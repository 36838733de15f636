"""Small score files, and reading them as `import` does but without a database."""

from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.metrics import roc_auc_score

from gengap.pipeline.score_import import model_records, reading, sources
from gengap.pipeline.score_import.score_table import ImportOptions

TRUTH = ["real", "real", "fake", "fake"]
PREDICTIONS = ["real", "fake", "real", "fake"]
PROBABILITIES = np.array([0.1, 0.8, 0.2, 0.9])  # an AUC of 0.75
CONFIDENCES = [0.9, 0.8, 0.8, 0.9]  # in PREDICTIONS
NAMES = list("abcd")
LABELLED_PATHS = [f"{label}/{name}.png" for label, name in zip(TRUTH, NAMES, strict=True)]
SCORES_CSV = """path,source,label,logit
a/1.png,camera,real,-2.5
a/2.png,camera,real,0.25
b/1.png,sdxl,fake,1.5
b/2.png,sdxl,fake,-0.75
"""


def make_table(**columns):
    return {"path": NAMES, "label": TRUTH, **columns}


def write_tables(*tables, names=None):
    """Write each table, which is text, bytes or columns, to `names` or to a.csv, b.csv, ..."""
    files = [Path(name) for name in names or [f"{name}.csv" for name in NAMES[: len(tables)]]]
    for file, table in zip(files, tables, strict=True):
        file.parent.mkdir(parents=True, exist_ok=True)
        if not isinstance(table, str | bytes):
            table = pd.DataFrame(table).to_csv(index=False)
        file.write_bytes(table if isinstance(table, bytes) else table.encode())
    return files


def read_scores(*tables, names=None, detector=None, **options):
    """Return one row for each score, with its model, source, split, logit and `against`."""
    options = ImportOptions(**options)
    score_tables = reading.open_score_tables(write_tables(*tables, names=names), options)
    rows = reading.read_score_rows(score_tables, options, "study", detector)
    records = sources.build_source_records(rows, None, "study")
    model_records.reject_repeated_scores(rows, score_tables)
    return rows.assign(against=rows["source"].map({r.source: r.against for r in records}))


def compute_aucs(rows):
    """Return the test AUC of each detector and fake source."""
    aucs, rows = {}, rows[rows["split"] == "test"]
    for (detector, source), fakes in rows.query("label == 'fake'").groupby(["detector", "source"]):
        reals = rows[(rows["detector"] == detector) & rows["source"].isin(fakes["against"].iloc[0])]
        both = pd.concat([reals, fakes])
        aucs[detector, source] = roc_auc_score(both["label"] == "fake", both["logit"].rank())
    return aucs
