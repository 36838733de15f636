"""The manual's links, paths and generated API reference."""

import re
import runpy

import pytest

from tests.helpers.factories import ROOT

PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted(ROOT.glob("docs/*.md"))]
for_each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


def read_prose(page):
    return re.sub(r"(?s)```.*?```", "", page.read_text("utf-8"))


def list_anchors(page):
    headings = re.findall(r"(?m)^#+ (.*)", read_prose(page))
    return [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]


@for_each_page
def test_relative_links_resolve(page):
    for path, anchor in re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)\)", read_prose(page)):
        target = page.parent / path if path else page
        assert target.exists(), path
        assert not anchor or anchor in list_anchors(target), f"{path}#{anchor}"


@for_each_page
def test_repository_paths_exist(page):
    pattern = r"[` ]((?:pipeline|dashboard|cli|benchmarks|tests|docs)/[\w./-]*[\w/])"
    paths = re.findall(pattern, page.read_text("utf-8"))
    assert [path for path in paths if not (ROOT / path).exists()] == []


def test_readme_links_to_every_page():
    readme = read_prose(ROOT / "README.md")
    assert [page.name for page in PAGES[1:] if f"{page.relative_to(ROOT)})" not in readme] == []


def test_api_reference_is_current():
    script = runpy.run_path(str(ROOT / "docs/build_api_reference.py"))
    assert script["PAGE_PATH"].read_text("utf-8") == script["build_page"](), "Run `make docs`."
