"""The dashboard in real Chromium."""

import re
from urllib.parse import quote

import pandas as pd
import pytest
from playwright.sync_api import expect

from gengap import pipeline
from tests.helpers.browser import wait_until_idle
from tests.helpers.factories import (
    write_real_and_fake,
)


def test_on_a_phone_the_menu_closes_after_a_link(site, page):
    page.set_viewport_size({"width": 390, "height": 800})
    page.goto(f"{site.url}/report?study=small")
    wait_until_idle(page)
    menu = page.get_by_test_id("stSidebar")
    page.get_by_test_id("stExpandSidebarButton").click()
    expect(menu).not_to_have_attribute("data-collapsed", "true")
    menu.get_by_text("Training").click()
    expect(page).to_have_url(re.compile("/training"))
    expect(menu).to_have_attribute("data-collapsed", "true")


def test_a_run_lands_while_the_dashboard_is_open(site, page):
    page.goto(f"{site.url}/robustness?study=small")
    wait_until_idle(page)
    pipeline.run(write_real_and_fake("arrival"), detectors=["spectral"], db=site.db)
    page.get_by_test_id("stSidebar").get_by_text("Spectra").click()
    expect(page.locator("h1")).to_contain_text("trace")
    wait_until_idle(page)
    page.get_by_role("combobox").first.click()
    expect(page.get_by_role("option", name="arrival")).to_be_visible()


@pytest.mark.parametrize("name", ["<b>x</b> ![a](b) *y*", ":red[z] $a_b$ :smile: www.a.b -> `c`"])
def test_a_sources_name_stays_text(site, page, name):
    rows = {"path": [*"ab"], "source": ["real", name], "label": ["real", "fake"], "logit": [1, -1]}
    pd.DataFrame(rows).to_csv("s.csv", index=False)
    pipeline.import_scores("s.csv", name=name, db=site.db)
    for view in ("", "thresholds"):
        page.goto(f"{site.url}/{view}?study={quote(name)}")
        wait_until_idle(page)
        shown = page.get_by_test_id("stMarkdown").all_inner_texts()
        assert name in "".join(shown).replace("\N{WORD JOINER}", "")
        marked_up = page.get_by_test_id("stMarkdown").locator("img, a, b, em, code")
        assert set(marked_up.all_inner_texts()) <= {"gengap dashboard --images DIR"}
