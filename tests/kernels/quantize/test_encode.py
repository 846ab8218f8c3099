from dataclasses import replace

import pytest
import torch
import torch.nn.functional as F

from weightsmith.core.scheme import INT8_ROWS, MXFP8, NVFP4, WHOLE, Scheme
from weightsmith.kernels.dequantize.packed import PackedWeight
from weightsmith.kernels.devices import CPU
from weightsmith.kernels.quantize.encode import (
    GGUF_ENCODED,
    CannotEncodeError,
    encode,
    padded_shape,
)
from weightsmith.kernels.workspace import BYTES_PER_VALUE, Workspace
from weightsmith.tests.pretend_gpu import on_pretend_gpu
from weightsmith.tests.support import comfyui

BLOCKS = [Scheme.of_blocks(name) for name in GGUF_ENCODED]
INT4 = Scheme("unsigned", 4, group=(1, 32), bias=8)
WIDE_RANGE = [
    *(INT8_ROWS, MXFP8, NVFP4, INT4),
    *(Scheme("e4m3", 8, group=group) for group in ((WHOLE, WHOLE), (128, 128))),
]
SCHEMES = [*BLOCKS, *WIDE_RANGE]


def normal(*shape):
    return torch.randn(shape, generator=torch.Generator().manual_seed(3)) / 50


def stored(encoded):
    return {
        role: (part.dtype, part.shape, part.flatten().view(torch.uint8).numpy().tobytes())
        for role, part in encoded.parts.items()
    }


def checked_error(weight, scheme):
    """Return the relative error, once decoding has confirmed the sums that were reported."""
    before, shape = weight.clone(), padded_shape(scheme, weight.shape)
    encoded = encode(weight, scheme, Workspace(CPU))
    assert torch.equal(weight, before)
    decoded = PackedWeight(scheme, shape, encoded.parts).decode(torch.empty(shape))
    padded = F.pad(weight.double(), (0, shape[1] - weight.shape[1], 0, shape[0] - len(weight)))
    error, norm = ((each**2).sum().item() for each in (decoded - padded, padded))
    assert encoded.squared_norm == pytest.approx(norm, rel=1e-4, abs=0)
    assert encoded.squared_error == pytest.approx(error, rel=1e-3, abs=norm * 1e-13)
    return (error / (norm or 1)) ** 0.5


@pytest.mark.parametrize("scheme", SCHEMES, ids=str)
def test_the_parts_decode_with_the_error_that_is_reported(scheme):
    for weight in (normal(130, 512).bfloat16(), normal(1, 256).half(), normal(256, 3).T):
        assert checked_error(weight, scheme) < 1.7 / 2**scheme.bits + 0.03
    assert checked_error(normal(3, 256) * 0, scheme) == 0
    assert checked_error(normal(3, 256) * 1e-39, scheme) <= 1


@pytest.mark.parametrize("scheme", SCHEMES, ids=str)
def test_the_size_of_the_pieces_changes_no_byte(scheme):
    weight = normal(133, 256)
    whole, cut = (encode(weight, scheme, Workspace(CPU, values)) for values in (1 << 20, 7_000))
    assert stored(cut) == stored(whole)
    assert cut.squared_error == pytest.approx(whole.squared_error, rel=1e-4)


@pytest.mark.parametrize("scheme", WIDE_RANGE, ids=str)
@pytest.mark.parametrize("size", [1e-25, 1e20, 1e38])
def test_squares_beyond_float32_are_measured(scheme, size):
    assert 0 < checked_error(normal(5, 70) * size, scheme) < 0.11


@pytest.mark.parametrize("scheme", [*BLOCKS, INT4], ids=str)
def test_a_value_too_large_for_a_float16_scale_is_refused(scheme):
    weight = normal(3, 256)
    for value in (1e9, -1e9, 1e20, -3e38):
        weight[1, 77] = value
        with pytest.raises(CannotEncodeError, match=r"values up to \de\+\d\d, too large"):
            encode(weight, scheme, Workspace(CPU), torch.float16)


@pytest.mark.parametrize("scheme", BLOCKS, ids=str)
def test_values_near_the_limit_are_stored_well_or_refused(scheme):
    outcomes = set()
    for power in range(34, 72):
        try:
            outcomes.add(checked_error(normal(2, 256) * 2 ** (power / 2), scheme) < 0.3)
        except CannotEncodeError:
            outcomes.add("refused")
    assert outcomes == {True, "refused"}


def test_a_worked_example():
    result = encode(torch.tensor([[896.0, -2, 0.5, 35]]), Scheme("e4m3", 8), Workspace(CPU))
    assert result.parts["codes"].float().tolist() == [[448, -1, 0.25, 18]]
    assert result.parts["scales"].tolist() == [[2]]
    assert result.squared_error == pytest.approx(1)


@pytest.mark.parametrize("value", [torch.nan, torch.inf, -torch.inf])
def test_what_is_not_finite_is_refused(value):
    weight = normal(3, 256)
    weight[2, 5] = value
    with pytest.raises(CannotEncodeError, match="infinity or NaN"):
        encode(weight, NVFP4, Workspace(CPU))


@pytest.mark.parametrize(
    ("scheme", "words"),
    [
        (Scheme.of_blocks("Q4_K"), "Rows of 128 do not split"),
        (Scheme.of_blocks("IQ4_NL"), "no encoder"),
        (Scheme("signed", 8, group=(1, WHOLE), rotation=64), "no encoder"),
    ],
)
def test_a_scheme_that_cannot_be_written_is_refused(scheme, words):
    with pytest.raises(ValueError, match=words):
        encode(normal(2, 128), scheme, Workspace(CPU))


@pytest.mark.parametrize("shape", [(256, 256), (130, 70), (1, 16)])
@pytest.mark.parametrize(
    ("scheme", "layout_name", "options", "most"),
    [
        (INT8_ROWS, "TensorWiseINT8Layout", {"per_channel": True}, 1.0001),
        (MXFP8, "TensorCoreMXFP8Layout", {}, 1.0001),
        (NVFP4, "TensorCoreNVFP4Layout", {}, 0.95),
    ],
)
def test_comfy_kitchen_reads_the_parts_as_its_own(scheme, layout_name, options, most, shape):
    comfyui()
    from comfy_kitchen import tensor

    layout, weight = getattr(tensor, layout_name), normal(*shape)
    codes, params = layout.quantize(weight, **options)
    encoded = encode(weight, scheme, Workspace(CPU))
    roles = {"scale": "factor", "block_scale": "scales"} if scheme == NVFP4 else {"scale": "scales"}
    ours = {name: encoded.parts[role] for name, role in roles.items()}
    if scheme == MXFP8:
        ours["scale"] = ours["scale"].view(torch.float8_e8m0fnu)  # as core's loader does
    pairs = [(encoded.parts["codes"], codes), *((ours[n], getattr(params, n)) for n in ours)]
    assert all((a.dtype, a.shape) == (b.dtype, b.shape) for a, b in pairs)

    def squared_error(codes, params):
        decoded = layout.dequantize(codes, params)[: shape[0], : shape[1]]
        return (decoded - weight).square().sum().item()

    error = squared_error(encoded.parts["codes"], replace(params, **ours))
    assert error == pytest.approx(encoded.squared_error, rel=1e-3)
    assert error <= squared_error(codes, params) * (most if len(weight) > 1 else 1.0001) ** 2


@on_pretend_gpu
def test_a_gpu_gives_the_same_bytes_within_the_workspace(gpu):
    weight = normal(256, 256)
    for scheme in SCHEMES:
        workspace, gpu.peak_bytes = Workspace(gpu.device, weight.numel()), 0
        there = encode(weight, scheme, workspace)
        assert 0 < gpu.peak_bytes <= weight.numel() * BYTES_PER_VALUE, scheme
        assert stored(there) == stored(encode(weight, scheme, Workspace(CPU))), scheme


@on_pretend_gpu
def test_a_full_gpu_counts_no_piece_twice(gpu):
    weight, scheme = normal(1024, 256), Scheme.of_blocks("Q4_0")
    gpu.capacity_bytes = 2**20
    workspace = Workspace(gpu.device)
    there, here = encode(weight, scheme, workspace), encode(weight, scheme, Workspace(CPU))
    assert workspace.piece_values < weight.numel()
    assert stored(there) == stored(here)
    assert there.squared_norm == pytest.approx(here.squared_norm, rel=1e-5)
