"""Paging through misclassified images, and which files the dashboard may show."""

import json
import re
import zipfile
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest

from gengap import pipeline
from gengap.dashboard import server
from gengap.dashboard.figures.context import Context, get_model_key
from gengap.dashboard.figures.images import build_images_table
from gengap.dashboard.figures.registry import NoDataError
from gengap.dashboard.ui import image_files
from gengap.pipeline.images import decode
from gengap.pipeline.store.results import Results
from tests.helpers.factories import load_patches, save_image
from tests.helpers.pages import get_page_text, visit_page


@pytest.fixture
def allow_directories(monkeypatch):
    return lambda *directories: monkeypatch.setenv(
        server.IMAGES, json.dumps(list(map(str, directories)))
    )


def import_names(names):
    rows = pd.DataFrame({"path": names, "label": "real", "source": "photos"})
    rows.assign(logit=[(index * 37 % 101 - 30) / 10 for index in range(len(names))]).to_csv(
        "s.csv", index=False
    )
    pipeline.import_scores("s.csv", scale="logit")


def test_the_pages_and_the_csv_hold_every_mistake_worst_first(db):
    import_names([f"{index}.png" for index in range(900)])
    expected = pipeline.query("FROM scores WHERE logit >= 0 ORDER BY logit DESC, position")["image"]
    assert len(expected) > 500
    app = visit_page("data", verdicts="Mistakes", at_page="3")
    assert app.dataframe[-1].value["image"].tolist() == expected[32:48].tolist()
    assert "--images DIR" in get_page_text(app)
    app.radio(key="choice:verdicts").set_value("Right").run()
    assert app.dataframe[-1].value["rank"][0] == 1
    with Results(db) as results:
        context = Context(results, "s")
        choices = get_model_key(context.models.iloc[0]), "clean", ["photos"], True
        assert (
            build_images_table(context, *choices, most=900).data["image"].tolist()
            == expected.tolist()
        )
        strict = build_images_table(context, *choices, threshold=6.5, most=900)
    count = pipeline.query("SELECT count(*) FROM scores WHERE logit >= 6.5").iloc[0, 0]
    assert len(strict.rows) == count and strict.caption.endswith(f"1 to {count} of {count}.")


def test_files_are_shown_only_from_the_directory_that_the_user_named(allow_directories):
    import_names(
        [str(save_image(f"set/{index}.png", load_patches()[index]).resolve()) for index in range(3)]
    )
    assert not visit_page("data", data="images").image
    allow_directories("set")
    [strip] = visit_page("data", data="images").image
    links = [re.search(r"inspect\?(.*)\)", image.caption)[1] for image in strip.proto.imgs]
    assert len(links) == 3 and all("origin=test" in link for link in links)


def test_no_name_in_a_database_leads_out_of_the_directory(db, allow_directories):
    inside, outside = (
        save_image("set/a.png", load_patches()[0]),
        save_image("set-private/b.png", load_patches()[1]),
    )
    Path("set/link.png").symlink_to(outside.resolve())
    import_names(["a.png"])
    allow_directories("set")
    with Results(db) as results:

        def read_file(name, size=None):
            row = SimpleNamespace(source="photos", image=name, bytes=size)
            return image_files.read_original_file(Context(results, "s"), row)

        for name in ("a.png", str(inside.resolve()), "/elsewhere/set/a.png"):
            assert read_file(name) == inside.read_bytes()
        for name in (str(outside.resolve()), "../set-private/b.png", "link.png", "a\0.png", "."):
            assert read_file(name) is None
        assert read_file("a.png", size=1) is None


def test_a_run_finds_its_files_by_source_and_never_shows_a_real_image_for_its_fake(
    db, stored, allow_directories
):
    allow_directories(stored)
    with Results(db) as results:
        context = Context(results, "small")
        for position in range(20):
            real_image = image_files.load_image(context, "photos", position)
            assert (
                real_image.is_real
                and real_image.data == (stored / "photos" / real_image.name).read_bytes()
            )
        fake = SimpleNamespace(source="nearest", image=real_image.name, bytes=None)
        assert image_files.read_original_file(context, fake) is None
        with pytest.raises(NoDataError, match="no image number"):
            image_files.load_image(context, "photos", 10**6)


def test_images_are_read_from_inside_archives(db, allow_directories):
    file = save_image("a.png", load_patches()[0])
    Path("set").mkdir()
    with zipfile.ZipFile("set/photos.zip", "w") as archive:
        archive.write(file, "real/a.png")
    np.savez("set/photos.npz", real=load_patches()[:3])
    import_names(["photos.zip/real/a.png", "photos.npz/real/2", "photos.zip/real/gone.png"])
    allow_directories("set")
    with Results(db) as results:
        context = Context(results, "s")
        zipped, arrayed, gone = (
            image_files.read_original_file(
                context, SimpleNamespace(source="photos", image=name, bytes=None)
            )
            for name in ("photos.zip/real/a.png", "photos.npz/real/2", "photos.zip/real/gone.png")
        )
    assert zipped == file.read_bytes() and gone is None
    assert (decode.decode_image(arrayed).pixels == load_patches()[2]).all()
