"""Generating fooling images from image files or from noise."""

import os
from collections.abc import Callable, Collection, Iterable, Iterator
from itertools import count
from pathlib import Path
from typing import Any

import pandas as pd

from gengap.pipeline.common import cache, console
from gengap.pipeline.common.errors import GengapError
from gengap.pipeline.common.labels import escape_filename
from gengap.pipeline.common.paths import PathLike
from gengap.pipeline.common.validation import validate_settings
from gengap.pipeline.images import decode, png_writer
from gengap.pipeline.images.decode import DecodedImage
from gengap.pipeline.inference.predictor import Predictor
from gengap.pipeline.interpret import attacks
from gengap.pipeline.interpret.pixel_optimization import OptimizationOptions
from gengap.pipeline.interpret.targets import NotApplicableError, TargetClass
from gengap.pipeline.readers import streams

_NOISE_NAME = "noise"


def fool(
    images: PathLike | Iterable[PathLike] | None,
    *,
    to: str,
    out: PathLike,
    model: Any = None,
    confidence: float = 0.9,
    budget: int | None = None,
    steps: int = 200,
    step_size: float | None = None,
    pull: float = 0.001,
    seed: int = 0,
    trust: Collection[str] = (),
    device: str = "auto",
    db: PathLike | None = None,
) -> pd.DataFrame:
    """Perturb images until a model assigns them a target class, and write them as PNG.

    If the attack fails on an image, the best attempt is written.

    Args:
        images: Image files or directories, or None to start from noise.
        to: The target class: `real`, `fake`, or a class of a multiclass model.
        out: A `.png` file for one image, or a directory.
        model: A stored model's id, a pretrained detector's name, a dict of its options, or a
            module or function. The default is `released:scout`.
        confidence: The probability of the target class at which the attack stops.
        budget: Epsilon for PGD, in steps of 1/255. None uses unbounded gradient descent.
        steps: The maximum number of optimisation steps.
        step_size: The maximum step, in steps of 1/255. The default rises from 2 to 32, or is a
            quarter of `budget`.
        pull: The weight of the L2 penalty on the distance from the original image.
        seed: The seed of the noise image.
        trust: The `MODULE:CLASS` names or model files that a stored model may load.
        device: `auto`, `cpu`, `cuda`, `cuda:N` or `mps`.
        db: The database file. The default is `$GENGAP_DB`, or `results.duckdb`.

    Returns:
        One row per image, with `path`, `out`, `fooled`, the attack's statistics and `error`. An
        image that cannot be attacked has only an error.

    Raises:
        GengapError: If an option is invalid, `to` is unknown, the model has no gradient, no image
            can be attacked, or a file that `fool` did not write would be overwritten.
    """
    option_values = {"steps": steps, "budget": budget, "step_size": step_size, "pull": pull}
    options = validate_settings(OptimizationOptions, option_values, "Options")
    inputs = [] if images is None else list(streams.iter_images(images))
    if images is not None and not inputs:
        raise GengapError("There is no image to start from. For noise, give None.")
    names = [image.name for image in inputs] or [_NOISE_NAME]
    output_paths = _choose_output_paths(names, Path(out).expanduser())
    predictor = Predictor.load(model, db=db, device=device, trust=trust)
    target = predictor.get_target(to)
    target.require_gradient()
    console.print_message(predictor.preprocessing_description)
    if images is None:
        noise = DecodedImage(attacks.generate_noise_image(predictor.scorer.framing.size, seed))
        inputs = [streams.LazyImage(_NOISE_NAME, 0, lambda: noise)]
    rows: list[dict] = [{"path": name, "out": "", "fooled": False, "error": ""} for name in names]
    with console.show_progress("Fooling", len(rows) * (steps + 1)) as advance:
        for index, result in _iter_attacks(target, inputs, confidence, options, advance):
            if isinstance(result, str):
                rows[index]["error"] = result
                continue
            png_writer.write_png(
                output_paths[index], result.pixels, _get_creator_tag(names[index]), 3
            )
            rows[index] |= {
                "out": escape_filename(str(output_paths[index])),
                **result.to_summary_row(),
            }
    table = pd.DataFrame(rows)
    if not any(table["out"]):
        raise GengapError(f"{rows[0]['path']}: {rows[0]['error']}")
    return table.assign(error=table.pop("error"))


def _iter_attacks(
    target: TargetClass,
    inputs: list[streams.LazyImage],
    confidence: float,
    options: OptimizationOptions,
    advance: Callable[[int], None],
) -> Iterator[tuple[int, attacks.FoolingResult | str]]:
    """Yield each image's index with its result or error message. `advance` counts steps."""
    indices, max_steps = count(), options.steps + 1
    decoding = target.detector.decoding
    for window in streams.read_windows(inputs, lambda image: image.with_decoding(decoding)):
        images = {}
        for read, index in zip(window, indices, strict=False):
            if read.image is None:
                advance(max_steps)
                yield index, read.error
            else:
                images[index] = read.image
        for batch_indices in streams.batch_by_shape(
            {index: image.pixels.shape for index, image in images.items()}
        ):
            batch = [images[index] for index in batch_indices]
            results = attacks.fool_images(
                target, batch, confidence, options, lambda _, active: advance(len(active))
            )
            try:
                for index, result in zip(batch_indices, results, strict=True):
                    advance(max_steps - len(result.trace))
                    yield index, result
            except (NotApplicableError, decode.UnreadableImageError) as error:
                yield from ((index, str(error)) for index in batch_indices)


def _choose_output_paths(files: list[str], out: Path) -> list[Path]:
    if out.suffix.casefold() == ".png":
        if len(files) > 1:
            raise GengapError(f"For {len(files):,} images, --out must name a directory.")
        output_paths = [out]
    elif out.suffix.casefold() in decode.SUFFIXES:
        raise GengapError(
            f"--out must end in .png or name a directory: {out.suffix} may lose the perturbation."
        )
    else:
        stems = pd.Series([Path(file).stem for file in files], dtype=object)
        has_duplicates = stems.map(str.casefold).duplicated(keep=False).any()
        names = (
            [f"{index}-{stem}" for index, stem in enumerate(stems, 1)] if has_duplicates else stems
        )
        output_paths = [out / f"{name}.png" for name in names]
    for file, output_path in zip(files, output_paths, strict=True):
        png_writer.validate_output_path(output_path, _get_creator_tag(file))
    return output_paths


def _get_creator_tag(input_path: str) -> str:
    """Identify the input file, so that the result for a/1.png never replaces that for b/1.png."""
    return f"gengap fool, from {cache.compute_digest(os.path.realpath(input_path))}"
