import io
import struct
import zlib

import numpy as np
import pytest
from PIL import Image

from gengap.pipeline.data import shortcuts
from gengap.pipeline.images import decode
from tests.helpers.factories import load_patches, make_mosaic, save_image


def encode(image, format, **options):
    file = io.BytesIO()
    image.save(file, format, **options)
    return file.getvalue()


def compute_mean_error(actual, expected):
    return np.abs(actual.astype(float) - expected).mean()


@pytest.mark.parametrize(
    "options",
    [{}, {"optimize": True}, {"progressive": True}, {"subsampling": 0}, {"keep_rgb": True}],
)
def test_small_jpeg_fast_path_matches_pillow(options):
    for pixels in load_patches()[:20]:
        data = encode(Image.fromarray(pixels[:29]), "JPEG", quality=80, **options)
        fast, reference = decode._decode_small_jpeg(data), decode._decode_with_pillow(data)
        assert np.array_equal(fast.pixels, np.asarray(Image.open(io.BytesIO(data))))
        assert fast[1:] == reference[1:]


def test_png_decodes_exactly_and_truncated_png_is_refused():
    photo = make_mosaic(0, 3, 5)
    data = encode(Image.fromarray(photo), "PNG")
    decoded = decode.decode_image(data)
    assert np.array_equal(decoded.pixels, photo)
    assert decoded[1:] == ("lossless", "", len(data), {})
    for damaged in (data[: len(data) // 2], data[:200] + bytes(50) + data[250:]):
        with pytest.raises(decode.UnreadableImageError, match="damaged or cut short"):
            decode.decode_image(damaged)


@pytest.mark.parametrize("is_after_pixels", [False, True])
def test_png_exif_orientation_is_applied(is_after_pixels):
    upright, exif = make_mosaic(0, 1, 2), Image.Exif()
    exif[274] = 6
    data, body = encode(Image.fromarray(np.rot90(upright)), "PNG"), b"eXIf" + exif.tobytes()[6:]
    chunk = struct.pack(">I", len(body) - 4) + body + struct.pack(">I", zlib.crc32(body))
    offset = data.index(b"IEND" if is_after_pixels else b"IDAT") - 4
    assert np.array_equal(
        decode.decode_image(data[:offset] + chunk + data[offset:]).pixels, upright
    )


def test_png_transparent_colour_becomes_white():
    red = Image.fromarray(np.array([[[255, 0, 0], [9, 0, 0]]], np.uint8))
    decoded = decode.decode_image(encode(red, "PNG", transparency=(255, 0, 0)))
    assert decoded.pixels[0].tolist() == [[255, 255, 255], [9, 0, 0]]


def test_jpeg_exif_orientation_is_applied():
    upright, exif = make_mosaic(0, 1, 2), Image.Exif()
    exif[274] = 6
    data = encode(Image.fromarray(np.rot90(upright)), "JPEG", exif=exif, quality=98, subsampling=0)
    assert compute_mean_error(decode.decode_image(data).pixels, upright) < 2


def test_16_bit_grey_is_scaled_and_transparent_pixels_become_white():
    grey = Image.fromarray(np.array([[0, 128 * 257, 65535]], np.uint16))
    assert decode.decode_image(encode(grey, "PNG")).pixels[0, :, 0].tolist() == [0, 128, 255]
    red = Image.fromarray(np.array([[[255, 0, 0, 0], [255, 0, 0, 255]]], np.uint8))
    assert decode.decode_image(encode(red, "PNG")).pixels[0].tolist() == [
        [255, 255, 255],
        [255, 0, 0],
    ]


@pytest.mark.parametrize(
    ("format", "options", "compression"),
    [
        ("HEIF", {"quality": 95}, "HEIF"),
        ("AVIF", {"quality": 95}, "AVIF"),
        ("WEBP", {"quality": 95}, "WEBP"),
        ("WEBP", {"lossless": True}, "lossless"),
        ("TIFF", {}, "lossless"),
        ("BMP", {}, "lossless"),
    ],
)
def test_each_format_decodes_and_reports_its_compression(format, options, compression):
    decode._get_formats()  # registers HEIF, for saving too
    photo = make_mosaic(0, 2, 2)
    decoded = decode.decode_image(encode(Image.fromarray(photo), format, **options))
    assert decoded.compression == compression
    assert compute_mean_error(decoded.pixels, photo) <= (0 if compression == "lossless" else 4)


def test_heic_error_names_the_missing_extra(monkeypatch):
    decode._get_formats()
    data = encode(Image.fromarray(load_patches()[0]), "HEIF")
    monkeypatch.setattr(decode, "_get_formats", lambda: decode._FORMATS)
    with pytest.raises(decode.UnreadableImageError, match="heic"):
        decode.decode_image(data)


def make_png_with_size(width, height):
    data = encode(Image.new("L", (1, 1)), "PNG")
    header = b"IHDR" + struct.pack(">II", width, height) + data[24:29]
    return data[:12] + header + struct.pack(">I", zlib.crc32(header)) + data[33:]


def test_invalid_files_are_refused_with_their_cause():
    photo = Image.fromarray(make_mosaic(0, 2, 2))
    for data, cause in [
        (b"", "empty"),
        (b"hello", "not an image"),
        (encode(photo, "EPS"), "not an image"),
        (encode(photo, "JPEG")[:-400], "cut short"),
        (encode(photo, "PNG")[:-400], "cut short"),
        (make_png_with_size(10_001, 10_000), "100 megapixels"),
        (make_png_with_size(60_000, 60_000), "100 megapixels"),
    ]:
        with pytest.raises(decode.UnreadableImageError, match=cause):
            decode.decode_image(data)


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_randomly_damaged_files_decode_or_raise_unreadable_image_error():
    rng, refused_count = np.random.default_rng(0), 0
    for format in ("JPEG", "PNG", "WEBP", "GIF", "TIFF", "BMP", "AVIF"):
        original = np.frombuffer(encode(Image.fromarray(load_patches()[0]), format), np.uint8)
        for _ in range(150):
            data = original.copy()
            data[rng.integers(0, min(200, len(data)), 3)] = rng.integers(0, 256, 3)
            try:
                assert decode.decode_image(data.tobytes()).pixels.shape[2] == 3
            except decode.UnreadableImageError:
                refused_count += 1
    assert refused_count > 100


@pytest.mark.parametrize("quality", [30, 50, 75, 90, 96, 100])
def test_jpeg_quality_is_estimated_from_the_tables(quality):
    decoded = decode.read_image(save_image("a.jpg", load_patches()[0], quality=quality))
    assert shortcuts.estimate_jpeg_qualities({"jpeg": [decoded.jpeg]}) == pytest.approx(
        [quality], abs=1
    )


def test_sample_files_decode_as_a_viewer_shows_them(data_set):
    directory = data_set("formats")
    pixels_by_name = {
        f.name: decode.read_image(f).pixels for f in directory.iterdir() if f.name != "LICENSE"
    }
    assert len(pixels_by_name) > 30
    assert all(
        p.dtype == np.uint8 and p.shape[2] == 3 and np.ptp(p) > 0 for p in pixels_by_name.values()
    )
    for rotated in ("Landscape_3.jpg", "Landscape_6.jpg"):
        assert compute_mean_error(pixels_by_name[rotated], pixels_by_name["Landscape_1.jpg"]) < 5
    assert 100 < pixels_by_name["basn0g16.png"].mean() < 160
    flag = pixels_by_name["Flag_of_the_Netherlands.png"]
    assert compute_mean_error(pixels_by_name["Flag_of_the_Netherlands-16bit.png"], flag) < 1
    assert pixels_by_name["basn6a08.png"][:, 0].min() == 255  # its left edge is transparent
    raw = np.asarray(Image.open(directory / "p3.png").convert("RGB"))
    assert compute_mean_error(pixels_by_name["p3.png"], raw) > 1  # its profile is applied


def make_chunk(kind, body, crc=None):
    checksum = zlib.crc32(kind + body) if crc is None else crc
    return struct.pack(">I", len(body)) + kind + body + struct.pack(">I", checksum)


def make_png(pixels, row_count=None, extra_chunks=b"", crc=None):
    """Return an RGB PNG whose zlib stream ends after `row_count` rows."""
    header = struct.pack(">IIBBBBB", pixels.shape[1], pixels.shape[0], 8, 2, 0, 0, 0)
    stream = zlib.compress(b"".join(b"\0" + row.tobytes() for row in pixels[:row_count]))
    chunks = make_chunk(b"IDAT", stream[:20], crc) + make_chunk(b"IDAT", stream[20:])
    start = b"\x89PNG\r\n\x1a\n" + make_chunk(b"IHDR", header)
    return start + extra_chunks + chunks + make_chunk(b"IEND", b"")


@pytest.mark.parametrize(
    "options",
    [
        {"extra_chunks": make_chunk(b"tEXt", b"key\0value") * 1100},
        {"extra_chunks": make_chunk(b"ABCD", b"unknown critical chunk")},
        {"crc": 0},
    ],
    ids=["many-text-chunks", "unknown-chunk", "wrong-crc"],
)
def test_png_variants_that_pillow_accepts_are_decoded(options):
    pixels = load_patches()[0]
    assert np.array_equal(decode.decode_image(make_png(pixels, **options)).pixels, pixels)


def test_png_with_missing_rows_is_refused_but_black_rows_are_not():
    pixels = load_patches()[0].copy()
    with pytest.raises(decode.UnreadableImageError, match="fewer than 32 rows"):
        decode.decode_image(make_png(pixels, row_count=31))
    pixels[-4:] = 0
    assert np.array_equal(decode.decode_image(make_png(pixels)).pixels, pixels)


@pytest.mark.parametrize("mode", ["1", "L", "P", "LA", "RGBA", "I;16"])
def test_black_png_of_any_mode_is_not_taken_as_truncated(mode):
    assert decode.decode_image(encode(Image.new(mode, (13, 5)), "PNG")).pixels.shape == (5, 13, 3)
