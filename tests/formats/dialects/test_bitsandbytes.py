import pytest
import torch

from weightsmith.core.errors import SchemeError
from weightsmith.formats.dialects.detection import detect
from weightsmith.tests.formats.dialects.inputs import assert_decodes, checkpoint, marker, module


def double_quantized(offset):
    """A weight of 99 values, so that the last byte and the last block are short."""
    codes, table = torch.randint(16, (100,)), torch.randn(16)
    absmax, nested_table, nested = torch.randint(256, (4,)), torch.randn(256), torch.rand(2)
    state = marker(shape=[9, 11], blocksize=32, nested_blocksize=2, nested_offset=offset)
    tensors = module(weight=(16 * codes[::2] + codes[1::2]).byte()[:, None]) | module(
        "layer.weight",
        absmax=absmax.byte(),
        quant_map=table,
        nested_absmax=nested,
        nested_quant_map=nested_table,
        **{"quant_state.bitsandbytes__nf4": state},
    )
    scales = nested_table[absmax] * nested.repeat_interleave(2) + 0.25
    return checkpoint(tensors), (table[codes] * scales.repeat_interleave(32)[:100])[:99].view(9, 11)


def test_blocks_run_across_rows():
    assert_decodes(*double_quantized(0.25))


@pytest.mark.parametrize("offset", [None, "0.25", True, 1e39, 10**50])
def test_the_offset_must_be_a_float32(offset):
    with pytest.raises(SchemeError, match=r"layer.weight.*nested_offset"):
        detect(double_quantized(offset)[0])
