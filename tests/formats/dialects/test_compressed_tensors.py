import pytest
import torch
import torch.nn.functional as F

from weightsmith.core.errors import SchemeError
from weightsmith.formats.dialects.detection import detect
from weightsmith.tests.formats.dialects.inputs import (
    assert_decodes,
    checkpoint,
    fp8,
    module,
    packed,
)


def config(format="pack-quantized", targets=("Linear",), version="0.21.0", **weights):
    groups = {"group_0": {"targets": list(targets), "weights": weights}}
    own = {"format": format, "version": version, "config_groups": groups}
    return {"quant_method": "compressed-tensors", **own}


@pytest.mark.parametrize("bits", range(1, 9))
@pytest.mark.parametrize("shape", [(9, 48), (2, 5, 32)])
def test_packed_integers_with_zeros(bits, shape):
    codes, scales = torch.randint(1 << bits, shape), torch.rand(*shape[:-1], shape[-1] // 16)
    zeros = torch.randint(1 << bits, scales.shape)
    tensors = module(
        weight_packed=packed(codes, bits, torch.int32),
        weight_zero_point=packed(zeros.mT, bits, torch.int32).mT,
        weight_scale=scales,
        weight_shape=torch.tensor(shape),
    )
    weight = (codes - zeros.repeat_interleave(16, -1)) * scales.repeat_interleave(16, -1)
    source = checkpoint(tensors, config(num_bits=bits, group_size=16, symmetric=False))
    assert_decodes(source, weight)


def short_rows(version, *, wordwise):
    """Sixteen 3-bit codes fill two words in either packing."""
    codes = torch.randint(8, (2, 16))
    words = packed(F.pad(codes, (0, 4)).view(2, 2, 10) if wordwise else codes, 3, torch.int32)
    shape = torch.tensor(codes.shape)
    tensors = module(weight_packed=words.view(2, 2), weight_scale=torch.ones(1), weight_shape=shape)
    return checkpoint(tensors, config(version=version, num_bits=3)), codes - 4.0


@pytest.mark.parametrize(("version", "wordwise"), [("0.17.1", True), ("0.18.0", False)])
def test_the_version_tells_the_packing_of_short_rows(version, wordwise):
    assert_decodes(*short_rows(version, wordwise=wordwise))


@pytest.mark.parametrize("version", [None, "0.17.2.dev3"])
def test_the_packing_of_short_rows_is_not_guessed(version):
    with pytest.raises(SchemeError, match="too short to tell"):
        detect(short_rows(version, wordwise=True)[0])


@pytest.mark.parametrize(
    "spelling",
    [
        {"type": "FLOAT", "strategy": "BLOCK"},
        {"block_structure": "4x8"},
        {"targets": ["model.language_model.layer"]},
    ],
)
def test_spellings_that_the_library_accepts(spelling):
    codes, scales = fp8(6, 10), torch.rand(2, 2)
    usual = {"type": "float", "strategy": "block", "block_structure": [4, 8]}
    tensors = module(weight=codes, weight_scale=scales)
    weight = codes.float() * torch.kron(scales, torch.ones(4, 8))[:6, :10]
    assert_decodes(checkpoint(tensors, config("float-quantized", **usual | spelling)), weight)


def test_exponents_in_a_float_tensor_are_not_taken_for_scales():
    tensors = module(weight=fp8(2, 32), weight_scale=torch.full((2, 1), 127.0))
    with pytest.raises(SchemeError, match="weight_scale is float32"):
        detect(checkpoint(tensors, config("mxfp8-quantized", type="float", group_size=32)))


@pytest.mark.parametrize(
    ("quantization", "named"),
    [
        (config(dynamic=True), "dynamic weight"),
        (config("marlin-24"), "marlin-24"),
        (config(type="float", num_bits=6), "6-bit 'float'"),
        (config(strategy="attn_head"), "attn_head"),
        (config(strategy="tensor_group", group_size=16), "tensor_group"),
        (config() | {"transform_config": {"config_groups": {"v": {}}}}, "rotations"),
        (config() | {"sparsity_config": {"format": "sparse-24-bitmask"}}, "sparse-24-bitmask"),
    ],
)
def test_refusals_name_the_scheme_and_those_served(quantization, named):
    tensors = module(weight=torch.ones(2, 16, dtype=torch.int8), weight_scale=torch.ones(1))
    with pytest.raises(SchemeError, match=f"{named}.*not supported.*GPTQ"):
        detect(checkpoint(tensors, quantization))
