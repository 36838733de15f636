"""The Export dialog, the Report page and the offline report in real Chromium."""

import io
import json
import re
import zipfile
from pathlib import Path

import pandas as pd
from playwright.sync_api import expect

from gengap import dashboard, pipeline
from tests.helpers.browser import download_file, upload_files, wait_until_idle
from tests.helpers.exports import store_paper_study


def type_text(page, label, text):
    page.get_by_role("textbox", name=label, exact=True).fill(text)
    page.get_by_role("textbox", name=label, exact=True).press("Enter")


def test_download_pin_and_saved_selection_have_the_same_edits(site, page):
    page.goto(f"{site.url}/?study=small")
    wait_until_idle(page)
    export_buttons = page.get_by_role("button", name="Export")
    expect(export_buttons).to_have_count(4)  # the charts may appear in any order
    export_buttons.first.click()
    page.get_by_role("combobox", name="Rows").click()
    page.get_by_role("option", name="spectral").click()
    page.get_by_role("heading", name="Export").or_(
        page.get_by_role("dialog").get_by_text("Export", exact=True)
    ).first.click()
    type_text(page, "Title", "My title")
    type_text(page, "File name", "leaders")
    page.get_by_role("button", name="Pin to the report").click()
    expect(page.get_by_text("Pinned.")).to_be_visible()
    assert set(pd.read_csv(io.BytesIO(download_file(page, "CSV")))["detector"]) == {"spectral"}
    svg = download_file(page, "SVG")
    assert b">My title<" in svg and b"small-cnn" not in svg

    page.get_by_role("dialog").get_by_role("button", name="Close").first.click()
    page.get_by_test_id("stSidebar").get_by_text("Report").click()
    expect(page.locator("h5")).to_contain_text("1 item pinned")
    archive = zipfile.ZipFile(io.BytesIO(download_file(page, "Download the bundle")))
    assert archive.read("small/leaders.svg") == svg

    page.get_by_role("button", name="Export").click()
    type_text(page, "Title", "Second title")
    page.get_by_role("button", name="Update the pin").click()
    expect(page.get_by_text("Pinned.")).to_be_visible()
    page.get_by_role("dialog").get_by_role("button", name="Close").first.click()
    expect(page.locator(".heading")).to_contain_text("Second title")
    Path("saved.json").write_bytes(download_file(page, "Save the selection"))
    [pin] = json.loads(Path("saved.json").read_text())["pins"]
    assert pin["layout"] == {"rows": ["spectral"], "title": "Second title", "file_name": "leaders"}

    page.reload()
    expect(page.locator("h5")).to_contain_text("1 item pinned")
    page.get_by_role("button", name="Unpin all").click()
    expect(page.locator("h5")).to_contain_text("Nothing is pinned")
    upload_files(page, "saved.json")
    expect(page.locator("h5")).to_contain_text("1 item pinned")


def test_report_threshold_and_matrix_respond_with_the_network_blocked(browser, db):
    store_paper_study(db)
    dashboard.export("out", format="txt")
    assert Path("out/report.html").stat().st_size < 5_000_000
    page, problems = browser.new_page(offline=True, viewport={"width": 1366, "height": 768}), []
    page.on("pageerror", problems.append)
    page.on("request", lambda request: request.url.startswith("file:") or problems.append(request))
    page.goto(Path("out/report.html").resolve().as_uri())
    page.wait_for_selector("body[data-state=ready]")
    expect(page.locator(".chart svg").first).to_be_in_viewport(ratio=1)

    live = page.locator(".panel", has=page.get_by_role("slider"))
    expect(live).to_contain_text("Threshold 0.5 ")
    live.get_by_role("slider").press("PageDown")
    expect(live).not_to_contain_text("Threshold 0.5 ")
    threshold = float(live.locator("text", has_text="Threshold 0.").text_content().split()[1])
    sql = """SELECT avg((1 / (1 + exp(-logit::DOUBLE)) >= $threshold)::INT) FROM scores
             JOIN models USING (model)
             WHERE (detector, source, condition) = ('ours_v2', 'flux', 'clean')"""
    expect(live).to_contain_text(f"{pipeline.query(sql, threshold=threshold).iloc[0, 0]:.1%} of 40")

    matrix = page.locator(".panel", has=page.locator("select[name=Metric]"))
    matrix.locator("select[name=Metric]").select_option("TPR")
    matrix.locator("select[name=Condition]").select_option("Recompressed (web)")
    expect(matrix.locator("figcaption")).to_contain_text(re.compile("TPR.*web"))
    matrix.locator(".role-mark.mark-rect path").first.hover(force=True)
    expect(page.locator("#vg-tooltip-element")).to_contain_text("gan")
    page.close()
    assert not problems
