import numpy as np
import pytest
from scipy.special import softmax
from sklearn.metrics import accuracy_score, f1_score, log_loss, roc_auc_score

from gengap.pipeline.stats.metrics import compute_multiclass_epoch_metrics


def test_epoch_metrics_equal_scikit_learn():
    rng = np.random.default_rng(0)
    classes = rng.choice(4, 300, p=[0.1, 0.2, 0.3, 0.4])
    logits = rng.normal(size=(300, 4)) + np.eye(4)[classes]
    probabilities, weights = softmax(logits, 1), 1 / np.bincount(classes)[classes]
    expected = {
        "loss": log_loss(classes, probabilities, sample_weight=weights),
        "accuracy": accuracy_score(classes, logits.argmax(1)),
        "f1": f1_score(classes, logits.argmax(1), average="macro"),
        "auc": roc_auc_score(classes, probabilities, multi_class="ovr"),
    }
    assert compute_multiclass_epoch_metrics(logits, classes) == pytest.approx(expected)
