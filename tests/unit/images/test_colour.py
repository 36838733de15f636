"""A colour profile is judged by its effect, not by its name."""

import io

import numpy as np
import pytest
from PIL import Image

from gengap.pipeline.images import decode
from tests.helpers.factories import load_patches
from tests.helpers.tagged_images import SRGB_PROFILE, make_linear_profile


def encode_with_profile(image, profile, format="PNG", **options):
    image.save(file := io.BytesIO(), format, icc_profile=profile, **options)
    return file.getvalue()


@pytest.mark.parametrize(("mode", "space"), [("RGB", b"RGB "), ("L", b"GRAY"), ("LA", b"GRAY")])
def test_linear_profile_is_applied(mode, space):
    image = Image.new("L", (2, 2), 64).convert(mode)
    assert np.unique(
        decode.decode_image(encode_with_profile(image, make_linear_profile(space))).pixels
    ).tolist() == [137]


def test_srgb_and_invalid_profiles_do_not_change_pixels():
    for profile in (SRGB_PROFILE, b"not a profile", make_linear_profile(b"GRAY")):
        actual = decode.decode_image(
            encode_with_profile(Image.fromarray(load_patches()[0]), profile)
        )
        assert np.array_equal(actual.pixels, load_patches()[0])


def test_pil_image_decodes_like_its_file_and_is_not_modified():
    exif = Image.Exif()
    exif[274] = 6
    data = encode_with_profile(
        Image.fromarray(load_patches()[0][:16]), make_linear_profile(b"RGB "), "JPEG", exif=exif
    )
    image = Image.open(io.BytesIO(data))
    actual, expected = decode.convert_pil_image(image), decode.decode_image(data)
    assert np.array_equal(actual.pixels, expected.pixels) and actual[1:3] == expected[1:3]
    assert image.size == (32, 16) and actual.pixels.shape == (32, 16, 3)
    with pytest.raises(decode.UnreadableImageError, match="cut short"):
        decode.convert_pil_image(Image.open(io.BytesIO(data[:-60])))


def test_variants_of_a_pil_image_outlive_it():
    pixels = load_patches()[0]
    data = encode_with_profile(Image.fromarray(pixels), make_linear_profile())
    image = Image.open(io.BytesIO(data))
    decoded = decode.convert_pil_image(image)
    image.close()
    assert np.array_equal(decoded.with_decoding("stored").pixels, pixels)
