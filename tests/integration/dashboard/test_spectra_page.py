"""The Spectra page, on spectra whose images' values are known."""

import numpy as np
import pytest

from gengap.dashboard.figures import spectra
from gengap.dashboard.figures.filters import Filters
from gengap.pipeline.store import write
from gengap.pipeline.store.records import Spectrum, StudyRecord
from tests.helpers.contexts import open_context
from tests.helpers.pages import assert_page_renders, get_page_text
from tests.helpers.scored_studies import SimulatedModel, store_simulated_study

GENERATORS = [f"g{index}" for index in range(12)]


@pytest.fixture
def rings(db):
    """Each source's ring spectra by image. Later generators differ more; the last has 5 images."""
    rng = np.random.default_rng(0)
    values = {"real": rng.normal(size=(50, 4))} | {
        name: rng.normal(index, 1, (5 if index == 11 else 20 + index, 4))
        for index, name in enumerate(GENERATORS)
    }
    store_simulated_study(db, [SimulatedModel("d", "unknown", None, dict.fromkeys(values, 0))], n=4)
    records = [
        Spectrum(name, "clean", len(rows), rows.mean(0), rows.std(0), rng.normal(size=(8, 8)))
        for name, rows in values.items()
    ]
    write.save_study(db, StudyRecord("s", "import", {}, spectra=records))
    return values


def test_class_spectra_pool_the_selected_images(db, rings):
    with open_context(db) as context:
        filters = Filters(generators=["g1", "g9"])
        fake = spectra.build_class_spectra_figure(context, "clean", filters).data.query(
            "label == 'fake'"
        )
    images = np.concatenate([rings["g1"], rings["g9"]])
    assert fake["high"].tolist() == pytest.approx(images.mean(0) + images.std(0))
    assert fake["difference"].tolist() == pytest.approx(images.mean(0) - rings["real"].mean(0))


def test_eight_lines_show_the_largest_traces_of_large_samples(db, rings):
    with open_context(db) as context:
        default = spectra.build_ring_spectra_figure(context, "clean").data
        chosen = spectra.build_ring_differences_figure(context, "clean", ["g0", "g11"]).data
    assert set(default["source"]) == {"real", *GENERATORS[4:11]}
    assert set(chosen["source"]) == {"g0", "g11"}
    for view in ("mean", "sources", "planes"):
        assert "g10 has the largest trace" in get_page_text(
            assert_page_renders("spectra", spectra=view)
        )
