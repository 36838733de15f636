from gengap.pipeline.common import cache


def test_module_source_hash_covers_imported_modules(monkeypatch):
    module, read = "gengap.pipeline.detectors.spectral", cache.Path.read_bytes
    before = cache.hash_module_source.__wrapped__(module)
    monkeypatch.setattr(
        cache.Path, "read_bytes", lambda f: read(f) + b"#" * (f.name == "cropping.py")
    )
    assert cache.hash_module_source.__wrapped__(module) != before
