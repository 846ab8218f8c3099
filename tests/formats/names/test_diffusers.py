import json

import pytest
import torch

from weightsmith.core.errors import WeightsMismatchError
from weightsmith.formats.names.diffusers import wan_name, with_original_names
from weightsmith.tests.formats.dialects.inputs import checkpoint, decoded, fp8, module

SIGN = {"condition_embedder.time_proj.bias": torch.ones(2)}


@pytest.mark.parametrize(
    ("name", "original"),
    [
        ("blocks.12.attn1.to_out.0.lora_A.weight", "blocks.12.self_attn.o.lora_A.weight"),
        ("blocks.0.attn2.add_v_proj", "blocks.0.cross_attn.v_img"),
        ("blocks.0.norm2.bias", "blocks.0.norm3.bias"),
        ("vace_blocks.1.proj_out.bias", "vace_blocks.1.after_proj.bias"),
        ("proj_out.bias", "head.head.bias"),
        ("condition_embedder.image_embedder.norm2.bias", "img_emb.proj.4.bias"),
        ("patch_embedding.weight", "patch_embedding.weight"),
    ],
)
def test_names(name, original):
    assert wan_name(name) == original


@pytest.mark.parametrize("prefix", ["", "model.diffusion_model."])
def test_scales_and_the_header_follow_their_layer(prefix):
    codes, scales = fp8(4, 4), torch.rand(4)
    tensors = SIGN | module("blocks.0.ffn.net.2", weight=codes, weight_scale=scales)
    header = json.dumps({"layers": {"blocks.0.ffn.net.2": {"format": "float8_e4m3fn"}}})
    source = checkpoint(
        {prefix + name: tensor for name, tensor in tensors.items()},
        metadata={"_quantization_metadata": header},
    )
    weight = decoded(with_original_names(source))[f"{prefix}blocks.0.ffn.2.weight"]
    assert torch.equal(weight, codes.float() * scales[:, None])


def test_wan_animate_is_refused():
    with pytest.raises(WeightsMismatchError, match="Wan Animate"):
        with_original_names(checkpoint(SIGN | {"motion_encoder.conv_in.weight": torch.ones(1)}))
