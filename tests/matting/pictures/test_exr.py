import numpy as np
import pytest

from weightsmith import ImageError
from weightsmith.matting.pictures import stored
from weightsmith.matting.pictures.images import load_mask, load_photo

OpenEXR = pytest.importorskip("OpenEXR")

LIGHT, ENCODED = [0.001, 0.18, 0.5], [0.01292, 0.46136, 0.73536]  # by IEC 61966-2-1


@pytest.fixture
def write(tmp_path):
    def write(channels, dtype=np.float16, **header):
        arrays = {name: np.ascontiguousarray(values, dtype) for name, values in channels.items()}
        OpenEXR.File(header, arrays).write(str(tmp_path / "render.exr"))
        return tmp_path / "render.exr"

    return write


@pytest.mark.parametrize("dtype", [np.float16, np.float32])
@pytest.mark.parametrize("compression", ["NO", "ZIP", "PIZ"])
def test_light_is_divided_by_its_alpha_and_becomes_srgb(write, compression, dtype):
    row = [[*LIGHT, 1], [*np.multiply(LIGHT, 0.25), 0.25], [8, np.nan, -1, 1], [0, 0, 0, 0]]
    method = getattr(OpenEXR, f"{compression}_COMPRESSION")
    photo = load_photo(write({"RGBA": [row] * 40}, dtype, compression=method, owner="Zoë"))
    np.testing.assert_allclose(photo.pixels[39], [ENCODED, ENCODED, [1, 0, 0], [0] * 3], atol=3e-4)
    assert photo.alpha[0].tolist() == [1, 0.25, 1, 0]
    assert (photo.metadata.bits, photo.metadata.copyright) == (16, "Zoë")
    assert "converted to sRGB" in photo.notes[0]
    assert "up to 8 were clipped to 1, in 25.0%" in photo.notes[1]


def test_a_mask_is_no_light(write):
    assert load_mask(write({"Y": [[0, 0.25, 1]]})).tolist() == [[0, 0.25, 1]]


def test_other_primaries_are_noted(write):
    aces = (0.713, 0.293, 0.165, 0.83, 0.128, 0.044, 0.32168, 0.33767)
    assert "primaries" in load_photo(write({"RGB": [[LIGHT]]}, chromaticities=aces)).notes[1]


def test_refuses_what_would_be_read_wrong(write):
    ones = np.ones((16, 16, 4))
    with pytest.raises(ImageError, match="not supported"):
        load_photo(write({f"diffuse.{name}": ones[..., 0] for name in "RGB"}))
    with pytest.raises(ImageError, match="ZIP or PIZ"):
        load_photo(write({"RGBA": ones}, np.float32, compression=OpenEXR.DWAA_COMPRESSION))


def test_refuses_truncated_and_oversized_files(write, monkeypatch):
    path = write({"RGB": np.random.default_rng(0).random((40, 40, 3))})
    whole = path.read_bytes()
    for length in (6, 100, len(whole) // 2, len(whole) - 1):
        path.write_bytes(whole[:length])
        with pytest.raises(ImageError, match="truncated"):
            load_photo(path)
    path.write_bytes(whole)
    monkeypatch.setattr(stored, "MAX_PIXELS", 1_599)
    with pytest.raises(ImageError, match="limit of 1,599 pixels"):
        load_photo(path)
