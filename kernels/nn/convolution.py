"""Convolutions, above all the 3×3 behind a GroupNorm and SiLU that diffusion networks repeat."""

from __future__ import annotations

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ..buffers import empty
from ..registry import BackEnd, Call, Need, Operation, in_dtype, on_device
from . import winograd
from .group_norm import group_norm, scale_and_shift

MIN_CHANNELS = 128  # below this, transforming the patches costs more than it saves
MIN_PIXELS = 4_096  # below this, transforming the weights does


class Conv(nn.Conv2d):
    """A convolution that goes through the registry. It pads with zeros."""

    def _conv_forward(self, input: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        geometry = self.stride, self.padding, self.dilation, self.groups
        return CONVOLVE_ANY.run(Call.like(input), input, weight, bias, *geometry)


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
    shape = *x.shape[:2], *_output_sides(x, doubled)
    return CONVOLVE.run(Call(x.device, x.dtype, shape), x, conv, norm, counts, doubled)


def reference_conv3x3(
    x: Tensor, conv: nn.Conv2d, norm: nn.GroupNorm | None, counts: Tensor | None, doubled: bool
) -> Tensor:
    if norm is not None:
        x = F.silu(group_norm(x, norm, counts), inplace=True)
    return conv.forward(F.interpolate(x, scale_factor=2, mode="nearest") if doubled else x)


def winograd_conv3x3(
    x: Tensor, conv: nn.Conv2d, norm: nn.GroupNorm | None, counts: Tensor | None, doubled: bool
) -> Tensor:
    assert conv.bias is not None
    out = empty((len(x), *_output_sides(x, doubled), conv.out_channels), torch.float32)
    form = winograd.transforms(doubled)
    filters = winograd.sample_filters(conv.weight.to(x), form)
    for image, result in zip(x.permute(0, 2, 3, 1).contiguous(), out, strict=True):
        affine = None if norm is None else scale_and_shift(image, norm, counts)
        winograd.convolve(image, affine, form, filters, conv.bias.to(x), result)
    return out.permute(0, 3, 1, 2)


def _output_sides(x: Tensor, doubled: bool) -> list[int]:
    return [side * (2 if doubled else 1) for side in x.shape[2:]]


def _in_float32(x: Tensor, weight: Tensor, bias: Tensor | None, *geometry: Any) -> Tensor:
    """Most CPUs have no float16 convolution, and torch's stand-in is tens of times slower."""
    wide_bias = None if bias is None else bias.float()
    return F.conv2d(x.float(), weight.float(), wide_bias, *geometry).half()


WINOGRAD = BackEnd(
    "cpu",
    winograd_conv3x3,
    on_device("cpu"),
    in_dtype(torch.float32),
    Need(f"{MIN_CHANNELS}+ channels", lambda call: call.shape[1] >= MIN_CHANNELS),
    Need(f"{MIN_PIXELS:,}+ pixels", lambda call: call.shape[2] * call.shape[3] >= MIN_PIXELS),
    Need("gradients off", lambda call: not torch.is_grad_enabled()),
)
WIDENED = BackEnd("widened", _in_float32, on_device("cpu"), in_dtype(torch.float16))
CONVOLVE = Operation("convolve", reference_conv3x3, WINOGRAD)
CONVOLVE_ANY: Operation[..., Tensor] = Operation("convolve any size", F.conv2d, WIDENED)
