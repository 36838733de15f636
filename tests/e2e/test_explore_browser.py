"""Overview and Explore in Chromium."""

import re

import numpy as np
import pytest
from playwright.sync_api import expect

from tests.helpers.browser import wait_until_idle
from tests.helpers.scored_studies import SimulatedModel, store_simulated_study
from tests.helpers.sliced_study import import_sliced_study


@pytest.fixture(scope="module")
def sliced_images(site):
    return import_sliced_study(site.db, "explore-sliced")


def test_a_typed_threshold_gives_its_exact_count_on_every_page(site, page, sliced_images):
    page.goto(f"{site.url}/explore?study=explore-sliced&metric=tpr&rows=detector&columns=condition")
    wait_until_idle(page)
    page.get_by_role("button", name="Threshold 0.5").click()
    field = page.get_by_label("Flag from this probability")
    field.fill("0.9")
    field.press("Enter")
    expected = (sliced_images.query("is_fake")["logit"] >= np.log(9)).mean()
    expect(page.locator("h5")).to_contain_text(f"TPR at threshold 0.9 is {expected:.1%}")
    expect(page).to_have_url(re.compile(r"threshold=0\.9(&|$)"))
    page.keyboard.press("Escape")
    page.get_by_test_id("stSidebar").get_by_text("Overview").click()
    expect(page.locator("h5")).to_contain_text(f"at threshold 0.9 it has TPR {expected:.1%}")


def test_a_click_on_a_point_of_the_monthly_line_opens_its_images(site, page, sliced_images):
    page.goto(f"{site.url}/explore?study=explore-sliced&metric=tpr&rows=detector&columns=uploaded")
    wait_until_idle(page)
    points = page.locator(".vega-embed .mark-symbol.role-mark path")
    expect(points).to_have_count(6)
    heights = [point.bounding_box()["y"] for point in points.all()]
    assert heights == sorted(heights)
    points.nth(2).click(force=True)
    march = sliced_images.query("month == '2026-03'")
    error_count = (march["is_fake"] != (march["logit"] >= 0)).sum()
    expect(page.get_by_text(f"All {error_count} as CSV")).to_be_visible()
    expect(page).to_have_url(re.compile("cell_column=2026-03"))


def test_held_out_results_are_shown_apart_from_seen_ones(site, page):
    shifts = {"real1": -9, "real2": -9, "a": 9, "b": 9}
    models = [
        SimulatedModel("net", "all", ["a", "b"], shifts, ["real1", "real2"]),
        SimulatedModel("net", "no-a", ["b"], shifts | {"a": -9}, ["real1", "real2"]),
        SimulatedModel("net", "no-1", ["a", "b"], shifts | {"real1": 9}, ["real2"]),
        SimulatedModel("net", "no-2", ["a", "b"], shifts, ["real1"]),
    ]
    store_simulated_study(site.db, models, name="held-out")
    page.goto(f"{site.url}/explore?study=held-out&metric=tpr&rows=tested_on&columns=condition")
    expect(page.locator("h5")).to_contain_text(re.compile(r"0.0% \(a · unseen.*100.0% \(. · seen"))
    page.goto(f"{site.url}/?study=held-out")
    expect(page.locator("h5")).to_contain_text("at threshold 0.5 it has TPR 0.0% and FPR 50.0%")
    expect(page.locator("h5")).to_contain_text("real sources not in training")


def test_back_undoes_a_filter_and_links_keep_the_study(site, page):
    page.goto(f"{site.url}/explore?study=small")
    wait_until_idle(page)
    page.get_by_role("button", name="Filters").click()
    page.get_by_role("combobox", name="Detectors").click()
    page.get_by_role("option", name="spectral").click()
    expect(page).to_have_url(re.compile("detectors=spectral"))
    expect(page.locator(".vega-embed").get_by_text("small-cnn")).to_have_count(0)
    wait_until_idle(page)
    page.go_back()
    expect(page.locator(".vega-embed").get_by_text("small-cnn").first).to_be_visible()
    wait_until_idle(page)
    assert "detectors" not in page.url
    link = page.get_by_test_id("stSidebar").locator("a", has_text="Spectra")
    expect(link).to_have_attribute("href", re.compile(r"spectra\?study=small"))
