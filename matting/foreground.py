"""The subject's own colours, without the background that shows through it.

This is multi-level foreground estimation (Germer et al. 2020). From a tiny copy of the photo up to
its full size, each pixel takes the foreground and background of its neighbours, and changes them as
little as it must to mix to its own colour. It departs from the paper in two ways. A pixel
counts for a layer by the square of its share in it, in place of weights from the alpha's gradient,
which lowers the error. And only the patches where the layers meet are worked on.
"""

from __future__ import annotations

import math

import torch
from torch import Tensor
from torch.nn.functional import max_pool2d

from ..core.progress import Progress, no_progress
from ..kernels.buffers import empty
from ..kernels.patches import SIDE, batches, mixed_patches

ROUNDS = (1, 2, 4, 6)  # of smoothing, from the full size down; the last holds for all smaller ones
SMOOTHNESS = 0.005  # how far a pixel may miss its own colour to stay near its neighbours'
LEAST_WEIGHT = 0.003  # of a neighbour that shows nothing of a layer, so that colours still spread
MEAN_SAMPLES = 128  # along the longer side, for the mean colours that the coarsest level starts at
STRIP_ROWS = 64  # enlarged at a time, to stay in cache


def estimate_foreground(pixels: Tensor, alpha: Tensor, progress: Progress = no_progress) -> Tensor:
    """Return the straight colours [H, W, 3] under `alpha` [H, W], all float32 in 0..1.

    Where alpha is 1 they are the photo's. Where it is 0 they continue the subject's, so that
    blurring or resizing the cut-out brings no background back.
    """
    pixels, alpha = pixels.contiguous(), alpha.contiguous()
    mixed = [mixed_patches(alpha)]  # for each level, from the finest
    while mixed[-1].numel() > 1:
        mixed.append(max_pool2d(mixed[-1][None].float(), 2, ceil_mode=True)[0] > 0)
    total, done = max(1, sum(int(chosen.sum()) for chosen in mixed)), 0

    size = alpha[:: 2 ** len(mixed), :: 2 ** len(mixed)].shape
    layers = [colour.repeat(*size, 1) for colour in _mean_colours(pixels, alpha)]  # front, back
    for level, chosen in reversed(list(enumerate(mixed))):
        step, coarser = 2**level, layers
        wanted = coarser if level else coarser[:1]  # the background is only a means
        layers = [_double(layer, *alpha[::step, ::step].shape) for layer in wanted]
        if level == 0:
            _copy_solid(pixels, alpha, layers[0])
        for patches in batches(chosen, halo=ROUNDS[min(level, len(ROUNDS) - 1)]):
            guess = torch.stack([patches.read(layer, 1 / 2) for layer in coarser])
            samples = patches.read(pixels, step), patches.read(alpha[..., None], step)
            for layer, colours in zip(layers, _unmix(*samples, guess), strict=False):
                patches.write(layer, colours)
            done += guess.shape[-1]
            progress(done / total)
    progress(1.0)
    return layers[0]


def _mean_colours(pixels: Tensor, alpha: Tensor) -> list[Tensor]:
    step = math.ceil(max(alpha.shape) / MEAN_SAMPLES)
    pixels, alpha = pixels[::step, ::step], alpha[::step, ::step, None]
    weights = (share**4 + 1e-12 for share in (alpha, 1 - alpha))  # the purest pixels, if any
    return [((pixels * weight).sum((0, 1)) / weight.sum()).clamp_(0, 1) for weight in weights]


def _double(layer: Tensor, height: int, width: int) -> Tensor:
    """Enlarge [h, w, 3] bilinearly onto its even rows and columns.

    It works along whole rows: `interpolate` goes pixel by pixel, and takes several times as long.
    """
    columns = (torch.arange(width + 1, device=layer.device) // 2).clamp_(max=layer.shape[1] - 1)
    places = columns[:, None] * 3 + torch.arange(3, device=layer.device)
    shape = (height, width * 3)
    doubled = empty(shape, layer.dtype) if layer.is_cpu else layer.new_empty(shape)
    even, odd = doubled[::2], doubled[1::2]
    for source, target in zip(layer.split(STRIP_ROWS), even.split(STRIP_ROWS), strict=True):
        repeated = source.flatten(1).index_select(1, places.flatten())
        torch.lerp(repeated[:, :-3], repeated[:, 3:], 0.5, out=target)
    torch.lerp(even[:-1], even[1:], 0.5, out=odd[: len(even) - 1])
    odd[len(even) - 1 :] = even[-1]
    return doubled.view(height, width, 3)


def _copy_solid(pixels: Tensor, alpha: Tensor, foreground: Tensor) -> None:
    """Copy the photo into the opaque patches. One row tells for a patch that is not mixed."""
    solid = alpha[::SIDE, :, None].round().repeat(1, 1, 3)
    for row in range(SIDE):
        rows = foreground[row::SIDE]
        rows.lerp_(pixels[row::SIDE], solid[: len(rows)])


def _unmix(pixels: Tensor, alpha: Tensor, layers: Tensor) -> Tensor:
    """Improve `layers` [2, 3, rows, columns, patches]. Each round uses up a pixel of the halo."""
    shares = torch.stack([alpha, 1 - alpha])  # [2, 1, rows, columns, patches]
    weights = shares.square()
    gains = weights / (weights * shares).sum(0).add_(SMOOTHNESS)
    weights += LEAST_WEIGHT
    _fit(layers, pixels, shares, gains)
    while layers.shape[2] > SIDE:
        layers = _neighbour_sum(layers.mul_(weights)).div_(_neighbour_sum(weights))
        pixels, shares, gains, weights = (
            values[..., 1:-1, 1:-1, :] for values in (pixels, shares, gains, weights)
        )
        _fit(layers, pixels, shares, gains)
    layers[0].lerp_(pixels, shares[0].floor())
    return layers


def _fit(layers: Tensor, pixels: Tensor, shares: Tensor, gains: Tensor) -> None:
    """Move both layers, in place, so that they mix to the pixels."""
    missing = pixels.addcmul(shares[0], layers[0], value=-1).addcmul_(
        shares[1], layers[1], value=-1
    )
    layers.addcmul_(gains, missing).clamp_(0, 1)


def _neighbour_sum(values: Tensor) -> Tensor:
    above_and_below = values[..., :-2, 1:-1, :] + values[..., 2:, 1:-1, :]
    return above_and_below.add_(values[..., 1:-1, :-2, :]).add_(values[..., 1:-1, 2:, :])
