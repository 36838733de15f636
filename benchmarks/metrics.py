"""All metrics with intervals on ten million scores, against scikit-learn without intervals.

gengap reads the scores from its database and writes the results back; scikit-learn has them in
memory. Usage: python benchmarks/metrics.py [ROUNDS]
"""

import sys
import tempfile
from pathlib import Path

import numpy as np
import synthetic
from scipy.special import expit
from sklearn import metrics
from timing import run_alternating, time_call

from gengap.pipeline.store import database, derive, write

record = synthetic.build_study()


def compute_with_sklearn() -> None:
    reals = {(s.model, s.condition): s.logits for s in record.scores if s.source == "photos"}
    for fake in (s for s in record.scores if s.source != "photos"):
        real = reals[fake.model, fake.condition]
        truth, logits = np.repeat([0, 1], [len(real), len(fake.logits)]), np.r_[real, fake.logits]
        for ranking_metric in (
            metrics.roc_auc_score,
            metrics.average_precision_score,
            metrics.roc_curve,
        ):
            ranking_metric(truth, logits)
        for threshold_metric in (
            metrics.accuracy_score,
            metrics.balanced_accuracy_score,
            metrics.f1_score,
            metrics.confusion_matrix,
        ):
            threshold_metric(truth, logits >= 0)
        metrics.log_loss(truth, expit(logits))


with tempfile.TemporaryDirectory() as directory:
    write.save_study(path := Path(directory, "results.duckdb"), record)
    with database.open_for_writing(path) as connection:
        keys = [key for (key,) in connection.execute("SELECT model_key FROM models").fetchall()]
        baseline_seconds, gengap_seconds = run_alternating(
            {
                "scikit-learn": lambda _: time_call(compute_with_sklearn),
                "gengap": lambda _: time_call(
                    lambda: derive.refresh_derived_tables(connection, "large", keys)
                ),
            },
            int(sys.argv[1]) if len(sys.argv) > 1 else 3,
        ).values()
print(f"{baseline_seconds / gengap_seconds:.1f}x as fast as scikit-learn")
