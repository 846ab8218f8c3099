import math

import pytest
import torch
from safetensors.torch import load_file

from weightsmith import open_checkpoint
from weightsmith.core.scheme import Scheme
from weightsmith.formats.dialects.detection import detect
from weightsmith.kernels.dequantize.packed import PackedWeight
from weightsmith.tests.convert.test_dequantize import golden_cases
from weightsmith.tests.support import shared


def stored_parts(source, weight):
    if weight.scheme.block_type:
        blocks = source.tensors[weight.name].read_bytes()
        return {"codes": torch.frombuffer(blocks, dtype=torch.uint8)}
    return {role: source[name] for role, name in weight.parts.items()}


@pytest.mark.parametrize(("case", "match"), golden_cases())
def test_golden_weights_stay_packed_and_decode_whole_and_by_rows(case, match):
    folder = shared(f"quant/golden/{case}")
    source, expected = open_checkpoint(folder), load_file(folder / "expected.safetensors")
    torch.manual_seed(0)
    for weight in detect(source).weights:
        parts, exact = stored_parts(source, weight), expected[weight.name].float()
        packed = PackedWeight(weight.scheme, weight.shape, parts)
        stored_bytes = sum(part.nbytes for part in parts.values())
        assert packed.nbytes <= 1.03 * stored_bytes + 1100 * len(packed.matrices)

        moved = packed.with_parts({name: part.clone() for name, part in packed.parts.items()})
        values = moved.decode(torch.full((exact.numel(),), torch.nan))
        slack = 0 if match == "exact" else float(exact.abs().max()) * 1e-6
        torch.testing.assert_close(values, exact, atol=slack, rtol=0)

        indices = torch.randint(len(exact), (2, 3))
        indices[0, 0], indices[1, 2] = 0, len(exact) - 1
        rows = packed.decode_rows(indices, torch.float32)
        torch.testing.assert_close(rows, exact[indices], atol=slack, rtol=0)

        on_meta = packed.to("meta")  # where reading a value back, as a sync does, is an error
        out = torch.empty(weight.shape, dtype=torch.bfloat16, device="meta")
        assert on_meta.decode(out).shape == exact.shape
        assert on_meta.decode_rows(indices.to("meta"), torch.float16).shape == rows.shape


@pytest.mark.parametrize("shape", [(7, 50), (3, 6), (5, 128), (9, 16), (4, 3, 3, 10)])
def test_groups_that_run_across_rows_and_end_short(shape):
    torch.manual_seed(0)
    count = math.prod(shape)
    codes, table, scales = torch.randint(16, (count,)), torch.randn(16), torch.rand(-(-count // 64))
    expected = (table[codes] * scales.repeat_interleave(64)[:count]).view(shape)
    parts = {"codes": (16 * codes[::2] + codes[1::2]).byte(), "table": table, "scales": scales}
    packed = PackedWeight(
        Scheme("table", 4, "high_first", (1, 64), scale_layout="flat"), shape, parts
    )
    assert packed.decode(torch.empty(count)).equal(expected)
    assert packed.decode_rows(torch.arange(shape[0]).int(), torch.float32).equal(expected)
    assert packed.decode_rows(torch.arange(0), torch.float32).shape == (0, *shape[1:])
    with pytest.raises(IndexError):
        packed.decode_rows(torch.tensor([shape[0]]), torch.float32)
    with pytest.raises(ValueError, match="buffer of its size"):
        packed.decode(torch.empty(count + 1))
    with pytest.raises(ValueError, match="its buffer on meta"):
        packed.decode(torch.empty(count, device="meta"))
