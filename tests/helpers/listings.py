"""Building inputs for the readers, and summarizing what they list."""

import io
import json
import tarfile
from pathlib import Path

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from gengap.pipeline.readers import listing, registry
from tests.helpers.factories import write_images


def touch_files(*files):
    for file in map(Path, files):
        file.parent.mkdir(parents=True, exist_ok=True)
        file.touch()


def write_manifest(paths, file="m.csv", **columns):
    """Write a manifest, and an empty file for each of its paths."""
    touch_files(*(Path(file).parent / path for path in paths))
    pd.DataFrame({"path": paths, **columns}).to_csv(file, index=False)
    return file


def write_parquet(file, start, count, class_names=None, image_column="image", **columns):
    files = write_images("loose", count, start)
    cells = [{"bytes": image.read_bytes(), "path": image.name} for image in files]
    images = cells if image_column == "image" else [cell["bytes"] for cell in cells]
    table = pa.table({image_column: images, **columns})
    if class_names:
        features = {"label": {"names": class_names, "_type": "ClassLabel"}}
        metadata = {"huggingface": json.dumps({"info": {"features": features}})}
        table = table.replace_schema_metadata(metadata)
    Path(file).parent.mkdir(parents=True, exist_ok=True)
    pq.write_table(table, file, row_group_size=40)


def write_tar(file, content_by_name):
    Path(file).parent.mkdir(parents=True, exist_ok=True)
    with tarfile.open(file, "w") as archive:
        for name, content in content_by_name.items():
            entry = tarfile.TarInfo(name)
            entry.size = len(content)
            archive.addfile(entry, io.BytesIO(content))


def list_sources(path, /, one=None, **roles):
    return listing.group_sources(listing.list_items(Path(path), one, roles))


def summarize_sources(path, one=None, **roles):
    """Return (label, image count, *splits) for each source."""
    return {
        name: (source.label, len(source.items), *sorted({i.split for i in source.items} - {None}))
        for name, source in list_sources(path, one, **roles).items()
    }


def get_pairing(path):
    """Return the real sources of each fake source; [] means all of them."""
    sources = list_sources(path)
    return {name: source.against for name, source in sources.items() if source.label == "fake"}


def read_contents(items):
    return list(registry.read_encoded((item.file, item.member) for item in items))


def read_pixels(items):
    return [image.pixels for image in registry.read_decoded((i.file, i.member) for i in items)]
