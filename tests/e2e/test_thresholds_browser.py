"""The Thresholds page in Chromium: the slider, typed values and point.json."""

import json
import math
import re
from urllib.parse import parse_qs, urlparse

import pytest
from playwright.sync_api import expect

from gengap import pipeline
from tests.helpers.browser import download_file, upload_files, wait_until_idle

MODEL = "small/spectral/nearest/0"
PATH = "thresholds?study=small&detector=spectral&trained_on=nearest&exposure=seen"


def count_false_positives(site, probability):
    """Return the model's number of flagged real test images, and its FPR."""
    flags = pipeline.query(
        """SELECT logit::DOUBLE >= $logit AS flagged FROM scores
           WHERE (model, label, condition, split) = ($model, 'real', 'clean', 'test')""",
        db=site.db,
        model=MODEL,
        logit=math.log(probability / (1 - probability)),
    )["flagged"]
    return flags.sum(), flags.mean()


def expect_exact_counts(site, page, probability):
    count, fpr = count_false_positives(site, probability)
    chart = page.locator(".vega-embed").first
    expect(chart).to_contain_text(f"Threshold {probability} ")
    expect(chart.get_by_text(str(count), exact=True).first).to_be_visible()
    expect(chart).to_contain_text(f"FPR {fpr:.1%}")
    expect(page.locator("h5")).to_contain_text(f"threshold {probability},")
    expect(page.locator("h5")).to_contain_text(f"FPR {fpr:.1%}")


def test_slider_redraws_without_the_server_and_then_updates_the_url(site, page):
    page.goto(f"{site.url}/{PATH}")
    wait_until_idle(page)
    slider = page.get_by_role("slider").element_handle()
    # The text is read before the browser returns to its event loop's network tasks.
    headings = slider.evaluate(
        """async slider => {
            const read = () => slider.closest(".vega-embed").textContent.match(/Threshold \\S+/)[0]
            const before = read()
            slider.stepDown(20)
            slider.dispatchEvent(new Event("input"))
            await new Promise(requestAnimationFrame)
            return [before, read()]
        }"""
    )
    assert headings[0] == "Threshold 0.5" != headings[1]
    probability = float(headings[1].split()[1])
    expect(page).to_have_url(re.compile(rf"threshold={probability}(&|$)"))
    expect_exact_counts(site, page, probability)
    wait_until_idle(page)
    assert slider.evaluate("slider => slider.isConnected"), "a rerun replaced the slider"
    page.goto(page.url)
    expect_exact_counts(site, page, probability)


def test_typed_threshold_moves_the_chart_and_round_trips_through_point_json(site, page, tmp_path):
    page.goto(f"{site.url}/{PATH}")
    wait_until_idle(page)
    page.get_by_role("button", name="Threshold 0.5").click()
    page.get_by_label("Flag from this probability").fill("0.1234")
    page.keyboard.press("Enter")
    expect_exact_counts(site, page, 0.1234)
    wait_until_idle(page)
    page.get_by_role("heading", level=1).click()
    page.get_by_role("button", name="point.json").click()
    (path := tmp_path / "point.json").write_bytes(download_file(page, "Download point.json"))
    point = json.loads(path.read_text())
    assert (point["model"], point["logit"]) == (MODEL, pytest.approx(math.log(0.1234 / 0.8766)))

    page.goto(f"{site.url}/thresholds?study=small&by=file")
    wait_until_idle(page)
    page.get_by_role("button", name="Logit 0").click()
    upload_files(page, path)
    expect(page.locator("h5")).to_contain_text(f"logit {point['logit']:g}")
    expect(page).to_have_url(re.compile("trained_on=nearest"))
    assert float(parse_qs(urlparse(page.url).query)["logit"][0]) == point["logit"]
