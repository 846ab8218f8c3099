import numpy as np
import pytest
import torch
from PIL import Image, ImageOps

from weightsmith import ImageError, MattingError
from weightsmith.matting.pictures import stored
from weightsmith.matting.pictures.images import load_mask, load_photo

MASK = np.array([[0, 255, 255], [0, 0, 255]], np.uint8)
RGB = np.arange(18, dtype=np.uint8).reshape(2, 3, 3) * 14


def layer(colour):
    return Image.fromarray(np.dstack([np.full((2, 3, 3), colour, np.uint8), MASK]))


@pytest.mark.parametrize(
    "image",
    [
        *(Image.fromarray(MASK).convert(mode) for mode in ("1", "L", "P", "LA", "RGB", "RGBA")),
        Image.fromarray(MASK.astype(np.uint16) * 257),
        layer(255),
        layer(0),
    ],
    ids=lambda image: image.mode,
)
def test_a_mask_however_it_was_saved(tmp_path, image):
    image.save(tmp_path / "mask.png")
    assert load_mask(tmp_path / "mask.png").tolist() == (MASK / 255).tolist()


def test_a_trimap_painted_on_a_clear_layer():
    painted = np.array([[[9, 9, 9, 0], [102, 102, 102, 255], [255, 255, 255, 255]]], np.uint8)
    assert load_mask(painted, "trimap")[0].tolist() == pytest.approx([0, 0.4, 1])


def test_a_nearly_opaque_mask_goes_by_its_brightness():
    pixels = np.array(Image.fromarray(MASK).convert("RGBA"))
    pixels[0, 0, 3] = 254
    assert load_mask(pixels).tolist() == load_mask(MASK[None].repeat(3, 2))[:, ::3].tolist()


def test_sixteen_bits_are_kept(tmp_path):
    Image.fromarray(np.array([[1, 32768]], np.uint16)).save(tmp_path / "grey.png")
    pixels = load_photo(tmp_path / "grey.png").pixels
    assert (pixels * 65535).round().tolist() == [[[1] * 3, [32768] * 3]]


@pytest.mark.parametrize("suffix", ["png", "tif"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_a_photo_is_turned_upright(tmp_path, suffix, orientation):
    path, exif = tmp_path / f"photo.{suffix}", Image.Exif()
    exif[0x0112] = orientation
    tagged = Image.fromarray(RGB)
    tagged.info["exif"] = exif.tobytes()
    tagged.save(path, exif=exif)
    np.testing.assert_allclose(load_photo(path).pixels * 255, ImageOps.exif_transpose(tagged))


def test_damaged_exif_is_harmless(tmp_path):
    Image.fromarray(RGB).save(tmp_path / "photo.png", exif=b"Exif\0\0XX*\0\xff\xff")
    np.testing.assert_allclose(load_photo(tmp_path / "photo.png").pixels * 255, RGB)


@pytest.mark.parametrize(
    "source", [RGB, RGB / 255, torch.tensor(RGB[None]) / 255, Image.fromarray(RGB)]
)
def test_arrays_tensors_and_pil_images(source):
    np.testing.assert_allclose(load_photo(source).pixels * 255, RGB, atol=1e-4)


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        (torch.zeros(3, 8, 8), r"shape \[3, 8, 8\]"),
        (RGB.astype(float), "values from 0 to 238"),
        (torch.full((2, 2), torch.nan), "nan"),
    ],
)
def test_refuses_arrays_in_another_convention(source, cause):
    with pytest.raises(MattingError, match=cause):
        load_photo(source)


def test_refuses_bad_files(tmp_path, monkeypatch):
    path = tmp_path / "photo.png"
    Image.effect_noise((64, 64), 50).save(path)
    whole = path.read_bytes()
    for content, cause in ((whole[:500], "truncated"), (b"<html>", "not an image")):
        path.write_bytes(content)
        with pytest.raises(ImageError, match=cause):
            load_photo(path)
    path.write_bytes(whole)
    monkeypatch.setattr(stored, "MAX_PIXELS", 4_000)
    with pytest.raises(ImageError, match="limit of 4,000 pixels"):
        load_photo(path)
