"""The 3×3 convolution behind a GroupNorm and SiLU, where diffusion networks spend their time."""

from __future__ import annotations

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ..buffers import empty
from ..registry import CONVOLVE
from . import winograd
from .group_norm import group_norm, scale_and_shift

MIN_CHANNELS = 128  # below this, transforming the patches costs more than it saves
MIN_PIXELS = 4_096  # below this, transforming the weights does


def conv3x3(
    x: Tensor,
    conv: nn.Conv2d,
    norm: nn.GroupNorm | None = None,
    counts: Tensor | None = None,
    doubled: bool = False,
) -> Tensor:
    """Return conv(silu(norm(x))), or conv(x) without a norm, for x [B, C, H, W].

    `conv` is 3×3 with a bias, stride 1 and padding 1. `counts` are as `group_norm` takes them.
    `doubled` repeats each row and column of the convolution's input.
    """
    _, channels, height, width = x.shape
    pays = channels >= MIN_CHANNELS and height * width * (4 if doubled else 1) >= MIN_PIXELS
    if pays and x.dtype == torch.float32 and not torch.is_grad_enabled():
        result: Tensor = CONVOLVE.run(x.device, "", x, conv, norm, counts, doubled)
        return result
    return reference_conv3x3(x, conv, norm, counts, doubled)


def reference_conv3x3(
    x: Tensor,
    conv: nn.Conv2d,
    norm: nn.GroupNorm | None = None,
    counts: Tensor | None = None,
    doubled: bool = False,
) -> Tensor:
    if norm is not None:
        x = F.silu(group_norm(x, norm, counts), inplace=True)
    return conv.forward(F.interpolate(x, scale_factor=2, mode="nearest") if doubled else x)


def winograd_conv3x3(
    x: Tensor,
    conv: nn.Conv2d,
    norm: nn.GroupNorm | None = None,
    counts: Tensor | None = None,
    doubled: bool = False,
) -> Tensor:
    assert conv.bias is not None
    sides = [side * (2 if doubled else 1) for side in x.shape[2:]]
    out = empty((len(x), *sides, conv.out_channels), torch.float32)
    form = winograd.transforms(doubled)
    filters = winograd.sample_filters(conv.weight, form)
    for image, result in zip(x.permute(0, 2, 3, 1).contiguous(), out, strict=True):
        affine = None if norm is None else scale_and_shift(image, norm, counts)
        winograd.convolve(image, affine, form, filters, conv.bias, result)
    return out.permute(0, 3, 1, 2)
