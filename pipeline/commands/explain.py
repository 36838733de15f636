"""Writing the heatmaps that explain a model's prediction for one image."""

import math
from collections.abc import Collection
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import pandas as pd

from gengap.pipeline.common import console
from gengap.pipeline.common.errors import GengapError
from gengap.pipeline.common.paths import PathLike
from gengap.pipeline.images import decode, png_writer, rendering
from gengap.pipeline.inference import predictions
from gengap.pipeline.inference.predictor import Predictor
from gengap.pipeline.interpret import heatmaps

_CREATOR = "gengap explain"
_MIN_OUTPUT_SIDE = 256  # of a written heatmap, in pixels


def explain(
    image: PathLike,
    *,
    out: PathLike,
    model: Any = None,
    target: str | None = None,
    loss: bool = False,
    trust: Collection[str] = (),
    device: str = "auto",
    db: PathLike | None = None,
) -> pd.DataFrame:
    """Print a model's verdict on an image, and write saliency, Grad-CAM and frequency maps as PNG.

    Args:
        image: The image file.
        out: The directory for the PNG files.
        model: A stored model's id, a pretrained detector's name, a dict of its options, or a
            module or function. The default is `released:scout`.
        target: The class to explain. The default is the predicted class.
        loss: Whether to explain the loss of that class instead of its score.
        trust: The `MODULE:CLASS` names or model files that a stored model may load.
        device: `auto`, `cpu`, `cuda`, `cuda:N` or `mps`.
        db: The database file. The default is `$GENGAP_DB`, or `results.duckdb`.

    Returns:
        One row per map, with the columns `map`, `file` and `note`. `file` is empty if the map
        does not apply to the model.

    Raises:
        GengapError: If `image` is unreadable, `model` or `target` is unknown, the model has no
            gradient, or a file that `explain` did not write would be overwritten.
    """
    path, output_directory = Path(image).expanduser(), Path(out).expanduser()
    try:
        decoded = decode.read_image(path)
    except decode.UnreadableImageError as error:
        raise GengapError(f"{image}: {error}.") from error
    files = [output_directory / f"{name}.png" for name in heatmaps.HEATMAP_NAMES]
    for file in files:
        if file.exists() and file.samefile(path):
            raise GengapError(f"{image} would be overwritten. Choose another --out.")
        png_writer.validate_output_path(file, _CREATOR)
    predictor = Predictor.load(model, db=db, device=device, trust=trust)
    prediction = predictions.predict_image(predictor, decoded)
    target_class = predictor.get_target(target or prediction.class_name)
    console.print_message(predictor.preprocessing_description)
    console.print_message(prediction.description)
    maps = heatmaps.render_heatmaps(target_class, predictor.preprocess(decoded), use_loss=loss)
    if all(heatmap.image is None for heatmap in maps):
        raise GengapError(maps[0].caption)
    with ThreadPoolExecutor() as executor:
        return pd.DataFrame(executor.map(_write_heatmap, maps, files))


def _write_heatmap(heatmap: heatmaps.Heatmap, file: Path) -> dict[str, str]:
    name, pixels, note = heatmap
    if pixels is None:
        file.unlink(missing_ok=True)  # a stale file would be attributed to this model
        return {"map": name, "file": "", "note": note}
    side = max(pixels.shape[:2])
    png_writer.write_png(
        file,
        rendering.resize_for_display(pixels, side * math.ceil(_MIN_OUTPUT_SIDE / side)),
        _CREATOR,
        1,
    )
    return {"map": name, "file": str(file), "note": note}
