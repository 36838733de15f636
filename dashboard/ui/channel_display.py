"""Runs a stored CycleGAN on one photo, and renders what its map hides."""

from typing import NamedTuple

import numpy as np
import streamlit as st
from streamlit.delta_generator import DeltaGenerator

from gengap.dashboard.figures.context import Context
from gengap.dashboard.figures.registry import NoDataError
from gengap.dashboard.ui import controls, display, image_picker, live_inference
from gengap.pipeline.generators.cyclegan import CycleGAN
from gengap.pipeline.images import decode, rendering
from gengap.pipeline.images.centre_crop import JPEG_BLOCK_SIZE, crop_centre
from gengap.pipeline.images.image_set import to_uint8
from gengap.pipeline.interpret.heatmaps import render_spectra
from gengap.pipeline.interpret.hidden_channel import probes as channel_probes
from gengap.pipeline.store import probes

_IMAGE_SIDE, _SMALL_IMAGE_SIDE, _CROP_SIDE = 256, 184, 256
_UPLOAD = "My own photo"
_SAMPLE_STEMS = {f"Bundled: {stem}": stem for stem in ("astronaut", "coffee", "rocket")}
_JPEG_QUALITIES = {0: "none"} | {quality: str(quality) for quality in (100, 95, 90, 75, 50, 30)}


class ChannelExample(NamedTuple):
    key: tuple[int, str]  # of the CycleGAN and the photo, for caching
    cyclegan: CycleGAN
    photo: np.ndarray
    generated_map: np.ndarray  # may have a fourth channel
    true_map: np.ndarray | None
    unrelated_map: np.ndarray | None

    def reconstruct_photo(self, map_pixels: np.ndarray) -> np.ndarray:
        return to_uint8(channel_probes.reconstruct_photos(self.cyclegan, map_pixels[None])[0])


def select_example(
    context: Context, source_key: int, control_row: DeltaGenerator
) -> ChannelExample:
    """Add a photo selector to `control_row`, and generate the map of the selected photo."""
    stored = {
        f"Test photo {row.position + 1}": row
        for row in probes.get_channel_pictures(context.results, source_key).itertuples()
    }
    with control_row:
        choice = controls.select_one("Photo", [*stored, *_SAMPLE_STEMS, _UPLOAD], "photo")
    true_map = unrelated_map = None
    if choice in stored:
        image = image_picker.decode_file(choice, bytes(stored[choice].photo))
        true_map, unrelated_map = map(
            _decode_map, (stored[choice].true_map, stored[choice].other_map)
        )
    elif choice in _SAMPLE_STEMS:
        image = image_picker.load_sample_photo(_SAMPLE_STEMS[choice])
    elif uploads := image_picker.select_uploads():
        [image] = uploads
    else:
        raise NoDataError("Upload a photo. The CycleGAN runs on its central 256 x 256 pixels.")
    cyclegan = live_inference.get_or_compute(
        ("cyclegan", source_key),
        lambda: CycleGAN.from_weights(probes.load_channel_weights(context.results, source_key)),
    )
    photo = np.array(crop_centre(image.decoded.pixels, _CROP_SIDE, JPEG_BLOCK_SIZE))
    key = (source_key, image.digest)
    [generated_map] = live_inference.get_or_compute(
        ("generated map", key), lambda: channel_probes.generate_maps(cyclegan, photo[None])
    )
    return ChannelExample(key, cyclegan, photo, generated_map, true_map, unrelated_map)


def _decode_map(data: object) -> np.ndarray | None:
    return decode.decode_image(bytes(data)).pixels if isinstance(data, bytes | bytearray) else None


def _compute_error(image: np.ndarray, reference: np.ndarray) -> float:
    return float(channel_probes.compute_mean_absolute_errors(image[None], reference[None])[0])


def render_reconstruction(example: ChannelExample, slider_container: DeltaGenerator) -> None:
    """Render the photo, its map, and the reconstruction before and after perturbing the map."""
    with slider_container, controls.make_control_row():
        amplitude = controls.select_number(
            "Noise, in steps of 1/255", "amplitude", 3.0, (0.0, 16.0, 0.5), width=190
        )
        correlation = controls.select_number(
            "Noise correlation, in pixels", "correlation", 0.0, (0.0, 6.0, 0.5), width=190
        )
        quality = controls.select_one(
            "JPEG quality", _JPEG_QUALITIES, "quality", widget=st.select_slider, width=190
        )
    [perturbed_map] = channel_probes.perturb_maps(
        example.generated_map[None], amplitude, correlation, quality
    )
    reconstruction = live_inference.get_or_compute(
        ("reconstruction", example.key), lambda: example.reconstruct_photo(example.generated_map)
    )
    damaged = example.reconstruct_photo(perturbed_map)
    error, change = (_compute_error(reconstruction, other) for other in (example.photo, damaged))
    with st.container(horizontal=True, gap="xsmall"):
        for pixels, title, caption in (
            (example.photo, "1. Photo", ""),
            (example.generated_map[..., :3], "2. Generated map", ""),
            (reconstruction, "3. Rebuilt from the map", f"Error {error:.3f}"),
            (damaged, "4. After noise or JPEG", f"Changed by {change:.3f}"),
        ):
            display.render_image(pixels, _SMALL_IMAGE_SIDE, title, caption)


def render_hidden_signal(example: ChannelExample) -> None:
    """Render the maps' faint patterns and spectra, and an attack on an unrelated map."""
    maps = {"Generated map": example.generated_map[..., :3].copy()}
    if example.true_map is not None:
        maps["True map"] = example.true_map

    def render_views() -> dict[str, np.ndarray]:
        spectra = zip(maps, render_spectra(list(maps.values())), strict=True)
        return {
            f"{name}, enhanced": rendering.enhance_contrast(pixels) for name, pixels in maps.items()
        } | {f"{name}, spectrum": spectrum for name, spectrum in spectra}

    views = live_inference.get_or_compute(("map views", example.key), render_views)
    with st.container(horizontal=True, gap="xsmall"):
        for title, pixels in views.items():
            display.render_image(pixels, _IMAGE_SIDE, title)
    display.render_caption(
        "Local contrast enhancement shows faint patterns. The spectra share one scale, with high "
        "frequencies at the edges."
    )
    if example.unrelated_map is not None and example.unrelated_map.shape == example.photo.shape:
        _render_map_attack(example, example.unrelated_map)


def _render_map_attack(example: ChannelExample, unrelated_map: np.ndarray) -> None:
    st.header("Can any map be made to carry this photo?", anchor=False)
    [attacked_map] = live_inference.get_or_compute(
        ("attacked map", example.key),
        lambda: channel_probes.attack_maps(
            example.cyclegan, unrelated_map[None].copy(), example.photo[None]
        ),
    )
    change = f"Changed by {255 * _compute_error(attacked_map, unrelated_map):.1f}/255 on average"
    with st.container(horizontal=True, gap="xsmall"):
        for map_pixels, title, caption in (
            (unrelated_map, "An unrelated map", ""),
            (attacked_map, "After the attack", change),
        ):
            photo = example.reconstruct_photo(map_pixels)
            error = _compute_error(photo, example.photo)
            display.render_image(map_pixels, _IMAGE_SIDE, title, caption)
            display.render_image(photo, _IMAGE_SIDE, "Rebuilt from it", f"Error {error:.3f}")
