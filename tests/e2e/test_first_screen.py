"""At 1366 x 768, each result page shows its main chart on the first screen, in both themes."""

import pytest

from tests.helpers.browser import wait_until_idle
from tests.helpers.scored_studies import SimulatedModel, store_simulated_study

RESULT_PAGES = ("Overview", "Generalisation", "Compare", "Explore", "Thresholds", "Robustness")
PIXEL_PAGES = ("Spectra", "Data", "Training", "Inspect", "Fooling")
MAX_WORD_COUNT, MAX_SCREEN_COUNT, SCREEN_HEIGHT, MIN_VISIBLE_HEIGHT = 60, 3, 768, 300
MEASURE_LAYOUT = """() => {
    const main = document.querySelector(".stMain")
    const chart = main.querySelector(".stVegaLiteChart, .stImage").getBoundingClientRect()
    const prose = [...main.querySelectorAll("h1, .stMarkdown, .stAlert")]
        .filter(element => element.getBoundingClientRect().bottom <= chart.top)
    const words = prose.map(element => element.innerText).join(" ").split(/\\s+/)
    return {top: chart.top, word_count: words.length, height: main.scrollHeight}
}"""


@pytest.fixture(scope="module")
def large_study(site):
    """A leave-one-out study of 12 detectors, 40 generators in 8 families and 20 real sources."""
    generators = {f"generator-{index}": {"kind": f"family-{index % 8}"} for index in range(40)}
    reals = [f"real-{index}" for index in range(20)]
    shifts = dict.fromkeys(reals, -1) | dict.fromkeys(generators, 2)
    models = [
        SimulatedModel(f"net-{index}", "all", list(generators), shifts) for index in range(12)
    ]
    for family in sorted({fields["kind"] for fields in generators.values()}):
        held_out = {name: 0 for name, fields in generators.items() if fields["kind"] == family}
        seen = [name for name in generators if name not in held_out]
        models.append(SimulatedModel("net-0", f"all-but-{family}", seen, shifts | held_out))
    conditions = ("clean", "jpeg:75")
    store_simulated_study(site.db, models, name="large", n=20, conditions=conditions, **generators)
    return "large"


def assert_first_screens(site, page, study, titles):
    page.goto(f"{site.url}/report?study={study}")
    wait_until_idle(page)
    for title in titles:
        heading = page.locator("h1").inner_text()
        page.get_by_test_id("stSidebar").get_by_text(title, exact=True).click()
        page.wait_for_function("old => document.querySelector('h1')?.innerText != old", arg=heading)
        wait_until_idle(page)
        page.wait_for_selector(".vega-embed .marks, .stImage img")
        layout = page.evaluate(MEASURE_LAYOUT)
        assert layout["top"] <= SCREEN_HEIGHT - MIN_VISIBLE_HEIGHT, (title, layout)
        assert layout["word_count"] <= MAX_WORD_COUNT, (title, layout)
        assert layout["height"] <= MAX_SCREEN_COUNT * SCREEN_HEIGHT, (title, layout)


def test_a_large_study_in_light_mode(site, page, large_study):
    assert_first_screens(site, page, large_study, (*RESULT_PAGES, "Data"))


def test_a_small_study_in_dark_mode(site, page):
    page.emulate_media(color_scheme="dark")
    assert_first_screens(site, page, "small", (*RESULT_PAGES, *PIXEL_PAGES))
