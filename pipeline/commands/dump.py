"""The `dump` command: writing a study's test images as files, for another tool to score."""

from collections.abc import Collection, Iterator
from pathlib import Path
from typing import NamedTuple

import pandas as pd
from PIL import Image

from gengap.pipeline.common import console, paths
from gengap.pipeline.common.csv_writer import write_csv
from gengap.pipeline.common.errors import GengapError
from gengap.pipeline.common.filenames import make_safe_filename
from gengap.pipeline.common.labels import FAKE, REAL
from gengap.pipeline.common.paths import PathLike
from gengap.pipeline.data.sources import Source
from gengap.pipeline.data.stored_sources import StoredStudy
from gengap.pipeline.engine.evaluation import list_source_conditions
from gengap.pipeline.images import conditions
from gengap.pipeline.images.conditions import CLEAN, MATCHED
from gengap.pipeline.images.image_set import ImageSet, to_uint8
from gengap.pipeline.images.matching_transform import MatchingTransform
from gengap.pipeline.score_import.dump_ids import compute_dump_id
from gengap.pipeline.store.results import Results


class _ImageBatch(NamedTuple):
    source: Source
    condition: str
    split: str
    images: ImageSet


def dump(
    study: str,
    out: PathLike,
    *,
    valid: bool = False,
    trust: Collection[str] = (),
    device: str = "auto",
    db: PathLike | None = None,
    data: PathLike | None = None,
) -> pd.DataFrame:
    """Write a stored study's test images under each condition as PNG files, with `manifest.csv`.

    Args:
        study: The stored study's name.
        out: The output directory, which must be new or empty.
        valid: Whether to write the valid split too, on which thresholds are set.
        trust: The study's own generators, such as "my_module:function", that may be run.
        device: The device that regenerates generated fakes, such as "cpu" or "cuda".
        db: The database's path. By default `$GENGAP_DB`, else `results.duckdb`.
        data: The directory of the built-in studies' data sets. By default `$GENGAP_DATA`.

    Returns:
        The manifest, with the columns `path`, `source`, `label`, `split`, `condition` and `image`.

    Raises:
        GengapError: If `out` is not empty, or the study's images are missing or have changed, or
            a generator is not in `trust`.
    """
    output_directory = Path(out).expanduser()
    if output_directory.exists() and (
        not output_directory.is_dir() or any(output_directory.iterdir())
    ):
        raise GengapError(
            f"{output_directory} exists and is not an empty directory. Choose another --out."
        )
    with Results(paths.get_database_path(db)) as results:
        stored = StoredStudy(results, study, paths.get_data_directory(data), device, trust)
        sources = stored.reload_sources(list(stored.sources.index))
        condition_names = results.list_conditions(study)
    batches = [
        batch
        for source in sources.values()
        for batch in _iter_batches(source, condition_names, stored.matching_transform, valid)
    ]
    rows = []
    with console.show_progress("Writing", sum(len(batch.images) for batch in batches)) as advance:
        for batch in batches:
            for row in _write_images(batch, output_directory):
                rows.append(row)
                advance(1)
    manifest = pd.DataFrame(rows)
    with (output_directory / "manifest.csv").open("w", encoding="utf-8", newline="") as stream:
        write_csv(manifest, stream)
    if any(batch.images.rows["unrounded"].any() for batch in batches):
        console.print_message(
            "This study keeps its fakes as floats. The files hold them rounded to 8 bits."
        )
    if any(batch.condition == MATCHED for batch in batches):
        console.print_message(f"A source that needed no matching is written once, under {CLEAN}.")
    console.print_message(f"Wrote {len(manifest):,} images and manifest.csv to {output_directory}.")
    return manifest


def _iter_batches(
    source: Source, condition_names: list[str], transform: MatchingTransform, include_valid: bool
) -> Iterator[_ImageBatch]:
    """Yield the images of `source` as the study's models received them."""
    splits = ("test", "valid") if include_valid and len(source.raw["valid"]) else ("test",)
    for condition in list_source_conditions(source, condition_names):
        if condition not in (CLEAN, MATCHED):
            altered = conditions.apply_to_set(source.raw["test"], condition)
            yield _ImageBatch(source, condition, "test", transform.apply(altered))
            continue
        steps = source.matching_transform if condition == MATCHED else MatchingTransform()
        for split in splits:
            yield _ImageBatch(source, condition, split, steps.apply(source.raw[split]))


def _write_images(batch: _ImageBatch, output_directory: Path) -> Iterator[dict[str, str]]:
    """Write each image of `batch`, and yield its row of the manifest."""
    source, condition, split, images = batch
    label = REAL if source.settings.real else FAKE
    directory = Path(make_safe_filename(condition), split, make_safe_filename(source.name), label)
    (output_directory / directory).mkdir(parents=True, exist_ok=True)
    dump_id = compute_dump_id(source.name, source.fingerprint, condition)
    metadata = {"source": source.name, "label": label, "split": split, "condition": condition}
    positions = source.get_positions(split)
    for position, name, pixels in zip(positions, images.rows["name"], images, strict=True):
        file = directory / f"{dump_id}-{position:06}.png"
        Image.fromarray(to_uint8(pixels)).save(output_directory / file, compress_level=1)
        yield {"path": file.as_posix(), **metadata, "image": name}
