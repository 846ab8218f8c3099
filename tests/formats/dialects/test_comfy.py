import pytest
import torch

from weightsmith.core.errors import SchemeError
from weightsmith.formats.dialects.detection import detect
from weightsmith.kernels.dequantize.prepare import matrices
from weightsmith.tests.formats.dialects.inputs import (
    assert_decodes,
    checkpoint,
    decoded,
    fp8,
    marker,
    module,
    packed,
)

HADAMARD = torch.tensor([[1, 1, 1, -1], [1, 1, -1, 1], [1, -1, 1, 1], [-1, 1, 1, 1]]) / 2


def in_planes(bits):
    codes, relative, by_row = torch.randint(1 << bits, (3, 64)), 8 * torch.rand(3, 4), torch.rand(3)
    tensors = module(
        weight=torch.cat([packed(codes & 15, 4), packed(codes >> 4, bits - 4)], 1).view(torch.int8),
        weight_s_rel=relative,
        weight_s_channel=by_row,
        comfy_quant=marker(format=f"w{bits}a8_int8", params={"convrot_groupsize": 4}),
    )
    levels = (codes - 2 ** (bits - 1)) * relative.repeat_interleave(16, 1)
    rotated = levels.round().clamp(-127, 127) * by_row[:, None]
    return tensors, (rotated.view(-1, 4) @ HADAMARD).view(3, 64)


@pytest.mark.parametrize("bits", [5, 6])
def test_codes_in_two_planes(bits):
    tensors, weight = in_planes(bits)
    torch.testing.assert_close(decoded(checkpoint(tensors)), {"layer.weight": weight})


def test_a_scale_on_the_input_is_folded_into_the_columns():
    (tensors, weight), smoothing, x = in_planes(6), torch.rand(64), torch.randn(64)
    plain = decoded(checkpoint(tensors | module(pre_quant_scale=smoothing)))
    assert list(plain) == ["layer.weight"]
    torch.testing.assert_close(
        plain["layer.weight"] @ x, weight @ (x * smoothing), atol=1e-3, rtol=1e-5
    )


def test_a_scaled_convolution_is_decoded_as_one_matrix():
    codes, scale = fp8(8, 4, 3, 3), torch.rand(())
    source = checkpoint(module(weight=codes, scale_weight=scale))
    assert_decodes(source, codes.float() * scale)
    (weight,) = detect(source).weights
    assert len(list(matrices(weight.scheme, weight.shape, {"codes": codes, "scales": scale}))) == 1


@pytest.mark.parametrize(
    ("change", "named"),
    [
        (module(weight_correction=torch.ones(4, 3)), "weight_correction"),
        (module(comfy_quant=marker(format="int3_planes")), "int3_planes"),
    ],
)
def test_what_would_change_the_values_is_refused(change, named):
    with pytest.raises(SchemeError, match=f"layer.weight.*{named}.*not supported"):
        detect(checkpoint(in_planes(6)[0] | change))
