"""The Robustness and Data pages in Chromium."""

import shutil
from pathlib import Path

from playwright.sync_api import expect

from gengap import pipeline
from tests.helpers.browser import wait_until_idle
from tests.helpers.factories import write_images
from tests.helpers.scored_studies import (
    SimulatedModel,
    store_simulated_study,
)


def test_robustness_orders_imported_conditions_and_pools_at_a_typed_threshold(site, page):
    shifts = {"real": -20, "a": 20, "b": 20, "c": 20, "weak": -1, ("weak", "jpeg50"): -1.6}
    model, conditions = SimulatedModel("d", "unknown", None, shifts), ("jpeg50", "jpeg95", "jpeg75")
    store_simulated_study(site.db, [model], name="qualities", conditions=("clean", *conditions))
    page.goto(f"{site.url}/robustness?study=qualities")
    wait_until_idle(page)
    labels = page.locator(".vega-embed").first.locator(".role-axis-label text", has_text="jpeg")
    expect(labels).to_have_count(3)
    ordered = sorted(labels.all(), key=lambda label: label.bounding_box()["x"])
    assert [label.text_content() for label in ordered] == ["jpeg95", "jpeg75", "jpeg50"]
    expect(page.get_by_role("gridcell", name="none", include_hidden=True)).to_have_count(1)
    page.get_by_role("button", name="Threshold 0.5").click()
    page.get_by_label("Flag from this probability").fill("0.999")
    page.keyboard.press("Enter")
    expect(page.locator("h5")).to_contain_text("TPR goes from 75.0% to 75.0%")


def test_data_lists_a_test_image_with_its_training_twin(site, page):
    for index, directory in enumerate(("train/real", "train/fake", "test/real", "test/fake")):
        write_images(f"leaky/{directory}", 12, start=100 * index, stem=f"image{index}x")
    twin = min(Path("leaky/train/fake").iterdir())
    shutil.copy(twin, "leaky/test/fake/copy.png")
    pipeline.run("leaky", detectors=["spectral"], db=site.db)
    page.goto(f"{site.url}/data?study=leaky")
    wait_until_idle(page)
    page.get_by_text("Duplicates (1)").click()
    expect(page.locator("tr", has_text="copy.png")).to_contain_text(twin.name)
