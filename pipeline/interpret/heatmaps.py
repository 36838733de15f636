"""Renders saliency, Grad-CAM and spectra as images, with captions that give the colour scale."""

from typing import NamedTuple

import numpy as np
import torch

from gengap.pipeline.images import rendering
from gengap.pipeline.images.cropping import to_float, to_tensor
from gengap.pipeline.interpret.grad_cam import compute_grad_cam
from gengap.pipeline.interpret.saliency import compute_saliency_maps
from gengap.pipeline.interpret.targets import NotApplicableError, TargetClass

_GRADIENT_HEATMAP_NAMES = ("saliency", "grad-cam", "frequency")
HEATMAP_NAMES = (*_GRADIENT_HEATMAP_NAMES, "spectrum")


class Heatmap(NamedTuple):
    name: str
    image: np.ndarray | None  # None if the method does not apply; `caption` then gives the reason
    caption: str

    def shrink_to_fit(self, max_side: int) -> Heatmap:
        if self.image is None or max(self.image.shape) <= max_side:
            return self
        return self._replace(image=rendering.resize_for_display(self.image, max_side))


def render_heatmaps(
    target: TargetClass, pixels: np.ndarray, *, use_loss: bool = False
) -> list[Heatmap]:
    """Return every heatmap of `pixels`, an image after the model's matching transform."""
    try:
        maps = compute_saliency_maps(target, pixels[None], use_loss=use_loss)
    except NotApplicableError as error:
        return [Heatmap(name, None, str(error)) for name in _GRADIENT_HEATMAP_NAMES]
    pixel_saliency, frequency_saliency = (batch[0].numpy() for batch in maps)
    quantity = f"the {'loss' if use_loss else 'score'} of {target.name}"
    pixel_max, frequency_max = map(_compute_scale_max, (pixel_saliency, frequency_saliency))
    pixel_heatmap = rendering.render_heatmap(pixel_saliency, 0, pixel_max)
    return [
        Heatmap(
            "saliency",
            rendering.overlay_heatmap(pixels, pixel_heatmap),
            f"At the brightest pixels, one level moves {quantity} by {pixel_max:.2g} or more.",
        ),
        render_grad_cam(target, pixels),
        Heatmap(
            "frequency",
            rendering.render_heatmap(frequency_saliency, 0, frequency_max),
            f"The gradient by frequency, up to {frequency_max:.2g}. Fine detail is at the edges.",
        ),
        Heatmap(
            "spectrum",
            render_spectra([pixels])[0],
            "The image's log spectrum, with the zero frequency in the centre.",
        ),
    ]


def render_saliency(target: TargetClass, pixels: np.ndarray) -> np.ndarray:
    saliency = compute_saliency_maps(target, pixels[None])[0][0].numpy()
    return rendering.render_heatmap(saliency, 0, _compute_scale_max(saliency))


def render_spectra(images: list[np.ndarray]) -> list[np.ndarray]:
    """Render the centred log spectra of images, or of their differences, on one colour scale."""
    spectra = []
    for pixels in images:
        coefficients = torch.fft.fft2(to_float(to_tensor(pixels[None]))[0], norm="ortho")
        spectra.append(torch.fft.fftshift((coefficients.abs().mean(0) + 1e-4).log()).numpy())
    low, high = np.percentile(np.concatenate(spectra, axis=None), [2, 99.5])
    return [rendering.render_heatmap(spectrum, low, high) for spectrum in spectra]


def render_grad_cam(target: TargetClass, pixels: np.ndarray) -> Heatmap:
    try:
        activation = compute_grad_cam(target, pixels)
    except NotApplicableError as error:
        return Heatmap("grad-cam", None, str(error))
    heatmap = rendering.render_heatmap(activation, 0, activation.max())
    caption = (
        f"Regions that raise the score of {target.name}, up to {activation.max():.2g}."
        if activation.any()
        else f"No region raises the score of {target.name}."
    )
    return Heatmap("grad-cam", rendering.overlay_heatmap(pixels, heatmap), caption)


def _compute_scale_max(values: np.ndarray) -> float:
    """Return the top of the colour scale: a percentile, so that outliers do not darken the rest."""
    return float(np.percentile(values[values > 0], 99.5)) if values.any() else 0.0
