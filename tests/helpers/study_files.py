"""A minimal study file with one real and one fake source."""

from pathlib import Path

from tests.helpers.factories import write_real_and_fake

_SOURCES = '[sources.real]\npath = "set/real"\nreal = true\n[sources.fake]\npath = "set/fake"\n'


def write_study(detectors='["spectral", { name = "small-cnn", epochs = 2 }]', extra_toml=""):
    if not Path("set").exists():
        write_real_and_fake("set")
    Path("s.toml").write_text(f"detectors = {detectors}\n{_SOURCES}{extra_toml}")
    return "s.toml"
