"""The subject's own colours, without the background that shows through it.

This is multi-level foreground estimation (Germer et al. 2020). From a tiny copy of the photo up to
its full size, each pixel takes the foreground and background of its neighbours, and changes them as
little as it must to mix to its own colour. It departs from the paper in two ways. A neighbour
counts by how much of that layer it shows, which lowers the error. And only the patches where the
layers meet are worked on.
"""

from __future__ import annotations

import math

import torch
from torch import Tensor
from torch.nn.functional import interpolate, max_pool2d

from ..core.progress import Progress, no_progress
from ..kernels.patches import batches, mixed_patches

ROUNDS = 2  # of smoothing on each level
SMOOTHNESS = 0.02  # how far a pixel may miss its own colour to stay near its neighbours'
LEAST_WEIGHT = 0.02  # of a neighbour that shows nothing of a layer, so that colours still spread
MEAN_SAMPLES = 128  # along the longer side, for the mean colours that the coarsest level starts at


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

    layers = _mean_colours(pixels, alpha)  # foreground and background, each [h, w, 3]
    for level, chosen in reversed(list(enumerate(mixed))):
        step = 2**level
        coarser = layers
        layers = [_enlarge(layer, alpha[::step, ::step]) for layer in coarser[: 2 if level else 1]]
        if level == 0:
            torch.where(alpha[..., None] > 0.5, pixels, layers[0], out=layers[0])
        for patches in batches(chosen, halo=ROUNDS):
            guess = torch.stack([patches.read(layer, 1 / 2) for layer in coarser])
            unmixed = _unmix(
                patches.read(pixels, step), patches.read(alpha[..., None], step), guess
            )
            for layer, colours in zip(layers, unmixed, strict=False):
                patches.write(layer, colours)
            done += guess.shape[-1]
            progress(done / total)
    progress(1.0)
    return layers[0].clamp_(0, 1)


def _mean_colours(pixels: Tensor, alpha: Tensor) -> list[Tensor]:
    step = math.ceil(max(alpha.shape) / MEAN_SAMPLES)
    pixels, alpha = pixels[::step, ::step], alpha[::step, ::step, None]
    weights = (share**4 + 1e-12 for share in (alpha, 1 - alpha))  # the purest pixels, if any
    return [(pixels * weight).sum((0, 1), keepdim=True) / weight.sum() for weight in weights]


def _enlarge(layer: Tensor, like: Tensor) -> Tensor:
    enlarged: Tensor = interpolate(layer[None].permute(0, 3, 1, 2), like.shape, mode="bilinear")
    return enlarged[0].permute(1, 2, 0).contiguous()


def _unmix(pixels: Tensor, alpha: Tensor, layers: Tensor) -> Tensor:
    """Improve `layers` [2, 3, rows, columns, patches]. Each round uses up a pixel of the halo."""
    shares = torch.stack([alpha, 1 - alpha])  # [2, 1, rows, columns, patches]
    gains = shares / (shares.square().sum(0) + SMOOTHNESS)
    weights = shares + LEAST_WEIGHT
    _fit(layers, pixels, shares, gains)
    for _ in range(ROUNDS):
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
