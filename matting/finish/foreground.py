"""The subject's own colours, without the background that shows through it.

This is multi-level foreground estimation (Germer et al. 2020). From a tiny copy of the photo up to
its full size, each pixel takes the foreground and background of its neighbours, and changes them as
little as it must to mix to its own colour. It departs from the paper in three ways:

- A pixel counts for a layer by the square of its share in it.
- Cameras, JPEG and video store hue at a lower resolution, so at a sharp edge the background's
  bleeds in. As far as the photo shows signs of that, hue is trusted less there than brightness.
- Only the patches where the layers meet are worked on.
"""

from __future__ import annotations

import torch
from torch import Tensor
from torch.nn.functional import max_pool2d

from ...core.progress import Progress, no_progress
from ...kernels.buffers import empty
from ...kernels.image.patches import SIDE, Patches, batches, mixed_patches, spread_sample

ROUNDS = (1, 2, 4, 6)  # of smoothing, from the full size down; the last holds for all smaller ones
SMOOTHNESS = 0.05  # how far a pixel may miss its own colour to stay near its neighbours'
EDGE_DOUBT_OF_BRIGHTNESS, EDGE_DOUBT_OF_HUE = 0.4, 15.0  # added to that, per unit of sharpness
CRISP_HUE, BLED_HUE = 0.9, 0.6  # share of its contrast in fine detail: lossless 1, JPEG 0.3 to 0.5
LEAST_BLEED = 0.15  # of that doubt is kept for a crisp photo, against noise
LEAST_WEIGHT = 0.001  # of a neighbour that shows nothing of a layer, so that colours still spread
COARSEST_PATCHES = 16  # with fewer, a level can miss the rim of a glass and take a wrong colour
STRIP_ROWS = 64  # enlarged at a time, to stay in cache


def estimate_foreground(pixels: Tensor, alpha: Tensor, progress: Progress = no_progress) -> Tensor:
    """Return the straight colours [H, W, 3] under `alpha` [H, W], all float32 in 0..1.

    Where alpha is 1 they are the photo's. Where it is 0 they continue the subject's, so that
    blurring or resizing the cut-out brings no background back.
    """
    pixels, alpha = pixels.contiguous(), alpha.contiguous()
    mixed = [mixed_patches(alpha)]  # for each level, from the finest
    if not mixed[0].any():  # all 0 or all 1
        progress(1.0)
        return pixels.clone()
    while mixed[-1].sum() > COARSEST_PATCHES:
        mixed.append(max_pool2d(mixed[-1][None].float(), 2, ceil_mode=True)[0] > 0)
    total, done = sum(int(chosen.sum()) for chosen in mixed), 0

    sample = spread_sample(mixed[0], halo=2)
    sampled = sample.read(pixels), sample.read(alpha[..., None])
    bleed = _bleed(*sampled)
    size = alpha[:: 2 ** len(mixed), :: 2 ** len(mixed)].shape
    layers: list[Tensor] = [colour.repeat(*size, 1) for colour in _flat_colours(*sampled)]
    for level, chosen in reversed(list(enumerate(mixed))):
        step, coarser = 2**level, layers
        wanted = coarser if level else coarser[:1]  # the background is only a means
        layers = [_double(layer, *alpha[::step, ::step].shape) for layer in wanted]
        if level == 0:
            _copy_solid(pixels, alpha, layers[0])
        for patches in batches(chosen, halo=ROUNDS[min(level, len(ROUNDS) - 1)]):
            guess = patches.read_doubled(coarser)
            opacity, sharpness = _read_alpha(patches, alpha[..., None], step)
            unmixed = _unmix(patches.read(pixels, step), opacity, sharpness.mul_(bleed), guess)
            for layer, colours in zip(layers, unmixed, strict=False):
                patches.write(layer, colours)
            done += guess.shape[-1]
            progress(done / total)
    return layers[0]


def _bleed(pixels: Tensor, alpha: Tensor) -> float:
    """Tell from some patches whether hue is softer than the alpha: from `LEAST_BLEED` to 1."""

    def contrast(spacing: int) -> float:
        """Return how much the hue's detail of this width changes with the alpha's."""
        spaced = both[:, ::spacing, ::spacing]
        detail = _neighbour_sum(spaced) - 4 * spaced[:, 1:-1, 1:-1]
        moments = (detail * detail[3]).sum((1, 2))  # [4, patches]
        return float(moments[:3].abs().sum() / (moments[3].sum() + 1e-12))

    both = torch.cat([pixels - _luma(pixels), alpha])
    kept = contrast(1) / (contrast(2) + 1e-12)
    return min(1.0, max(LEAST_BLEED, (CRISP_HUE - kept) / (CRISP_HUE - BLED_HUE)))


def _flat_colours(pixels: Tensor, alpha: Tensor) -> Tensor:
    """Return [2, 3] from some patches: one foreground and one background colour to start from."""
    colours, alpha = pixels.flatten(1), alpha.flatten(1)
    weights = torch.cat([alpha, 1 - alpha]) ** 4 + 1e-12  # the purest pixels of each
    weights /= weights.sum(1, keepdim=True)
    means, opacity = ((weights[:, None] * values).sum(2) for values in (colours, alpha))
    # Even those may be mixtures, so follow the line through their means to alpha 1 and 0.
    span = opacity[0] - opacity[1]
    slope = (means[0] - means[1]) * span / (span.square() + 0.01)
    return (means + torch.stack([1 - opacity[0], -opacity[1]]) * slope).clamp_(0, 1)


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


def _read_alpha(patches: Patches, alpha: Tensor, step: int) -> tuple[Tensor, Tensor]:
    """Return the alpha, and its sharpness at full size: squared steps to the four neighbours."""
    centre = patches.read(alpha, step)
    sharpness = torch.zeros_like(centre)
    for down, right in ((-1, 0), (1, 0), (0, -1), (0, 1)):
        difference = patches.read(alpha, step, down, right).sub_(centre)
        sharpness.addcmul_(difference, difference)
    return centre, sharpness


def _unmix(pixels: Tensor, alpha: Tensor, sharpness: Tensor, layers: Tensor) -> Tensor:
    """Improve `layers` [2, 3, rows, columns, patches]. Each round uses up a pixel of the halo."""
    shares = torch.stack([alpha, 1 - alpha])  # [2, 1, rows, columns, patches]
    weights = shares.square()
    stiffness = (weights * shares).sum(0).add_(SMOOTHNESS)
    gains = weights / stiffness.add(sharpness, alpha=EDGE_DOUBT_OF_HUE)
    luma_gains = (weights / stiffness.add(sharpness, alpha=EDGE_DOUBT_OF_BRIGHTNESS)).sub_(gains)
    weights += LEAST_WEIGHT
    terms = [pixels, shares, gains, luma_gains]
    _fit(layers, *terms)
    while layers.shape[2] > SIDE:
        layers = _neighbour_sum(layers.mul_(weights)).div_(_neighbour_sum(weights))
        weights, *terms = (values[..., 1:-1, 1:-1, :] for values in (weights, *terms))
        _fit(layers, *terms)
    pixels, shares = terms[:2]
    layers[0].lerp_(pixels, shares[0].floor())  # the photo itself where alpha is 1
    return layers


def _fit(layers: Tensor, pixels: Tensor, shares: Tensor, gains: Tensor, luma_gains: Tensor) -> None:
    """Move both layers, in place, towards mixing to the pixels."""
    missing = pixels.addcmul(shares[0], layers[0], value=-1)
    missing.addcmul_(shares[1], layers[1], value=-1)
    layers.addcmul_(gains, missing).addcmul_(luma_gains, _luma(missing)).clamp_(0, 1)


def _luma(colours: Tensor) -> Tensor:
    """The brightness of [3, ...], as JPEG has it."""
    red, green, blue = colours.unbind()
    return (red * 0.299).add_(green, alpha=0.587).add_(blue, alpha=0.114)


def _neighbour_sum(values: Tensor) -> Tensor:
    above_and_below = values[..., :-2, 1:-1, :] + values[..., 2:, 1:-1, :]
    return above_and_below.add_(values[..., 1:-1, :-2, :]).add_(values[..., 1:-1, 2:, :])
