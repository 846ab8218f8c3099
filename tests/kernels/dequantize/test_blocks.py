import sys

import gguf
import numpy as np
import pytest
import torch

from weightsmith import dequantize, open_checkpoint
from weightsmith.core.errors import WeightsmithError
from weightsmith.core.ggml import GGUF_TYPES
from weightsmith.core.scheme import Scheme
from weightsmith.kernels.dequantize import blocks, prepare
from weightsmith.kernels.dequantize.operation import DEQUANTIZE
from weightsmith.kernels.dequantize.packed import PackedWeight
from weightsmith.kernels.registry import Call
from weightsmith.tests.gguf_files import gguf_writer

DECODED = [kind for kind in gguf.quants._type_traits if kind.name != "BF16"]


def random_blocks(kind, rows=37, below=256):
    """Return random bytes for rows of 768, and what the gguf package makes of them."""
    values, nbytes = gguf.GGML_QUANT_SIZES[kind]
    data = np.random.default_rng(kind).integers(
        below, size=(rows, 768 // values * nbytes), dtype="u1"
    )
    with np.errstate(all="ignore"):
        return data, torch.from_numpy(gguf.dequantize(data, kind).astype("f4"))


def assert_same_bits(actual, expected):
    assert actual.isnan().equal(expected.isnan())
    assert actual.nan_to_num().view(torch.int32).equal(expected.nan_to_num().view(torch.int32))


@pytest.mark.parametrize("kind", DECODED, ids=lambda kind: kind.name)
def test_every_back_end_equals_the_gguf_package(kind):
    data, expected = random_blocks(kind)
    scheme = Scheme.of_blocks(kind.name)
    weight = PackedWeight(scheme, expected.shape, {"codes": torch.from_numpy(data)})
    assert weight.nbytes == data.nbytes
    (matrix,) = weight.matrices
    for back_end in DEQUANTIZE.back_ends:
        out = torch.zeros(matrix.rows, matrix.columns)
        if not back_end.why_not(Call.like(out, scheme)):
            back_end.function(matrix, out)
            assert_same_bits(out.view(expected.shape), expected)
    indices = torch.tensor([36, 0, 5, 5])
    assert_same_bits(weight.decode_rows(indices, torch.float32), expected[indices])


def test_a_file_of_every_type_is_dequantized(tmp_path):
    expected = {}
    with gguf_writer(tmp_path / "all.gguf", "flux") as writer:
        for kind in DECODED:
            data, expected[kind.name] = random_blocks(kind, rows=3, below=0x78)  # no NaN
            writer.add_tensor(kind.name, data, raw_dtype=kind)
    plain, _ = dequantize(open_checkpoint(tmp_path / "all.gguf"), dtype="float32", device="cpu")
    for name, values in expected.items():
        assert_same_bits(plain[name], values)


def test_only_codebooks_need_the_gguf_package(monkeypatch):
    monkeypatch.setitem(sys.modules, "gguf.quants", None)
    monkeypatch.setattr(prepare, "tables", blocks.tables.__wrapped__)

    def packed(name):
        codes = torch.zeros(GGUF_TYPES[name].nbytes, dtype=torch.uint8)
        return PackedWeight(Scheme.of_blocks(name), (1, 256), {"codes": codes})

    assert packed("TQ1_0").nbytes == 54
    with pytest.raises(WeightsmithError, match=r"(?s)IQ2_XS.*weightsmith\[gguf\]"):
        packed("IQ2_XS")
