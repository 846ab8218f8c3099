import pytest
import torch

from weightsmith.core.errors import SchemeError
from weightsmith.formats.dialects.detection import detect
from weightsmith.tests.formats.dialects.inputs import (
    E2M1,
    assert_decodes,
    checkpoint,
    fp8,
    module,
    packed,
)

BLOCKS = {"quant_method": "fp8", "weight_block_size": [128, 128]}


@pytest.mark.parametrize("config", [BLOCKS, {"quant_method": "fp8"}])
def test_blocks_are_128_unless_stated_and_short_at_the_edges(config):
    codes, scales = fp8(130, 136), torch.rand(2, 2)
    weight = codes.float() * torch.kron(scales, torch.ones(128, 128))[:130, :136]
    assert_decodes(checkpoint(module(weight=codes, weight_scale_inv=scales), config), weight)


def test_an_embedding_has_one_scale_in_a_model_of_blocks():
    codes, scale = fp8(130, 8), torch.rand(1)
    source = checkpoint(module(weight=codes, weight_scale=scale), BLOCKS)
    assert_decodes(source, codes.float() * scale)


def test_one_scale_does_not_stand_in_for_a_grid():
    source = checkpoint(module(weight=fp8(130, 8), weight_scale_inv=torch.rand(1)), BLOCKS)
    with pytest.raises(SchemeError, match=r"layer.weight.*shape \[1\], not \[2, 1\]"):
        detect(source)


def test_gate_and_up_have_a_scale_each():
    codes, scales = fp8(3, 10, 8), torch.rand(3, 2, 1)
    tensors = module("experts", gate_up_proj=codes, gate_up_proj_scale_inv=scales)
    source = checkpoint(tensors, {**BLOCKS, "weight_block_size": None})
    assert_decodes(source, codes.float() * scales.repeat_interleave(5, 1), "experts.gate_up_proj")


def test_int8_holds_pairs_of_fp4():
    codes, scales = torch.randint(16, (3, 64)), torch.rand(3, 2)
    tensors = module(weight=packed(codes, 4, torch.int8), weight_scale_inv=scales)
    assert_decodes(checkpoint(tensors, BLOCKS), E2M1[codes] * scales.repeat_interleave(32, 1))
