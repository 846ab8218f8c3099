import io
import struct
from itertools import product

import numpy as np
import pytest
import torch
from PIL import Image, ImageCms

from weightsmith import Cutout
from weightsmith.matting.pictures.images import load_photo
from weightsmith.matting.pictures.profiles import describes

D50 = struct.pack(">3i", 63190, 65536, 54061)
LINEAR = b"curv" + struct.pack(">2I", 0, 0)
# sRGB's primaries, adapted to D50.
PRIMARIES = {
    b"rXYZ": (0.4361, 0.2225, 0.0139),
    b"gXYZ": (0.3851, 0.7169, 0.0971),
    b"bXYZ": (0.1431, 0.0606, 0.7141),
}


def profile(kind, space, connection, tags):
    """Lay out a version 2 ICC profile."""
    tags = {b"wtpt": b"XYZ \0\0\0\0" + D50, **tags}
    table, data, start = b"", b"", 132 + 12 * len(tags)
    for name, body in tags.items():
        table += name + struct.pack(">2I", start + len(data), len(body))
        data += body + bytes(-len(body) % 4)
    header = struct.pack(">I4xI", start + len(data), 0x02100000) + kind + space + connection
    header = (header + bytes(12) + b"acsp" + bytes(28) + D50).ljust(128, b"\0")
    return header + struct.pack(">I", len(tags)) + table + data


def srgb(linear):
    return np.where(linear <= 0.0031308, 12.92 * linear, 1.055 * linear ** (1 / 2.4) - 0.055)


@pytest.mark.parametrize("dtype", [np.uint8, np.uint16])
def test_grey_looks_as_its_profile_says(tmp_path, dtype):
    light = np.array([[0, 0.2, 0.4, 0.8, 1]])
    linear = profile(b"mntr", b"GRAY", b"XYZ ", {b"kTRC": LINEAR})
    image = Image.fromarray((light * np.iinfo(dtype).max).round().astype(dtype))
    image.save(tmp_path / "grey.png", icc_profile=linear)
    photo = load_photo(tmp_path / "grey.png")
    shown = ImageCms.profileToProfile(
        Image.fromarray((photo.pixels * 255).round().byte().numpy()),
        io.BytesIO(photo.icc_profile),
        ImageCms.createProfile("sRGB"),
    )
    np.testing.assert_allclose(shown, 255 * srgb(light)[..., None].repeat(3, 2), atol=1.3)
    if dtype == np.uint16:
        np.testing.assert_array_equal((photo.pixels[..., 1] * 65535).round(), image)


@pytest.mark.parametrize("is_tagged", [True, False])
def test_cmyk_goes_through_its_profile(tmp_path, is_tagged):
    # A press whose cyan ink is a neutral grey of L* = 50, which is 119 in sRGB.
    lightness = [0 if k else 128 if c else 255 for c, _, _, k in product((0, 1), repeat=4)]
    grid = bytes(value for level in lightness for value in (level, 128, 128))
    identity = struct.pack(">9i", *(np.eye(3, dtype=int).ravel() << 16))
    ramp = bytes(range(256))
    table = b"mft1" + bytes([0, 0, 0, 0, 4, 3, 2, 0]) + identity + 4 * ramp + grid + 3 * ramp
    press = profile(b"prtr", b"CMYK", b"Lab ", {b"A2B0": table})
    image = Image.new("CMYK", (8, 8), (255, 0, 0, 0))
    image.save(tmp_path / "print.jpg", quality=100, icc_profile=press if is_tagged else None)
    photo = load_photo(tmp_path / "print.jpg")
    expected = [119] * 3 if is_tagged else [0, 255, 255]
    np.testing.assert_allclose(photo.pixels[4, 4] * 255, expected, atol=2)
    assert describes(photo.icc_profile, "RGB") == is_tagged


def test_a_background_colour_is_given_in_the_photos_profile():
    tags = {
        n: b"XYZ \0\0\0\0" + (np.array(xyz) * 65536).astype(">i4").tobytes()
        for n, xyz in PRIMARIES.items()
    }
    linear = profile(
        b"mntr", b"RGB ", b"XYZ ", tags | dict.fromkeys((b"rTRC", b"gTRC", b"bTRC"), LINEAR)
    )
    picture = Cutout(torch.zeros(1, 1), torch.zeros(1, 1, 3), icc_profile=linear).over("#c08060")
    np.testing.assert_allclose(srgb(picture.numpy())[0, 0] * 255, [192, 128, 96], atol=2)


def test_a_damaged_profile_is_ignored(tmp_path):
    damaged = bytes(16) + b"CMYK" + bytes(200)
    Image.new("CMYK", (2, 2), (255, 0, 0, 0)).save(tmp_path / "print.tif", icc_profile=damaged)
    assert load_photo(tmp_path / "print.tif").pixels[0, 0].tolist() == [0, 1, 1]
