import sys
from dataclasses import replace
from itertools import product

import numpy as np
import pytest
import tifffile
from PIL import Image
from PIL.ExifTags import IFD
from PIL.ExifTags import Base as Tag
from PIL.PngImagePlugin import PngInfo

from weightsmith import Cutout, ImageError, matte
from weightsmith.matting.pictures.images import load_photo
from weightsmith.matting.pictures.profiles import srgb_profile

png = pytest.importorskip("png")

SUFFIXES = ("png", "tif", "jpg", "webp")
ARTIST, RIGHTS = "Zoë 李", "© 2024 Studio"
LEVELS = np.random.default_rng(0).integers(0, 65536, (30, 41, 4), np.uint16)


def cutout_of(path):
    photo = load_photo(path)
    alpha = photo.pixels[..., 0] ** 0 if photo.alpha is None else photo.alpha
    return Cutout(alpha, photo.pixels, (), photo.icc_profile, photo.metadata)


def levels_in(path):
    if path.suffix == ".tif":
        return tifffile.imread(path)
    width, height, rows, _ = png.Reader(bytes=path.read_bytes()).read()
    return np.array(list(rows)).reshape(height, width, -1)


@pytest.mark.parametrize("suffix", ["png", "tif"])
def test_opaque_pixels_keep_all_sixteen_bits(tmp_path, suffix):
    mask, profile, out = np.zeros((30, 41), bool), srgb_profile(), tmp_path / f"out.{suffix}"
    mask[4:26, 4:36] = True
    levels = LEVELS[..., :3] // 32 + np.uint16(50_000) * mask[..., None]
    tifffile.imwrite(tmp_path / "in.tif", levels, resolution=(300, 300), iccprofile=profile)
    cutout = matte(tmp_path / "in.tif", mask=mask)
    for background, channels in (None, 4), ("white", 3):
        assert cutout.save(out, background=background, overwrite=True) == ()
        assert levels_in(out).shape[2] == channels
        np.testing.assert_array_equal(levels_in(out)[8:22, 8:32, :3], levels[8:22, 8:32])
        with Image.open(out) as image:
            assert image.info["icc_profile"] == profile
            assert image.info["dpi"] == pytest.approx((300, 300), abs=0.01)


@pytest.mark.parametrize("channels", [1, 2, 3, 4])
@pytest.mark.parametrize("suffix", ["png", "tif"])
def test_a_deep_png_passes_through(tmp_path, channels, suffix):
    levels, is_grey, has_alpha = LEVELS[..., :channels], channels < 3, channels % 2 == 0
    writer = png.Writer(41, 30, greyscale=is_grey, alpha=has_alpha, bitdepth=16, interlace=True)
    with (tmp_path / "in.png").open("wb") as file:
        writer.write(file, levels.reshape(30, -1).tolist())
    cutout_of(tmp_path / "in.png").save(tmp_path / f"out.{suffix}")
    written = levels_in(tmp_path / f"out.{suffix}")
    assert (written[..., :3] == levels[..., : 1 if is_grey else 3]).all()
    assert (written[..., 3] == (levels[..., -1] if has_alpha else 65535)).all()


def test_losing_depth_is_said(tmp_path):
    cutout = matte(LEVELS[..., :3], mask=np.ones((30, 41)))
    assert "holds 8 bits" in cutout.save(tmp_path / "out.webp")[0]


def test_pyav_is_named_if_it_is_missing(tmp_path, monkeypatch):
    cutout = matte(LEVELS[..., :3], mask=np.ones((30, 41)))
    monkeypatch.setitem(sys.modules, "av", None)
    with pytest.raises(ImageError, match="pip install -U av"):
        cutout.save(tmp_path / "out.png")
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(("source", "target", "bits"), list(product(SUFFIXES, SUFFIXES, (8, 16))))
def test_credit_and_resolution_carry_over_and_nothing_else(tmp_path, source, target, bits):
    exif, given, out = Image.Exif(), tmp_path / f"in.{source}", tmp_path / f"out.{target}"
    exif.update({Tag.Artist: ARTIST.encode(), Tag.Copyright: RIGHTS.encode(), Tag.Model: "Phone"})
    exif.update({Tag.XResolution: 300, Tag.YResolution: 150, Tag.ResolutionUnit: 2})
    exif.update({Tag.Orientation: 6, IFD.GPSInfo: {1: "N", 2: (48.0, 51.0, 30.0)}})
    Image.new("RGB", (8, 4)).save(given, exif=exif, tiffinfo=dict(exif))
    cutout = cutout_of(given)
    cutout = replace(cutout, metadata=replace(cutout.metadata, bits=bits))
    cutout.cropped().save(out, background="white")
    with Image.open(out) as image:
        tags = dict(image.getexif())
        assert image.size == (4, 8)
        assert target == "webp" or image.info["dpi"] == pytest.approx((150, 300), abs=0.02)
    assert (tags[Tag.XResolution], tags[Tag.YResolution]) == (150, 300)
    assert tags[Tag.Artist].encode("latin-1").decode() == ARTIST
    assert tags[Tag.Copyright].encode("latin-1").decode() == RIGHTS
    assert not {Tag.Orientation, Tag.Model, IFD.GPSInfo} & tags.keys()


def test_credit_in_a_pngs_text_and_xmp(tmp_path):
    texts = PngInfo()
    texts.add_text("Author", ARTIST)
    xmp = f'<x xmlns="urn:x"><rights><Alt><li>{RIGHTS}</li></Alt></rights></x>'
    texts.add_itxt("XML:com.adobe.xmp", xmp)
    Image.new("RGB", (2, 2)).save(tmp_path / "in.png", pnginfo=texts, dpi=(300, 300))
    cutout_of(tmp_path / "in.png").save(tmp_path / "out.png")
    with Image.open(tmp_path / "out.png") as image:
        assert image.text == {"Author": ARTIST, "Copyright": RIGHTS}
        assert image.getexif()[Tag.XResolution] == 300


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_no_resolution_is_made_up(tmp_path, suffix):
    exif = Image.Exif()
    exif[Tag.Model] = "Phone"
    Image.new("RGB", (2, 2)).save(tmp_path / f"in.{suffix}", exif=exif)
    assert load_photo(tmp_path / f"in.{suffix}").metadata.dpi is None
