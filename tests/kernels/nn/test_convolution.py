import copy
import random

import pytest
import torch
import torch.nn.functional as F
from torch import nn

from weightsmith.kernels.nn import convolution, group_norm, winograd
from weightsmith.kernels.registry import Call


def exact(x, conv, norm, doubled=False):
    x = x.double() if norm is None else F.silu(copy.deepcopy(norm).double()(x.double()))
    if doubled:
        x = x.repeat_interleave(2, 2).repeat_interleave(2, 3)
    return copy.deepcopy(conv).double()(x).float()


@pytest.mark.parametrize("doubled", [False, True])
@pytest.mark.parametrize("seed", range(30))
@torch.no_grad()
def test_winograd_equals_torch_in_float64(seed, doubled, monkeypatch):
    rng = random.Random(seed)
    torch.manual_seed(seed)
    monkeypatch.setattr(winograd, "STRIP_TILES", rng.choice((1, 7, 256)))
    x = torch.randn(rng.randint(1, 2), 12, rng.randint(1, 40), rng.randint(1, 40)) + 2
    conv = nn.Conv2d(12, rng.randint(1, 20), 3, padding=1)
    norm = nn.GroupNorm(3, 12) if seed % 3 else None
    if norm:
        norm.weight.normal_(), norm.bias.normal_()
    before = x.clone()
    for path in (convolution.winograd_conv3x3, convolution.reference_conv3x3):
        actual = path(x, conv, norm, None, doubled)
        torch.testing.assert_close(actual, exact(x, conv, norm, doubled), atol=2e-5, rtol=0)
    assert torch.equal(x, before)


@pytest.mark.parametrize("channels", [32, 128])
@torch.no_grad()
def test_a_nearly_flat_image_keeps_its_variance(channels):
    torch.manual_seed(0)
    x = (5 + 0.01 * torch.randn(1, 128, 128, channels)).permute(0, 3, 1, 2)  # channels last
    conv, norm = nn.Conv2d(channels, 4, 3, padding=1), nn.GroupNorm(32, channels, 1e-6)
    actual = convolution.conv3x3(x, conv, norm)
    torch.testing.assert_close(actual, exact(x, conv, norm), atol=2e-4, rtol=0)


@pytest.mark.parametrize("path", [convolution.winograd_conv3x3, convolution.reference_conv3x3])
@torch.no_grad()
def test_a_pixel_that_counts_for_many_weighs_as_its_copies_would(path, monkeypatch):
    monkeypatch.setattr(group_norm, "STRIP_VALUES", 100)
    torch.manual_seed(0)
    x = torch.randn(2, 12, 7, 9)
    x[:, :, 4:] += 3
    rows = torch.tensor([1, 1, 1, 1, 1, 1, 50])
    conv, norm = nn.Conv2d(12, 5, 3, padding=1), nn.GroupNorm(3, 12)
    actual = path(x, conv, norm, rows[:, None].expand(7, 9).float(), False)
    expected = exact(x.repeat_interleave(rows, 2), conv, norm)
    torch.testing.assert_close(actual[:, :, :6], expected[:, :, :6], atol=2e-5, rtol=0)


@torch.no_grad()
def test_a_bad_call_leaves_the_fast_convolution_on():
    x = torch.randn(1, 128, 64, 64)
    with pytest.raises(RuntimeError, match="channels"):
        convolution.conv3x3(x, nn.Conv2d(64, 4, 3, padding=1))
    assert convolution.CONVOLVE.back_end_for(Call.like(x)) is convolution.WINOGRAD
