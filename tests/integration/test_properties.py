"""Seeded property tests of the readers and the metrics."""

import contextlib
import json
from pathlib import Path
from tempfile import mkdtemp

import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from sklearn import metrics as oracle

from gengap import pipeline
from gengap.pipeline import GengapError
from gengap.pipeline.common.validation import validate_settings
from gengap.pipeline.config import study
from gengap.pipeline.images import conditions
from gengap.pipeline.readers import listing
from gengap.pipeline.stats import metrics


def configure_hypothesis(examples):
    return settings(
        max_examples=examples,
        derandomize=True,
        deadline=None,
        database=None,
        suppress_health_check=list(HealthCheck),
    )


words = st.sampled_from(
    ["each", "all", "clean", "jpeg:75", "noise:3:x", "a", "b", "nearest", "cyclegan", "", "left"]
)
scalars = words | st.text(max_size=4) | st.integers(-2, 3000) | st.floats() | st.booleans()
values = st.recursive(
    scalars,
    lambda inner: (
        st.lists(inner, max_size=3) | st.dictionaries(words | st.just("name"), inner, max_size=2)
    ),
    max_leaves=4,
)


def draw_settings_table(settings_class):
    keys = [field.alias or name for name, field in settings_class.model_fields.items()]
    return st.dictionaries(st.sampled_from([*keys, "typo"]), values, max_size=2)


@configure_hypothesis(400)
@given(draw_settings_table(study.Study), draw_settings_table(study.SourceSettings))
def test_study_is_refused_or_round_trips_through_json(study_settings, source):
    sources = {"a": {"path": "x", "real": True}, "b": {"generator": "nearest", **source}}
    with contextlib.suppress(GengapError):
        result = validate_settings(study.Study, {"sources": sources, **study_settings}, "s.toml")
        reloaded = study.Study.model_validate(json.loads(json.dumps(result.model_dump())))
        assert json.dumps(reloaded.model_dump()) == json.dumps(result.model_dump())
        assert [conditions.canonicalize(name) for name in result.conditions] == result.conditions


@configure_hypothesis(100)
@given(st.binary(max_size=40) | st.text("[]=\"'.{},\n#ab1 ", max_size=30).map(str.encode))
def test_any_bytes_as_a_study_file_give_a_message(data):
    Path("s.toml").write_bytes(data)
    with pytest.raises(GengapError, match=r"s\.toml"):
        study.read_study(Path("s.toml"), Path())


cases = st.sampled_from([str.lower, str.upper, str.title])
labels = st.sampled_from(
    [("real", "fake"), ("0_real", "1_fake"), ("nature", "ai"), ("reals", "fakes")]
)
splits = st.sampled_from(
    [{}, {"train": "train", "test": "test"}, {"training": "train", "val": "valid"}]
)
generators = st.lists(
    st.sampled_from(["sdxl", "glide", "Midjourney v6", "生成"]), min_size=1, max_size=3, unique=True
)


@configure_hypothesis(80)
@given(labels, splits, generators, cases, st.permutations(range(3)), st.booleans())
def test_directory_order_and_case_do_not_change_labels(
    names, split_by_directory, generator_names, case, order, wrapped
):
    root, expected = Path(mkdtemp(dir=".")), {}
    for label, word in zip(("real", "fake"), names, strict=True):
        for directory, split in split_by_directory.items() or [("", None)]:
            for generator in generator_names:
                levels = [case(word), case(directory), generator]
                file = Path(root, "wrap" * wrapped, *(levels[index] for index in order), "1.JPG")
                file.parent.mkdir(parents=True, exist_ok=True)
                file.touch()
                file.with_name(".DS_Store").touch()
                expected[str(file)] = label, split
    items = listing.list_items(root)
    assert {item.file: (item.label, item.split) for item in items} == expected
    sources = listing.group_sources(items)
    fakes = [source for source in sources.values() if source.label == "fake"]
    assert all([sources[name].label for name in fake.against] == ["real"] for fake in fakes)


logits = st.lists(st.floats(-30, 30, width=32), min_size=1, max_size=12)


@configure_hypothesis(12)
@given(
    logits,
    logits,
    st.sampled_from(",;\t"),
    cases,
    st.permutations(range(3)),
    st.sampled_from(["\n", "\r\n", "\n\n"]),
    st.sampled_from(["", "\ufeff", "My scores\n"]),
)
def test_a_score_file_gives_the_same_numbers_however_it_is_saved(
    real, fake, separator, case, order, end, start
):
    rows = [["path", "label", "logit"]]
    rows += [
        [f"{name}{index}.png", name, repr(x)]
        for name, xs in (("real", real), ("fake", fake))
        for index, x in enumerate(xs)
    ]
    text = end.join(separator.join(case(row[index]) for index in order) for row in rows)
    Path("s.csv").write_bytes((start + text).encode())
    [cell] = pipeline.import_scores("s.csv", scale="logit", replace=True).itertuples()
    assert sorted(pipeline.query("FROM scores")["logit"]) == sorted(real + fake)
    assert cell.auc == pytest.approx(
        oracle.roc_auc_score([0] * len(real) + [1] * len(fake), real + fake)
    )


tied_logits = st.lists(
    st.integers(-8, 8) | st.floats(-20, 20, width=16), min_size=1, max_size=40
).map(np.float32)


@configure_hypothesis(200)
@given(tied_logits, tied_logits, st.floats(0.01, 100))
def test_metric_invariants(real, fake, ratio):
    curve = metrics.RocCurve.from_scores(real, fake)
    result, mirrored = (
        metrics.compute_ranking_metrics(curve),
        metrics.compute_ranking_metrics(metrics.RocCurve.from_scores(fake, real)),
    )
    assert 0 <= result["auc_low"] <= result["auc"] <= result["auc_high"] <= 1
    assert (result["auc"], result["auc_low"]) == pytest.approx(
        (1 - mirrored["auc"], 1 - mirrored["auc_high"])
    )
    assert (
        metrics.compute_ranking_metrics(
            metrics.RocCurve.from_scores(real[::-1] * 4, fake[::-1] * 4)
        )
        == result
    )
    truth, scores = [0] * len(real) + [1] * len(fake), np.r_[real, fake].astype(float)
    assert metrics.compute_calibration_metrics(real, fake)["log_loss"] == pytest.approx(
        oracle.log_loss(truth, 1 / (1 + np.exp(-scores)))
    )
    cost = ratio * (1 - curve.tpr) + curve.fpr
    assert cost[curve.find_convex_hull()].min() == pytest.approx(cost.min())
