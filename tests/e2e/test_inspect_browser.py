"""Inspect, Fooling and Hidden channel in Chromium."""

import re
from pathlib import Path

import numpy as np
from PIL import Image
from playwright.sync_api import expect
from skimage import data

from gengap import pipeline
from tests.helpers.browser import download_file, upload_files, wait_until_idle
from tests.helpers.factories import load_patches, make_mosaic, pixelate, save_image, write_images
from tests.helpers.scored_studies import SimulatedModel, store_simulated_study


def open_page(page, site, path):
    page.goto(f"{site.url}/{path}")
    wait_until_idle(page)


def test_concurrent_uploads_each_get_their_own_verdict_and_grad_cam(site, browser, page):
    model, tabs = "small/small-cnn/nearest/0", (page, browser.new_page())
    files = (
        save_image("mine.png", pixelate(load_patches()[700])),
        save_image("theirs.png", make_mosaic(0, 5, 5)),
    )
    scores = pipeline.score(files, model=model, db=site.db)
    for tab in tabs:
        open_page(tab, site, f"inspect?study=small&origin=upload&models={model}")
    for tab, file in zip(tabs, files, strict=True):
        upload_files(tab, file)
    for tab, file, score, other in zip(tabs, files, scores.itertuples(), files[::-1], strict=True):
        caption = f"{file.name}, by {model}, logit {score.logit:+.2f}"
        expect(tab.get_by_text(caption)).to_contain_text("never proof")
        verdict = "Flagged" if score.flagged else "Not flagged"
        expect(tab.locator("h5")).to_contain_text(f"{file.name}: {verdict}.")
        expect(tab.get_by_text("Grad-CAM: bright")).to_be_visible()
        expect(tab.get_by_test_id("stImage").locator("img")).to_have_count(2)
        assert tab.get_by_text(other.name).count() == 0
    expect(tabs[1].get_by_text("this one is 160 x 160")).to_be_visible()
    tabs[1].close()


def test_each_bad_upload_gets_its_own_message(site, page):
    Path("notes.png").write_text("no image")
    Path("cut.jpg").write_bytes(save_image("whole.jpg", make_mosaic(0, 5, 5)).read_bytes()[:3000])
    Image.new("1", (11_000, 10_000)).save("huge.png")
    open_page(page, site, "inspect?study=small&origin=upload&models=small/spectral/nearest/0")
    upload_files(page, "notes.png", "cut.jpg", "huge.png", "whole.jpg")
    for message in ("notes.png .* not an image", "cut.jpg cannot be", "huge.png .* 100 megapixels"):
        expect(page.get_by_text(re.compile(message))).to_be_visible()
    expect(page.get_by_text("whole.jpg, by")).to_be_visible()


def test_an_image_outside_the_domain_gets_no_verdict(site, page, weights):
    weights("timm/resnet18.a1_in1k")
    rng = np.random.default_rng(0)
    for label in ("real", "fake"):
        for split, count in (("train", 8), ("valid", 16), ("test", 4)):
            for index in range(count):
                top, left = rng.integers(40, 70), rng.integers(150, 180)
                face = data.astronaut()[top : top + 128 : 2, left : left + 128 : 2]
                face = (face * rng.uniform(0.7, 1, 3)).astype(np.uint8)
                path = f"faces/{split}/{label}/{index}.png"
                save_image(path, face if label == "real" else pixelate(face))
    sources = {label: {"path": "faces", "real": label == "real"} for label in ("real", "fake")}
    detector = {"method": "resnet18", "size": 64, "epochs": 1}
    study = {"sources": sources, "detectors": [detector], "explain": 0}
    pipeline.run(study, name="portraits", db=site.db)
    model = "portraits/resnet18/fake"
    open_page(page, site, f"inspect?study=portraits&origin=sample&sample=coffee&models={model}")
    expect(page.locator("h5")).to_contain_text("coffee.png: Outside this model's domain")
    text = page.locator(".stMain").inner_text()
    assert "true label: real" in text
    assert not re.search(r"(?i)flagged|correct|wrong|logit|\d%", text)


def test_a_typed_image_number_shows_a_confidence_that_is_monotonic(site, page):
    model = SimulatedModel("net", "fake", ["fake"], {"real": -1, "fake": 0})
    store_simulated_study(site.db, [model], name="unpictured")
    sql = """SELECT image::INT AS number FROM scores
             WHERE study = 'unpictured' AND source = 'fake' AND logit < 0 ORDER BY logit"""
    numbers = pipeline.query(sql, db=site.db)["number"].tolist()
    open_page(page, site, "inspect?study=unpictured")
    confidences = []
    for number in (numbers[0], numbers[len(numbers) // 2], numbers[-1]):
        page.get_by_label("Image number").fill(str(number))
        page.keyboard.press("Enter")
        expect(page.locator("h5")).to_contain_text(re.compile(rf"^{number}: Not flagged\."))
        confidences.append(int(re.search(r"(\d+)%", page.locator("h5").inner_text())[1]))
    assert confidences == sorted(confidences, reverse=True) and confidences[0] > confidences[-1]


def test_the_default_attack_fools_the_model_and_its_download_fools_score(site, page):
    open_page(page, site, "fooling?study=small")
    page.get_by_text("One image", exact=True).click()
    expect(page.locator("h5")).to_contain_text(re.compile(r"Fooled in \d\d? steps?: .* of real"))
    model = re.search(r"small/\S+", page.locator("h5").inner_text())[0]
    Path("result.png").write_bytes(download_file(page, "Download the result"))
    assert "start=sample" in page.url and Image.open("result.png").size == (128, 128)
    assert pipeline.score("result.png", model=model, db=site.db)["probability"].item() <= 0.1


def test_hidden_channel_links_to_its_own_study(site, page):
    write_images("photos", 16)
    cyclegan = {"generator": "cyclegan", "steps": 2}
    sources = {"photos": {"path": "photos", "real": True}, "plain": cyclegan}
    study = {"sources": sources, "detectors": ["spectral"], "explain": 0}
    pipeline.run(study, name="hidden-channel", db=site.db)
    open_page(page, site, "hidden_channel?study=small")
    expect(page.locator("h5")).to_contain_text("from the study hidden-channel")
    page.get_by_text("Open the study hidden-channel").click()
    expect(page.locator("h5")).not_to_contain_text("from the study")
    assert "study=hidden-channel" in page.url
