"""A model's scores on test images, and the error rates and confidence that follow from them."""

import json
from dataclasses import dataclass, field

import numpy as np
import pandas as pd
import torch

from gengap.pipeline.common.labels import FAKE, REAL
from gengap.pipeline.inference.confidence import estimate_probability
from gengap.pipeline.interpret.targets import compute_class_log_odds
from gengap.pipeline.store import test_scores
from gengap.pipeline.store.results import Results

UNKNOWN_ERROR_RATES_MESSAGE = (
    "Its error rates are not known here; `gengap run` measures them on labelled images."
)
_WORST_SOURCE_MIN_EXCESS = 0.05  # a source is named if its error rate exceeds the mean by this


@dataclass(frozen=True)
class HeldOutPerformance:
    """A model's test results. All fields are empty for a model that gengap has not tested."""

    description: str = ""  # completes the sentence "In tests on ..."
    scores: pd.DataFrame = field(
        default_factory=lambda: pd.DataFrame(columns=["source", "is_real", "logit"])
    )
    class_scores: pd.DataFrame = field(default_factory=pd.DataFrame)  # columns: source, logits
    short_side_range: tuple[int, int] | None = None  # in pixels
    spectra: pd.DataFrame = field(default_factory=pd.DataFrame)
    all_generators_seen: bool = False  # every tested generator was also trained on

    @classmethod
    def from_database(cls, results: Results, row: pd.Series) -> HeldOutPerformance:
        scores = test_scores.load_test_logits(results, row)
        trained_generators = set(row["saw"]) if isinstance(row["saw"], np.ndarray) else set()
        tested_generators = set(scores["source"][~scores["is_real"]])
        return cls(
            f"the study '{row['study']}'",
            scores,
            test_scores.load_test_class_logits(results, row),
            test_scores.get_short_side_range(results, row["study"]),
            test_scores.get_spectrum_profiles(results, row["study"]),
            bool(tested_generators) and tested_generators <= trained_generators,
        )

    @classmethod
    def from_json(cls, text: str) -> HeldOutPerformance:
        """Parse the value of `held_out` in the metadata of a weights file."""
        held_out = json.loads(text)
        scores = pd.DataFrame(held_out["sources"]).explode("logits", ignore_index=True)
        scores["logit"] = scores.pop("logits").astype(float)
        return cls(held_out["about"], scores, short_side_range=tuple(held_out["sides"]))

    def describe_error_rates(
        self, threshold: float, predicted_labels: tuple[str, ...] = (REAL, FAKE)
    ) -> str:
        """Describe how often each of `predicted_labels` was wrong at the logit `threshold`."""
        is_real = self.scores["is_real"].astype(bool)
        outcomes = self.scores.assign(is_error=(self.scores["logit"] >= threshold) == is_real)
        clauses = []
        if REAL in predicted_labels and not is_real.all():
            clauses.append(f"missed {_format_error_count(outcomes[~is_real], 'fakes')}")
        if FAKE in predicted_labels and is_real.any():
            clauses.append(f"flagged {_format_error_count(outcomes[is_real], 'real images')}")
        if not clauses:
            return UNKNOWN_ERROR_RATES_MESSAGE
        text = f"In tests on {self.description}, it {'. It '.join(clauses)}."
        if self.all_generators_seen and REAL in predicted_labels:
            text += " It trained on every generator in those tests, and may miss others far more."
        return text

    def estimate_confidence(
        self, class_name: str, classes: list[str], log_odds: float
    ) -> float | None:
        """Estimate from the test scores how often an image with these log odds is `class_name`.

        The model's own probability is not used: it is highest for the fakes of an unseen
        generator, which the model classifies as real.
        """
        if len(self.class_scores) and class_name in classes:
            logits = torch.from_numpy(np.stack(self.class_scores["logits"].tolist()))
            test_log_odds = compute_class_log_odds(logits, classes.index(class_name)).numpy()
            true_classes = self.class_scores["source"].to_numpy()
            return estimate_probability(log_odds, test_log_odds, true_classes, class_name)
        # One curve serves both classes, so that their probabilities add up to 1.
        fake_probability = estimate_probability(
            log_odds if class_name == FAKE else -log_odds,
            self.scores["logit"].to_numpy(float),
            np.where(self.scores["is_real"], REAL, FAKE),
            FAKE,
        )
        if fake_probability is None or class_name not in (REAL, FAKE):
            return None
        return fake_probability if class_name == FAKE else 1 - fake_probability

    def compute_tpr_by_generator(self, threshold: float) -> pd.DataFrame:
        """Return each generator's TPR at the logit `threshold`, with its Wilson interval."""
        from scipy.stats import binomtest

        rows, fakes = [], self.scores[~self.scores["is_real"].astype(bool)]
        for source, logits in fakes.groupby("source", sort=False)["logit"]:
            test = binomtest(int((logits.astype(float) >= threshold).sum()), len(logits))
            rows.append((source, test.n, test.statistic, *test.proportion_ci(method="wilson")))
        return pd.DataFrame(rows, columns=["source", "n", "rate", "rate_low", "rate_high"])

    def summarize_logits_by_source(self, logit: float) -> pd.DataFrame:
        """Return each source's range of test logits, and the fraction of them below `logit`."""
        by_source = self.scores.astype({"logit": float}).groupby("source", sort=False)["logit"]
        return by_source.agg(
            n="size",
            below=lambda logits: (logits < logit).mean(),
            lowest="min",
            low=lambda logits: logits.quantile(0.05),
            high=lambda logits: logits.quantile(0.95),
            highest="max",
        ).reset_index()


def _format_error_count(outcomes: pd.DataFrame, noun: str) -> str:
    is_error, source_rates = outcomes["is_error"], outcomes.groupby("source")["is_error"].mean()
    if not is_error.any():
        return f"none of {len(outcomes):,} {noun}"
    text = f"{is_error.sum():,} of {len(outcomes):,} {noun} ({is_error.mean():.1%})"
    if source_rates.max() - is_error.mean() < _WORST_SOURCE_MIN_EXCESS:
        return text
    return f"{text}, and {source_rates.max():.0%} of those from {source_rates.idxmax()}"
