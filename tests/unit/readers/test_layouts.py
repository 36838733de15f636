"""Labels, splits, sources and pairing from directory names."""

from pathlib import Path

import pytest

from gengap.pipeline.readers import directories, listing
from tests.helpers.listings import get_pairing, summarize_sources, touch_files

REAL, FAKE = ("real", 3), ("fake", 3)
UNLABELLED = (None, 3)
LAYOUTS = {
    "nature as a subject": ("mj/nature mj/city sd/nature", {"mj": (None, 6), "sd": UNLABELLED}),
    "nature beside ai": ("nature ai notes", {"real": REAL, "fake": FAKE, "notes": UNLABELLED}),
    "dev as a model": ("real fake/flux/dev fake/flux/schnell", {"real": REAL, "flux": ("fake", 6)}),
    "dev as a split": ("real/train real/dev", {"real": ("real", 6, "train", "valid")}),
    "train as a vehicle": (
        "progan/train/1_fake progan/cat/1_fake crn/1_fake",
        {"progan": ("fake", 6), "crn": FAKE},
    ),
    "versions": (
        "real fake/1.5 fake/3 fake/sdxl",
        {"real": REAL, "1.5": FAKE, "3": FAKE, "sdxl": FAKE},
    ),
    "shards": ("real fake/000 fake/001", {"real": REAL, "fake": ("fake", 6)}),
    "a directory per prompt": (
        " ".join(f"p{index}/{label}" for index in range(10) for label in ("real", "fake")),
        {"real": ("real", 30), "fake": ("fake", 30)},
    ),
    "one name under both labels": (
        "real/misc fake/misc fake/sdxl fake/flux",
        {"real": REAL, "misc": FAKE, "sdxl": FAKE, "flux": FAKE},
    ),
    "fakes beside generators": ("real fake fake/sdxl", {"real": REAL, "fake": FAKE, "sdxl": FAKE}),
    "generic words as sources": (
        "real fake/faces fake/photos",
        {"real": REAL, "faces": FAKE, "photos": FAKE},
    ),
    "several real prefixes": (
        "real_lab real_pets_valid gan_256 real_esrgan",
        {"real_lab": REAL, "real_pets_valid": REAL, "gan_256": FAKE, "real_esrgan": FAKE},
    ),
    "another word for real beside real prefixes": (
        "real_lab real_pets ffhq_real authentic-2k",
        {"real_lab": REAL, "real_pets": REAL, "ffhq_real": UNLABELLED, "authentic-2k": UNLABELLED},
    ),
    "one real prefix": ("real_lab phone", {"real_lab": REAL, "phone": UNLABELLED}),
    "both prefixes": (
        "real_lab real_pets fake-sdxl phone",
        {"real_lab": REAL, "real_pets": REAL, "fake-sdxl": FAKE, "phone": UNLABELLED},
    ),
    "a prefix on the data set": (
        "real_world/sdxl real_world/flux",
        {"sdxl": UNLABELLED, "flux": UNLABELLED},
    ),
    "a prefix below a label": ("real fake/real_look", {"real": REAL, "real_look": FAKE}),
}


def touch_tree(directory_names):
    touch_files(*(f"set/{name}/{n}.png" for name in directory_names.split() for n in range(3)))
    return "set"


@pytest.mark.parametrize("layout", LAYOUTS)
def test_name_is_interpreted_with_its_siblings(layout):
    directory_names, expected = LAYOUTS[layout]
    assert summarize_sources(touch_tree(directory_names)) == expected


@pytest.mark.parametrize(
    ("train", "test"),
    [
        ("trainset", "testset"),
        ("TrainData", "TestData"),
        ("train_split", "test_split"),
        ("train", "holdout"),
        ("training", "evaluation"),
    ],
)
def test_split_directory_is_not_a_source(train, test):
    tree = touch_tree(f"{train}/RealImages {train}/fake {test}/RealImages {test}/fake")
    assert summarize_sources(tree) == {
        name: (name, 6, "test", "train") for name in ("real", "fake")
    }


@pytest.mark.parametrize("name", ["camera", "photos", "images", "laion", "authentic", "2024"])
def test_real_directory_name_does_not_change_pairing(name):
    touch_tree(f"{name}/real imagenet/real anime/real sdxl/fake")
    assert get_pairing("set") == {"sdxl": []}


@pytest.mark.parametrize(
    ("directory_names", "expected"),
    [
        ("guided/1_fake ldm_200/1_fake", {"guided": ["imagenet"], "ldm_200": ["laion"]}),
        ("guided/1_fake anime/0_real", {"guided": []}),
        ("sdxl/1_fake", {"sdxl": []}),
    ],
)
def test_universal_fake_detect_pairing_needs_its_layout(directory_names, expected):
    assert get_pairing(touch_tree(f"imagenet/0_real laion/0_real {directory_names}")) == expected


@pytest.mark.parametrize(("wrapper", "expected"), [("data", "real"), ("mine", "mine")])
def test_top_level_reals_are_paired_under_any_wrapper(wrapper, expected):
    touch_tree(f"{wrapper}/real {wrapper}/fake/sdxl {wrapper}/site/real")
    assert get_pairing("set") == {"sdxl": [expected]}


def test_path_label_depends_on_siblings():
    touch_tree("mj/nature mj/city val/nature val/ai dm/real_a dm/real_b dm/phone")
    paths = ("mj/nature", "val/nature", "dm/real_a", "dm/phone")
    labels = [listing.infer_path_label(Path("set", path)) for path in paths]
    assert labels == [None, "real", "real", None]


def test_stray_image_and_link_cycles_are_skipped(capsys):
    touch_files("set/real/1.png", "set/fake/sdxl/1.png", "set/fake/flux/1.png")
    touch_files("set/fake/teaser.png", "outside/real/2.png")
    for name, target in (("self", "self"), ("real/up", "../.."), ("a", "b"), ("b", "a")):
        Path("set", name).symlink_to(target)
    expected = {"real": ("real", 1), "flux": ("fake", 1), "sdxl": ("fake", 1)}
    assert summarize_sources("set") == expected
    assert "fake/teaser.png" in capsys.readouterr().err


def test_external_sort_keeps_the_order(monkeypatch):
    names = ["b.png", "a\n.png", "10.png", "9.png", "é.png", "z.jpg", "a/1.png", "a/b/0.png"]
    touch_files(*(f"in/{name}" for name in (*names, ".hidden.png")))
    monkeypatch.setattr(directories, "_MAX_NAMES_IN_MEMORY", 2)
    expected = [f"in/{name}" for name in (*sorted(names[:6]), *names[6:])]
    assert [path for *_, path in directories.walk_files(Path("in"))] == expected
