import sys

import numpy as np
import pytest
import tifffile
from PIL import Image, ImageOps

from weightsmith import ImageError
from weightsmith.matting.pictures.images import load_mask, load_photo

LEVELS = np.random.default_rng(0).integers(0, 65536, (19, 21, 5), np.uint16)
LAYOUTS = {
    "rgb": ("rgb", ()),
    "rgba": ("rgb", ("unassalpha",)),
    "rgb and a selection": ("rgb", ("unspecified",)),
    "rgba and a selection": ("rgb", ("unassalpha", "unspecified")),
    "grey": ("minisblack", ()),
    "grey and alpha": ("minisblack", ("unassalpha",)),
    "white is zero": ("miniswhite", ()),
}
STORAGES = {
    "plain": {},
    "big-endian strips": {"byteorder": ">", "rowsperstrip": 4},
    "compressed": {"compression": "zlib", "predictor": 2, "rowsperstrip": 4},
    "tiles": {"tile": (16, 16), "compression": "zlib"},
    "big": {"bigtiff": True},
}


@pytest.fixture
def path(tmp_path):
    return tmp_path / "photo.tif"


def write(path, levels, is_planar=False, photometric="rgb", **options):
    if levels.shape[2] == 1:
        levels = levels[..., 0]
    elif is_planar:
        levels, options["planarconfig"] = levels.transpose(2, 0, 1), "separate"
    tifffile.imwrite(path, levels, photometric=photometric, **options)


@pytest.mark.parametrize("dtype", [np.uint8, np.uint16])
@pytest.mark.parametrize("is_planar", [False, True])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_every_level_is_read(path, layout, is_planar, dtype):
    kind, extras = LAYOUTS[layout]
    count, top = 3 if kind == "rgb" else 1, np.iinfo(dtype).max
    levels = LEVELS[..., : count + len(extras)].astype(dtype)
    colours = top - levels if kind == "miniswhite" else levels[..., :count]
    for name, storage in STORAGES.items():
        write(path, levels, is_planar, kind, extrasamples=extras or None, **storage)
        photo = load_photo(path)
        assert ((photo.pixels * top).round().numpy() == colours).all(), name
        assert (photo.metadata.bits, photo.notes) == (np.iinfo(dtype).bits, ())
        if "unassalpha" in extras:
            np.testing.assert_array_equal((photo.alpha * top).round(), levels[..., count], name)
        else:
            assert photo.alpha is None


@pytest.mark.parametrize("is_planar", [False, True])
def test_premultiplied_colours_are_divided(path, is_planar):
    levels = np.array([[[100, 200, 300, 400], [1, 2, 3, 65535], [0, 0, 0, 0]]], np.uint16)
    write(path, levels, is_planar, extrasamples=["assocalpha"])
    expected = [[[0.25, 0.5, 0.75], np.array([1, 2, 3]) / 65535, [0, 0, 0]]]
    np.testing.assert_allclose(load_photo(path).pixels, expected, rtol=1e-6)


@pytest.mark.parametrize("orientation", range(1, 9))
@pytest.mark.parametrize("channels", [1, 3])
def test_it_is_turned_upright_with_its_resolution(path, channels, orientation):
    tags = {"extratags": [(274, "H", 1, orientation)], "resolution": (300, 150)}
    write(path, LEVELS[..., :channels], False, "rgb" if channels == 3 else "minisblack", **tags)
    red = Image.fromarray(LEVELS[..., 0])
    red.getexif()[274] = orientation
    photo = load_photo(path)
    upright = ImageOps.exif_transpose(red)
    np.testing.assert_array_equal((photo.pixels[..., 0] * 65535).round(), upright)
    assert photo.metadata.dpi == ((300, 150) if orientation < 5 else (150, 300))


def test_floats_are_taken_as_they_are_up_to_one(path):
    write(path, np.array([[[0.25, 0.5, 0.75], [3, 0, -1]]], np.float32))
    photo = load_photo(path)
    assert photo.pixels.tolist() == [[[0.25, 0.5, 0.75], [1, 0, 0]]]
    assert photo.notes == ("Values up to 3 were clipped to 1, in 50.0% of the pixels.",)


def test_a_deep_mask(path):
    write(path, LEVELS[..., :1].repeat(3, 2), is_planar=True)
    np.testing.assert_allclose(load_mask(path), LEVELS[..., 0] / 65535, atol=1e-6)


@pytest.mark.parametrize("byteorder", "<>")
@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
def test_a_mask_of_floats(path, dtype, byteorder):
    values = np.array([[0, 0.25, 1]], dtype)
    tifffile.imwrite(path, values, byteorder=byteorder, compression="zlib")
    assert load_mask(path).tolist() == values.tolist()


def test_grey_that_calls_itself_planar(path):
    Image.fromarray(LEVELS[..., 0]).save(path, tiffinfo={284: 2})
    np.testing.assert_allclose(load_mask(path), LEVELS[..., 0] / 65535, atol=1e-6)


def test_deep_cmyk_is_noted_or_refused(path):
    write(path, np.full((2, 2, 4), [65535, 0, 0, 0], np.uint16), photometric="separated")
    photo = load_photo(path)
    assert photo.pixels[0, 0].tolist() == [0, 1, 1]
    assert "Only 8 bits" in photo.notes[0]
    write(path, LEVELS[..., :4], False, "separated")
    interleaved = load_photo(path).pixels
    write(path, LEVELS[..., :4], True, "separated", compression="zlib")
    np.testing.assert_array_equal(load_photo(path).pixels, interleaved)
    write(path, LEVELS[..., :4], True, "separated")
    with pytest.raises(ImageError, match="Save it as 16-bit RGB"):
        load_photo(path)


def test_only_rare_layouts_need_the_extra(path, monkeypatch):
    tiled = path.with_stem("tiled")
    write(path, LEVELS[..., :4], True, compression="zlib", extrasamples=["unassalpha"])
    write(tiled, LEVELS[..., :3], True, tile=(16, 16))
    monkeypatch.setitem(sys.modules, "tifffile", None)
    assert load_photo(path).metadata.bits == 16
    with pytest.raises(ImageError, match="pip install -U tifffile imagecodecs"):
        load_photo(tiled)


@pytest.mark.parametrize(
    ("is_planar", "storage"),
    [(False, {"tile": (16, 16)}), (False, STORAGES["big"]), (True, STORAGES["tiles"])],
)
def test_without_the_extra_8_bits_are_read_with_a_note(path, monkeypatch, is_planar, storage):
    write(path, LEVELS[..., :4], is_planar, extrasamples=["unassalpha"], **storage)
    monkeypatch.setitem(sys.modules, "tifffile", None)
    photo = load_photo(path)
    np.testing.assert_array_equal((photo.pixels * 255).round(), LEVELS[..., :3] >> 8)
    np.testing.assert_array_equal((photo.alpha * 255).round(), LEVELS[..., 3] >> 8)
    assert photo.metadata.bits == 8
    assert "Only 8 bits" in photo.notes[0]
    assert "pip install -U tifffile imagecodecs" in photo.notes[0]


def test_damage_is_refused(path):
    write(path, LEVELS[..., :3], compression="zlib", rowsperstrip=4)
    whole = path.read_bytes()
    for content, cause in (
        (whole[:40], "truncated"),
        (whole[:-10], "truncated"),
        (whole[:-900] + bytes(900), "cannot read"),
    ):
        path.write_bytes(content)
        with pytest.raises(ImageError, match=cause):
            load_photo(path)
