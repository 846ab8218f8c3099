import json

import pytest
import torch

from weightsmith.tests.formats.dialects.inputs import (
    E2M1,
    assert_decodes,
    checkpoint,
    decoded,
    fp8,
    module,
    packed,
)

FP8 = {"quant_method": "modelopt", "quant_algo": "FP8"}


@pytest.mark.parametrize("inputs_first", [False, True])
def test_fused_nvfp4_experts(inputs_first):
    codes, scales, factor = torch.randint(16, (3, 32, 32)), fp8(3, 32, 2), torch.rand(())
    weight = E2M1[codes] * (scales.float() * factor).repeat_interleave(16, 2)
    stored = packed(codes, 4)
    if inputs_first:
        stored, scales, weight = stored.mT, scales.mT, weight.mT
    tensors = module(
        "experts", down_proj=stored, down_proj_weight_scale=scales, down_proj_weight_scale_2=factor
    )
    assert_decodes(checkpoint(tensors, {"quant_algo": "NVFP4"}), weight, "experts.down_proj")


def test_a_diffusion_export_with_markers():
    codes, scale = fp8(4, 8), torch.rand(())
    metadata = {
        "quantization_config": json.dumps(FP8),
        "_quantization_metadata": json.dumps({"layers": {"layer": {"format": "fp8"}}}),
    }
    source = checkpoint(module(weight=codes, weight_scale=scale), metadata=metadata)
    assert_decodes(source, codes.float() * scale)


def test_the_caches_scale_and_bias_go_but_a_models_own_bias_stays():
    one = torch.ones(())
    tensors = module("attn.v_proj", weight=fp8(4, 8), weight_scale=one, v_scale=one, v_bias=one)
    source = checkpoint(tensors | {"attn.v_bias": one}, FP8)
    assert set(decoded(source)) == {"attn.v_proj.weight", "attn.v_bias"}
