import gguf
import numpy as np
import pytest

from weightsmith import SchemeError, open_checkpoint
from weightsmith.convert.packed import packable
from weightsmith.tests.gguf_files import gguf_writer
from weightsmith.tests.support import shared

Q4_0 = gguf.GGMLQuantizationType.Q4_0


def test_a_nan_among_the_scales_is_named_without_decoding():
    tensors = packable(open_checkpoint(shared("cases/faults/nan-scale/g"))).tensors
    with pytest.raises(SchemeError, match=r"down_proj\.weight' decodes to NaN"):
        [each.read_packed() for each in tensors.values() if hasattr(each, "read_packed")]


@pytest.mark.parametrize("band_values", [None, 64 * 64])
def test_so_is_an_infinity_in_a_block_of_a_gguf(tmp_path, band_values):
    sound = gguf.quantize(np.ones((256, 64), np.float32), Q4_0)
    damaged = sound.copy()
    damaged[200, 18:20] = np.array([np.inf], np.float16).view(np.uint8)
    with gguf_writer(tmp_path / "m.gguf", "flux") as writer:
        writer.add_tensor("sound.weight", sound, raw_dtype=Q4_0)
        writer.add_tensor("damaged.weight", damaged, raw_dtype=Q4_0)
    tensors = packable(open_checkpoint(tmp_path / "m.gguf")).tensors
    assert sum(band.shape[0] for band in tensors["sound.weight"].read_packed(band_values)) == 256
    with pytest.raises(SchemeError, match=r"damaged\.weight' decodes to NaN or infinity"):
        tensors["damaged.weight"].read_packed(band_values)
