"""Dashboard latency in Chromium: seconds from an input until the page has run and painted.

The baseline is a Streamlit rerun of one fixed Altair chart. Each round starts new servers, so that
a first visit finds no cached figure. The study `large` has ten million synthetic scores.
Usage: python benchmarks/interactions.py DATABASE ROUND_COUNT STUDY...
"""

import statistics
import sys
import tempfile
from collections import defaultdict
from collections.abc import Callable
from pathlib import Path
from typing import Any

import synthetic
from timing import GENGAP

from gengap.pipeline.store import write

sys.path.insert(0, str(Path(__file__).parents[1]))
from tests.helpers.browser import find_free_port, launch_chromium, run_server, wait_until_idle

PAGES = ("Overview", "Generalisation", "Compare", "Explore", "Robustness", "Data", "Thresholds")
MOVE_COUNT = 15
FIXED_CHART_APP = """
import altair as alt, pandas as pd, streamlit as st
st.title("Fixed")
st.markdown("##### " + str(st.slider("A number", 1, 99, 50)))
points = pd.DataFrame({"x": range(20), "y": range(20)})
st.altair_chart(alt.Chart(points).mark_line().encode(x="x", y="y"))
"""
WATCH_RERUN = """() => { window.elapsed = new Promise((done, fail) => {
    const getHeadings = () => [...document.querySelectorAll("h1, h5")].map(h => h.innerText).join()
    const app = document.querySelector("[data-test-script-state]"), before = getHeadings()
    let start
    setTimeout(() => fail("the page did not change"), 20000)
    for (const kind of ["keydown", "click"])
        addEventListener(kind, () => start ??= performance.now(), {capture: true, once: true})
    const watcher = new MutationObserver(() => {
        if (app.dataset.testScriptState != "notRunning" || getHeadings() == before) return
        watcher.disconnect()
        requestAnimationFrame(() => setTimeout(() => done((performance.now() - start) / 1000)))
    })
    watcher.observe(app, {attributes: true, childList: true, characterData: true, subtree: true})
}); return null }"""
# The live threshold redraws in the browser, so a move ends with the next painted frame.
MOVE_THRESHOLD = """step => new Promise(done => {
    const slider = document.querySelector(".vega-bind input[type=range]"), start = performance.now()
    slider.value = Number(slider.value) + step * Number(slider.step || 1)
    slider.dispatchEvent(new Event("input", {bubbles: true}))
    requestAnimationFrame(() => setTimeout(() => done((performance.now() - start) / 1000)))
})"""


def time_rerun(page: Any, action: Callable[[], object]) -> float:
    page.wait_for_timeout(300)
    page.evaluate(WATCH_RERUN)
    action()
    return page.evaluate("window.elapsed")


def time_fixed_chart(page: Any, directory: Path) -> list[float]:
    (script := directory / "fixed.py").write_text(FIXED_CHART_APP)
    options = "--server.address", "127.0.0.1", "--browser.gatherUsageStats", "false"
    port = find_free_port()
    command = [sys.executable, "-m", "streamlit", "run", script, *options, "--server.port", port]
    with run_server(command, port) as url:
        page.goto(url)
        wait_until_idle(page)
        slider = page.get_by_role("slider").first
        return [time_rerun(page, lambda: slider.press("ArrowRight")) for _ in range(MOVE_COUNT)]


def time_study(page: Any, database: Path, study: str) -> dict[str, list[float]]:
    seconds, port = {}, find_free_port()
    with run_server([*GENGAP, "dashboard", "--db", database, "--port", port], port) as url:
        page.goto(f"{url}/training?study={study}")
        wait_until_idle(page)
        for visit in ("first visit", "later visit"):
            for title in PAGES:
                link = page.get_by_test_id("stSidebar").get_by_text(title, exact=True)
                seconds[f"{title}, {visit}"] = [time_rerun(page, link.click)]
        seconds["Moving the threshold"] = []
        for _ in range(MOVE_COUNT):
            page.wait_for_timeout(700)
            page.wait_for_selector(".vega-bind input[type=range]")
            seconds["Moving the threshold"].append(page.evaluate(MOVE_THRESHOLD, 2))
    return seconds


def main(database: str, round_count: str, *studies: str) -> None:
    baseline_seconds = []
    seconds: dict[str, dict[str, list[float]]] = defaultdict(lambda: defaultdict(list))
    with tempfile.TemporaryDirectory() as directory, launch_chromium() as browser:
        large_database = Path(directory, "large.duckdb")
        if "large" in studies:
            write.save_study(large_database, synthetic.build_study())
        page = browser.new_page(viewport={"width": 1366, "height": 768})
        for _ in range(int(round_count)):
            baseline_seconds += time_fixed_chart(page, Path(directory))
            for study in studies:
                path = large_database if study == "large" else Path(database)
                for action, values in time_study(page, path, study).items():
                    seconds[action][study] += values
    baseline = statistics.median(baseline_seconds)
    print(f"Fixed chart: {baseline:.3f} s. Medians, as multiples of it:")
    print(f"{'':30}" + "".join(f"{study:>15}" for study in studies))
    for action, by_study in seconds.items():
        ratios = (statistics.median(by_study[study]) / baseline for study in studies)
        print(f"{action:30}" + "".join(f"{ratio:15.2f}" for ratio in ratios))


if __name__ == "__main__":
    main(*sys.argv[1:])
