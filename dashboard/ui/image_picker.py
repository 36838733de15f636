"""Widgets that select an image for a model: an upload, a sample photo or a stored test image."""

from functools import cache
from typing import NamedTuple

import numpy as np
import pandas as pd
import streamlit as st
from PIL import Image, ImageOps

from gengap.dashboard.figures.context import Context
from gengap.dashboard.figures.registry import NoDataError, filter_equal, require_rows
from gengap.dashboard.ui import controls, display, image_files
from gengap.pipeline.common.cache import compute_digest
from gengap.pipeline.common.labels import FAKE, REAL
from gengap.pipeline.generators import GENERATORS
from gengap.pipeline.generators.base import to_decoded_images
from gengap.pipeline.images import decode
from gengap.pipeline.images.cropping import to_float, to_tensor
from gengap.pipeline.images.decode import DecodedImage
from gengap.pipeline.readers import datasets
from gengap.pipeline.store import probes, test_scores

MAX_UPLOAD_COUNT = 8
SAMPLE_LABELS = {"chelsea": "Cat", "astronaut": "Astronaut", "coffee": "Coffee", "rocket": "Rocket"}
_UNALTERED = "none"


class SelectedImage(NamedTuple):
    name: str
    digest: str
    decoded: DecodedImage
    source: str = ""  # the study's source, if the image belongs to one
    label: str = ""  # REAL or FAKE, if known


class ImageLocation(NamedTuple):
    source: str
    position: int


def decode_file(name: str, data: bytes) -> SelectedImage:
    return SelectedImage(name, compute_digest(data), decode.decode_image(data))


def decode_test_image(
    context: Context, source: str, position: int, name: str, data: bytes
) -> SelectedImage:
    """Restore the original file's compression, on which a model's matching transform depends."""
    [info] = test_scores.get_image_info(
        context.results, context.study, source, position
    ).itertuples()
    try:
        image = decode.decode_image(data)
    except decode.UnreadableImageError as error:
        raise NoDataError(f"{name} cannot be read: {error}.") from error
    if pd.notna(info.compression):
        image = image._replace(compression=info.compression)
    digest = compute_digest(data, image.compression)
    return SelectedImage(name, digest, image, source, REAL if info.is_real else FAKE)


def load_test_image(context: Context, location: ImageLocation) -> tuple[str, SelectedImage | None]:
    """Return a test image's name, and the image if its pixels are available."""
    name, data, _ = image_files.load_image(context, *location)
    return name, decode_test_image(context, *location, name, data) if data else None


def select_uploads(max_count: int = 1) -> list[SelectedImage]:
    """Return the readable uploads. Each other file gets an error message of its own."""
    uploaded = st.file_uploader(
        f"Up to {max_count} images" if max_count > 1 else "An image",
        accept_multiple_files=max_count > 1,
        key=f"upload-{max_count}",
        help="Uploads stay in this server's memory, and are never stored.",
    )
    files = uploaded if isinstance(uploaded, list) else [uploaded] if uploaded else []
    if len(files) > max_count:
        st.warning(f"Only the first {max_count} are shown. `gengap score` takes any number.")
    images = []
    for file in files[:max_count]:
        try:
            images.append(decode_file(file.name, file.getvalue()))
        except decode.UnreadableImageError as error:
            st.error(display.escape_markdown(f"{file.name} cannot be read: {error}."))
    return images


@cache
def load_sample_photo(stem: str, side: int | None = None) -> SelectedImage:
    """Load one of scikit-image's photos; with `side`, cropped and resized to a square."""
    file = next(file for file in datasets.list_sample_photos() if file.stem == stem)
    image = decode.read_image(file)
    if side:
        square = ImageOps.fit(Image.fromarray(image.pixels), (side, side), Image.Resampling.LANCZOS)
        image = DecodedImage(np.array(square))
    return SelectedImage(file.name, f"sample {stem} {side}", image, label=REAL)


def select_sample(
    context: Context | None, model: pd.Series | None, side: int | None = None
) -> SelectedImage:
    """Select a sample photo, which one of the study's simulated generators can make fake."""
    photo = load_sample_photo(controls.select_one("Photo", SAMPLE_LABELS, "sample"), side)
    sources = [] if context is None else context.sources.itertuples()
    upsamplers = {
        row.source: generator
        for row in sources
        if (generator := GENERATORS.get(row.generator)) and not generator.optional_library
    }
    if not upsamplers:
        return photo
    labels = {_UNALTERED: "None (real)"} | {source: source for source in upsamplers}
    default = _find_training_source(list(upsamplers), model)
    source = controls.select_one("Generator", labels, "made_by", default)
    if source == _UNALTERED:
        return photo
    generator = upsamplers[source]
    fakes = generator.function(to_float(to_tensor(photo.decoded.pixels[None])), **generator.args)
    [fake] = to_decoded_images(fakes, rounded=True)
    digest = compute_digest(fake.pixels.tobytes(), side)
    return SelectedImage(f"{photo.name} through {source}", digest, fake, source, FAKE)


def has_stored_examples(context: Context) -> bool:
    return not probes.get_lossless_pictures(context.results, context.study).empty


def select_stored_example(
    context: Context, model: pd.Series | None, *, only_misclassified: bool = False
) -> ImageLocation:
    """Select one of the test images of which the database holds an exact copy."""
    rows = probes.get_lossless_pictures(context.results, context.study)
    if only_misclassified:
        if model is None:
            raise NoDataError("To see stored mistakes, choose one of the study's models.")
        rows = require_rows(
            rows.merge(test_scores.list_misclassified(context.results, model)),
            "The database holds no image that this model misclassifies.",
        )
    default_source = _find_training_source(rows["source"].tolist(), model)
    source = controls.select_one("Source", rows["source"], "source", default_source)
    rows = filter_equal(rows, source=source).set_index("position")
    labels = {
        position: f"{name.rpartition('/')[2]} (no. {position})"
        for position, name in rows["image"].items()
    }
    most_detailed = rows["picture"].map(len).idxmax()
    return ImageLocation(source, controls.select_one("Image", labels, "image", most_detailed))


def _find_training_source(sources: list[str], model: pd.Series | None) -> str | None:
    """Return the first of `sources` that is a generator in the model's training set."""
    if model is None or not isinstance(model["saw"], np.ndarray):
        return None
    return next((source for source in sources if source in model["saw"].tolist()), None)
