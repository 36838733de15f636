"""Leak detection and the merging of findings."""

import numpy as np
import pytest

from gengap.pipeline.data import audit
from gengap.pipeline.store.records import Finding


@pytest.mark.parametrize("remove", [True, False])
def test_group_in_several_splits_is_a_leak(remove):
    splits = np.array(["train", "valid", "test", "train", "valid", "train", "test", "train"])
    groups = np.array(["a", "a", "a", "b", "b", "", "", "c"], object)
    ids = np.arange(len(splits))
    [finding], is_leaked = audit.find_leaks(
        ids.astype(str), splits, ids % 2 == 0, ids, ids, groups, remove=remove
    )
    assert (finding.kind, finding.severity, finding.count) == ("groups_across_splits", "problem", 3)
    assert np.flatnonzero(is_leaked).tolist() == ([0, 1, 3] if remove else [])


def test_findings_of_one_kind_are_merged():
    findings = [
        Finding("size", "problem", 9, f"Size of {n}.", f"g{n}", n / 10) for n in range(6, 10)
    ]
    [merged] = audit.merge_findings_by_kind(findings)
    assert merged.message == "Size of 9. Likewise for g6, g7, g8."
