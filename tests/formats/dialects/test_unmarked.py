import pytest
import torch
from safetensors.torch import load_file

from weightsmith import open_checkpoint
from weightsmith.core.errors import SchemeError
from weightsmith.formats.dialects.detection import detect
from weightsmith.tests.formats.dialects.inputs import (
    assert_decodes,
    checkpoint,
    decoded,
    fp8,
    marker,
    module,
)
from weightsmith.tests.support import shared


def int8(*shape):
    return torch.randint(-127, 128, shape, dtype=torch.int8)


@pytest.mark.parametrize("case", ["fp8_row", "int8_noformat"])
def test_files_with_row_scales(case):
    folder = shared(f"cases/models/{case}")
    source = open_checkpoint(folder / "model.safetensors")
    expected = load_file(folder / "expected.safetensors")
    torch.testing.assert_close(decoded(source), expected, rtol=0, atol=0, check_dtype=False)
    assert "No config or marker" in detect(source).notes[0]


@pytest.mark.parametrize(
    ("codes", "shape", "name", "stored", "group", "options"),
    [
        (int8, (6, 32), "weight_scale", (), (6, 32), None),
        (int8, (6, 32), "weight_scale", (6,), (1, 32), None),
        (fp8, (32, 32), "scale_weight", (32, 1), (1, 32), None),
        (int8, (32, 32), "weight_scale", (32,), (1, 32), {"per_row": True}),
        (int8, (6, 128), "weight_scale", (6, 4), (1, 32), {}),
        (fp8, (128, 256), "weight_scale", (2, 4), (64, 64), None),
        (fp8, (160, 256), "weight_scale_inv", (2, 2), (128, 128), None),
        (int8, (24, 24), "weight_scale", (2, 2), (16, 16), {"group_size": 16}),
        (int8, (32, 64), "weight_scale", (2, 4), (16, 16), {"format": "int8_blockwise"}),
    ],
)
def test_one_reading_is_decoded(codes, shape, name, stored, group, options):
    weight, scales = codes(*shape), torch.rand(stored)
    tensors = module(weight=weight, **{name: scales})
    tensors |= {} if options is None else module(comfy_quant=marker(**options))
    rows, columns = (torch.arange(side) // size for side, size in zip(shape, group, strict=True))
    grid = scales.view(rows[-1] + 1, -1)
    assert_decodes(checkpoint(tensors), weight.float() * grid[rows][:, columns])


def test_other_layers_settle_a_square_one():
    square, scales = int8(8, 8), torch.rand(8)
    tensors = module(weight=square, weight_scale=scales)
    tensors |= module("wide", weight=int8(8, 16), weight_scale=scales)
    assert torch.equal(decoded(checkpoint(tensors))["layer.weight"], square * scales[:, None])


@pytest.mark.parametrize(
    ("shape", "stored", "more", "message"),
    [
        ((8, 8), (8,), {}, "per column or per row"),
        ((200, 300), (2, 3), {}, "100x100 or per block of 128x128"),
        ((4, 192), (4, 2), {}, "1x128 or per block of 1x96"),
        ((256, 512), (4, 2), {}, "no config or marker says how"),
        ((4, 8), (8,), {}, "no config or marker says how"),
        ((4, 8), (4, 1), {"weight_zero_point": int8(4, 1)}, "weight_zero_point"),
        ((4, 8), (4, 1), {"comfy_quant": marker(quarot=True)}, "unknown options quarot"),
    ],
)
def test_two_readings_or_none_are_refused(shape, stored, more, message):
    tensors = module(weight=int8(*shape), weight_scale=torch.rand(stored), **more)
    with pytest.raises(SchemeError, match=message):
        detect(checkpoint(tensors))


def test_a_rotation_is_undone_as_under_a_whole_marker():
    tensors = module(weight=int8(4, 32), weight_scale=torch.rand(4, 1))
    options = {"convrot": True, "convrot_groupsize": 16}
    whole = tensors | module(comfy_quant=marker(format="int8_tensorwise", **options))
    expected = decoded(checkpoint(whole))["layer.weight"]
    assert_decodes(checkpoint(tensors | module(comfy_quant=marker(**options))), expected)


def test_one_fp8_scale_is_comfyuis_only_under_its_marker():
    tensors = module(weight=fp8(4, 8), scale_weight=torch.rand(()))
    assert "fp8 e4m3 per tensor" in detect(checkpoint(tensors)).notes[0]
    assert detect(checkpoint(tensors | {"scaled_fp8": fp8(2)})).dialects == {"comfy"}
