"""Score columns become logits in which larger means fake, or the import stops."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit, log_expit

from gengap.pipeline import GengapError
from tests.helpers.score_files import PROBABILITIES, compute_aucs, make_table, read_scores

RNG = np.random.default_rng(0)
IS_FAKE = np.arange(80) % 2
LOGITS = RNG.normal(2 * IS_FAKE - 1, 1.5)
OFFSETS = RNG.normal(0, 5, 80)  # a softmax ignores what all of an image's outputs share
IMAGES = {"path": [f"{index}.png" for index in range(80)], "is_fake": IS_FAKE}
TWO_OUTPUTS = {"logit_0": OFFSETS, "logit_1": OFFSETS + LOGITS}

ENCODINGS = {
    "inferred logit": ({"score": LOGITS}, {}),
    "inferred probability": ({"score": expit(LOGITS)}, {}),
    "log-probability by name": ({"log_prob": log_expit(LOGITS)}, {}),
    "log-probability of real": ({"logProbReal": log_expit(-LOGITS)}, {}),
    "log-probability by option": ({"score": log_expit(LOGITS)}, {"scale": "log-probability"}),
    "log-odds": ({"log_odds": LOGITS}, {}),
    "percent by name": ({"AI (%)": 100 * expit(LOGITS)}, {}),
    "percent by option": ({"score": 100 * expit(LOGITS)}, {"scale": "percent"}),
    "percent signs": ({"score": [f"{100 * p}%" for p in expit(LOGITS)]}, {}),
    "percent signs and name": ({"percent": [f"{100 * p}%" for p in expit(LOGITS)]}, {}),
    "output 1 is fake": (TWO_OUTPUTS, {"columns": ["logit_1"]}),
    "output 0 is real": (TWO_OUTPUTS, {"columns": ["logit_0"], "larger": "real"}),
    "outputs named by class": ({"score_real": OFFSETS, "score_fake": OFFSETS + LOGITS}, {}),
    "a class for each generator": (
        {
            "logit_real": OFFSETS,
            "logit_sdxl": OFFSETS + LOGITS + np.log(0.25),
            "logit_flux": OFFSETS + LOGITS + np.log(0.75),
        },
        {},
    ),
}


@pytest.mark.parametrize("encoding", ENCODINGS)
def test_every_encoding_gives_the_same_logits(encoding):
    columns, options = ENCODINGS[encoding]
    rows = read_scores(IMAGES | columns, **options)
    assert set(rows["detector"]) == {"study"}
    assert rows["logit"].to_numpy() == pytest.approx(LOGITS)


AMBIGUOUS_COLUMNS = {
    "row 5: .*-1, which may be an error code": {"score": np.insert(expit(LOGITS[1:]), 3, -1)},
    "row 5: .*'-999.0'": {"logit": np.insert(LOGITS[1:], 3, -999)},
    "--scale percent": {"score": 100 * expit(LOGITS)},
    "--scale log-probability": {"score": log_expit(LOGITS)},
    "--scale probability or --scale logit": {"logit": expit(LOGITS)},
    "--columns logit_1": TWO_OUTPUTS,
    "--columns dog": {"cat": expit(-LOGITS), "dog": expit(LOGITS)},
    "do not sum to 1": {"real": expit(OFFSETS) / 3, "fake": expit(LOGITS) / 3},
    "--larger real": {"clip_real": expit(-LOGITS)},
    "all 80 scores .* are equal": {"probability": 1.0},
    "all 80 scores of vendor": {"ours": LOGITS, "vendor": 2.5},
}


@pytest.mark.parametrize("message", AMBIGUOUS_COLUMNS)
def test_ambiguous_scores_name_the_cause(message):
    with pytest.raises(GengapError, match=message):
        read_scores(IMAGES | AMBIGUOUS_COLUMNS[message])


def test_scale_is_inferred_for_each_detector_of_one_column():
    frames = (
        pd.DataFrame(IMAGES).assign(detector=name, score=scores)
        for name, scores in (("ours", LOGITS), ("vendor", expit(LOGITS)))
    )
    assert read_scores(pd.concat(frames))["logit"].to_numpy() == pytest.approx(np.tile(LOGITS, 2))


def test_scale_is_inferred_across_the_files_of_one_detector():
    reals = {"path": ["real/a", "real/b"], "score": [-3.5, -1.5]}
    fakes = {"path": ["fake/c", "fake/d"], "score": [0.25, 0.75]}
    assert read_scores(reals, fakes)["logit"].tolist() == [-3.5, -1.5, 0.25, 0.75]


def test_one_detector_with_two_scales_is_rejected():
    table = pd.DataFrame(IMAGES)
    with pytest.raises(GengapError, match=r"b\.csv: .* look like probabilities"):
        read_scores(table.assign(score=LOGITS)[:40], table.assign(score=expit(LOGITS))[40:])


SCORE_COLUMN_CASES = {
    "a binary column first": ({"prediction": [0, 1, 0, 1], "fake_probability": PROBABILITIES}, {}),
    "the probability of real": ({"prob_real": 1 - PROBABILITIES}, {}),
    "the probability of human": ({"humanProb": 1 - PROBABILITIES}, {}),
    "the probability of not AI": ({"not_ai": 1 - PROBABILITIES}, {}),
    "a column for each class": ({"real": 1 - PROBABILITIES, "fake": PROBABILITIES}, {}),
    "two logits": ({"logit_real": [5, 4, 0, -9], "logit_fake": [3, 5, -1, -7]}, {}),
    "a distance": ({"score": [9, 2, 8, 1]}, {"larger": "real", "scale": "logit"}),
}


@pytest.mark.parametrize("case", SCORE_COLUMN_CASES)
def test_selected_column_gives_the_expected_auc(case):
    columns, options = SCORE_COLUMN_CASES[case]
    assert compute_aucs(read_scores(make_table(**columns), **options)) == {("study", "fake"): 0.75}
