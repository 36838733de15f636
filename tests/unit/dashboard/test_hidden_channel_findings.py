"""The Hidden channel page's findings, on generator pairs whose channel is known."""

import pandas as pd

from gengap.dashboard.figures.hidden_channel_findings import check_findings
from tests.helpers.generator_pairs import LowPassPair, SteganographicPair, probe_pair


def list_confirmations(pair_type):
    _, summary = probe_pair(pair_type)
    return [finding.is_confirmed for finding in check_findings(summary, pd.Series())]


def test_findings_are_confirmed_for_a_known_channel():
    confirmations = list_confirmations(SteganographicPair)
    assert confirmations[:2] == [True, True] and confirmations[4:] == [True, True]


def test_findings_are_not_confirmed_without_a_channel():
    assert not any(list_confirmations(LowPassPair)[:4])
