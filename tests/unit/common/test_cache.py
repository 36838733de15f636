"""The hash of a module's source code."""

import pytest

from gengap.pipeline.common import cache

SOURCES = {
    "a/__init__.py": "VALUE = 1\n",
    "a/root.py": "from gengap.pipeline.a import sibling as alias\nfrom gengap.pipeline.b import (\n"
    "    NAME,\n)\n",
    "a/sibling.py": "",
    "a/unused.py": "",
    "b/__init__.py": "from gengap.pipeline.b.inner import NAME\n",
    "b/inner.py": "NAME = 1\n",
}


def clear_hashes():
    cache.hash_module_source.cache_clear()
    cache._find_source_file.cache_clear()


@pytest.mark.parametrize("edited", SOURCES)
def test_hash_covers_exactly_the_imported_modules(edited, tmp_path, monkeypatch, request):
    request.addfinalizer(clear_hashes)
    monkeypatch.setattr(cache, "_PACKAGE_DIRECTORY", tmp_path)
    hashes = set()
    for comment in ("", "# comment\n"):
        for name, source in SOURCES.items():
            (tmp_path / name).parent.mkdir(exist_ok=True)
            (tmp_path / name).write_text(source + comment * (name == edited))
        clear_hashes()
        hashes.add(cache.hash_module_source("gengap.pipeline.a.root"))
    assert len(hashes) == (1 if edited in ("a/__init__.py", "a/unused.py") else 2)


def test_every_unhashed_module_exists():
    assert all(map(cache._find_source_file, cache._UNHASHED_MODULES))
