import sys

import numpy as np
import pytest
from PIL import Image, ImageOps, features

from weightsmith import ImageError
from weightsmith.matting.pictures import stored
from weightsmith.matting.pictures.images import load_photo
from weightsmith.matting.pictures.profiles import srgb_profile

pillow_heif = pytest.importorskip("pillow_heif")

ROWS, COLUMNS = np.mgrid[:75, :101]  # odd sides, which a coder pads
RAMPS = np.dstack([ROWS / 75, COLUMNS / 101, 1 - ROWS / 150, 0.5 + COLUMNS / 250])
RGBA = Image.fromarray((RAMPS * 255).round().astype(np.uint8))


@pytest.fixture
def write(tmp_path):
    def write(image=None, **options):
        file = image or pillow_heif.from_pillow(RGBA.convert("RGB"))
        file.save(tmp_path / "photo.heic", quality=95, **options)
        return tmp_path / "photo.heic"

    return write


@pytest.mark.parametrize("orientation", range(1, 9))
def test_a_single_picture_needs_no_extra(write, orientation, monkeypatch):
    image, profile = RGBA.convert("RGB"), srgb_profile()
    image.getexif().update({274: orientation, 315: "Ann"})
    path = write(exif=image.getexif().tobytes(), icc_profile=profile)
    monkeypatch.setitem(sys.modules, "pillow_heif", None)
    photo = load_photo(path)
    np.testing.assert_allclose(photo.pixels * 255, ImageOps.exif_transpose(image), atol=6)
    assert (photo.icc_profile, photo.metadata.artist, photo.notes) == (profile, "Ann", ())


@pytest.mark.parametrize("matrix", [1, 6, 9])
@pytest.mark.parametrize("is_full_range", [0, 1])
def test_the_files_own_matrix_and_range_are_used(write, matrix, is_full_range):
    path = write(matrix_coefficients=matrix, full_range_flag=is_full_range, chroma=444)
    np.testing.assert_allclose(load_photo(path).pixels, RAMPS[..., :3], atol=0.02)


@pytest.mark.parametrize("mode", ["RGB", "RGBA"])
def test_ten_bits_are_kept(write, mode):
    levels = (RAMPS[..., : len(mode)] * 65535).astype(np.uint16)
    deep = pillow_heif.from_bytes(f"{mode};16", RGBA.size, levels.tobytes())
    photo = load_photo(write(deep, chroma=444))
    assert photo.metadata.bits == 16
    assert len(photo.pixels[..., 0].unique()) > 256
    np.testing.assert_allclose(photo.pixels, RAMPS[..., :3], atol=0.01)


def test_tiles_and_alpha_are_joined_or_the_extra_is_named(write, monkeypatch):
    for image, options in (RGBA.convert("RGB"), {"tile_size": 64}), (RGBA, {}):
        path = write(pillow_heif.from_pillow(image), **options)
        photo = load_photo(path)
        np.testing.assert_allclose(photo.pixels, RAMPS[..., :3], atol=0.03)
        with monkeypatch.context() as patch:
            patch.setitem(sys.modules, "pillow_heif", None)
            with pytest.raises(ImageError, match="pip install -U pillow-heif"):
                load_photo(path)
    np.testing.assert_allclose(photo.alpha, RAMPS[..., 3], atol=0.01)


@pytest.mark.skipif("avif" not in features.get_supported_modules(), reason="Pillow has no AVIF")
@pytest.mark.parametrize("mode", ["RGB", "RGBA"])
def test_avif(tmp_path, mode, monkeypatch):
    image = RGBA.convert(mode)
    image.getexif()[274] = 6
    image.save(tmp_path / "photo.avif", quality=100, exif=image.getexif(), speed=10)
    photo, upright = load_photo(tmp_path / "photo.avif"), np.rot90(RAMPS, -1)
    np.testing.assert_allclose(photo.pixels, upright[..., :3], atol=0.025)
    assert (photo.alpha is not None) == (mode == "RGBA")
    with Image.open(tmp_path / "photo.avif") as file:
        expected = ImageOps.exif_transpose(file).convert("RGB")
    np.testing.assert_array_equal((photo.pixels * 255).round(), expected)
    if mode == "RGB":
        monkeypatch.setattr(features, "get_supported_modules", list)
        np.testing.assert_allclose(
            load_photo(tmp_path / "photo.avif").pixels, upright[..., :3], atol=0.025
        )


def test_credit_in_xmp(write):
    xmp = '<x:xmpmeta xmlns:x="x" xmlns="y"><rights><Alt><li>© Ann</li></Alt></rights></x:xmpmeta>'
    assert load_photo(write(xmp=xmp.encode())).metadata.copyright == "© Ann"


def test_hdr_is_noted(write):
    assert "HDR" in load_photo(write(color_primaries=9, transfer_characteristics=16)).notes[0]


def test_refuses_truncated_and_oversized_files(write, monkeypatch):
    path = write()
    whole = path.read_bytes()
    for length in (100, len(whole) - 20):
        path.write_bytes(whole[:length])
        with pytest.raises(ImageError, match="truncated"):
            load_photo(path)
    path.write_bytes(whole)
    monkeypatch.setattr(stored, "MAX_PIXELS", 7_000)
    with pytest.raises(ImageError, match="limit of 7,000 pixels"):
        load_photo(path)
