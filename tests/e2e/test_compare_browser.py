"""Generalisation and Compare in Chromium."""

import re

import numpy as np
from playwright.sync_api import expect

from tests.helpers.browser import wait_until_idle
from tests.helpers.scored_studies import SimulatedModel, store_simulated_study


def test_clicking_a_matrix_cell_opens_it_and_the_url_reopens_it(site, page):
    page.goto(f"{site.url}/generalisation?study=small")
    wait_until_idle(page)
    for detector, generator, cell_index in (
        ("small-cnn", "transposed", 3),
        ("spectral", "nearest", 0),
        ("small-cnn", "transposed", 3),
    ):
        matrix = page.locator("[class*=st-key-fixed]", has_text=detector).first
        matrix.locator(".mark-rect.role-mark path").nth(cell_index).click(position={"x": 5, "y": 5})
        details = page.get_by_text(f"{detector} trained on {generator}, tested on {generator}: AUC")
        expect(details).to_be_visible()
        wait_until_idle(page)
    expect(page.get_by_text("ROC curve", exact=True)).to_be_visible()
    expect(page).to_have_url(re.compile("detector=small-cnn"))
    page.goto(page.url)
    expect(details).to_be_visible()


def test_leave_one_out_shows_only_gaps_and_a_click_opens_the_errors(site, page):
    shifts = {"real": -9, "a": 9, "b": 9, "c": 9}
    models = [SimulatedModel("net", "all", [*"abc"], shifts)]
    for name, shift in {"a": 9, "b": -20, "c": -9}.items():
        saw = [other for other in "abc" if other != name]
        models.append(SimulatedModel("net", f"all-but-{name}", saw, shifts | {name: shift}))
    store_simulated_study(site.db, models, name="leave-one-out", n=30)
    page.goto(f"{site.url}/generalisation?study=leave-one-out")
    wait_until_idle(page)
    expect(page.locator("h5")).to_contain_text("worst unseen generator is b (0.000)")
    rows = page.locator(".vega-embed").first.locator(".mark-rect.role-mark path")
    expect(rows).to_have_count(3)
    rows.nth(1).click()
    expect(page.get_by_text("net on c (unseen): AUC")).to_be_visible()
    wait_until_idle(page)
    page.get_by_text("Misclassified images", exact=True).click()
    expect(page.get_by_text("All 30 as CSV")).to_be_visible()


def test_compare_and_overview_agree_at_a_typed_threshold(site, page):
    shifts = {"real1": -9, "real2": -9, "a": np.log(9)}
    models = [SimulatedModel(name, "unknown", None, shifts) for name in ("x", "y")]
    store_simulated_study(site.db, models, name="imbalanced", n=30)
    page.goto(f"{site.url}/compare?study=imbalanced")
    wait_until_idle(page)
    page.get_by_role("button", name="Threshold 0.5").click()
    field = page.get_by_label("Flag from this probability")
    field.fill("0.9")
    field.press("Enter")
    expect(page.locator("h5")).to_contain_text("at threshold 0.9 it has TPR")
    expect(page.get_by_text(re.compile("^Balanced accuracy / AUC.*threshold 0.9"))).to_be_visible()
    headline = page.locator("h5").inner_text()
    page.keyboard.press("Escape")
    page.get_by_test_id("stSidebar").get_by_text("Overview").click()
    expect(page.locator("h1")).to_contain_text("works best")
    expect(page.locator("h5")).to_have_text(headline)
