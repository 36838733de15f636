"""Image files whose metadata changes their pixels, and the loaders that define each decoding."""

import struct
from pathlib import Path

import numpy as np
from PIL import ExifTags, Image, ImageCms, ImageOps

SRGB_PROFILE = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()


def make_linear_profile(colour_space=b"RGB "):
    """Return LittleCMS's sRGB profile, under the same name, with linear tone curves."""
    offset = SRGB_PROFILE.index(b"para")
    curve = b"curv" + struct.pack(">II", 0, 0)
    header = SRGB_PROFILE[:16] + colour_space + SRGB_PROFILE[20:offset]
    profile = header + curve + SRGB_PROFILE[offset + len(curve) :]
    return profile.replace(b"rTRC", b"kTRC") if colour_space == b"GRAY" else profile


def make_rotation_exif():
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    return exif


def write_tagged_images(directory, height, width, seed=0):
    """Write one PNG for each kind of metadata, and return the paths."""
    rng, profile, exif = np.random.default_rng(seed), make_linear_profile(), make_rotation_exif()

    def draw(*channel_count):
        coarse = rng.integers(0, 256, (height // 8, width // 8, *channel_count), np.uint8)
        return coarse.repeat(8, 0).repeat(8, 1)

    hidden = draw(4)
    hidden[: height // 2, :, 3] = 0
    recoloured = hidden.copy()  # a viewer shows the same pixels for both
    recoloured[: height // 2, :, :3] ^= 0xFF
    files = {
        "plain": (draw(3), {}),
        "profile": (draw(3), {"icc_profile": profile}),
        "rotated": (draw(3), {"exif": exif}),
        "rotated-profile": (draw(3), {"exif": exif, "icc_profile": profile}),
        "alpha": (hidden, {}),
        "alpha-recoloured": (recoloured, {}),
        "opaque": (np.dstack([draw(3), np.full((height, width), 255, np.uint8)]), {}),
        "16-bit": (draw().astype(np.uint16) * 2, {}),
    }
    Path(directory).mkdir(parents=True, exist_ok=True)
    for name, (pixels, options) in files.items():
        Image.fromarray(pixels).save(Path(directory, f"{name}.png"), **options)
    return [Path(directory, f"{name}.png") for name in files]


def load_with_pillow(path, decoding="stored"):
    with Image.open(path) as image:
        oriented = ImageOps.exif_transpose(image) if decoding == "upright" else image
        return np.asarray(oriented.convert("RGB"))
