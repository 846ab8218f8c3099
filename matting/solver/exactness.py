"""Where a mask is right as it is.

On a hard edge in clutter or in a JPEG, solving can only blur an exact mask. Of two alphas, the
better is the one whose steps line up with the steps in the photo's brightness. Hue has no say,
because cameras and JPEG store it blurred.
"""

from __future__ import annotations

import torch
from torch import Tensor

from ...kernels.image.morphology import dilate
from ..select.planes import LUMA, ramp
from .cells import Cells, tent_blur

STRETCH = 160  # units of outline that are judged together
# The mask's fit as a share of the solved alpha's, where it counts as rough and as exact. That alpha
# is made from the photo and fits even its noise, so a mask that comes close is the better one.
HARD_MASK, SOFT_MASK = (0.8, 0.92), (0.92, 0.96)
CLEAN = (0.97, 0.99)  # a solved alpha that fits this much of all the steps has no noise to follow


def exactness(pixels: Tensor, mask: Tensor, alpha: Tensor, unit: float, is_soft: bool) -> Tensor:
    """Return [H, W]: 1 where `mask` fits `pixels` [H, W, 3] as well as `alpha`, and 0 where not.

    A soft mask may be a network's matte, right in all but its finest detail, so that is left out.
    """
    if torch.equal(mask, alpha):
        return torch.ones_like(mask)
    planes = pixels @ LUMA.to(pixels), mask, alpha
    edges, *candidates = (_steps(tent_blur(plane) if is_soft else plane) for plane in planes)
    cells = Cells(dilate(mask != alpha, 2))

    def around(plane: Tensor) -> Tensor:
        return cells.total(cells.read(plane), STRETCH * unit) + 1e-12

    def fit(steps: Tensor) -> Tensor:
        return around(tent_blur(_dot(steps, edges)).abs_()) / around(_dot(steps, steps)).sqrt()

    own, solved = map(fit, candidates)
    share = ramp(own / solved, *(SOFT_MASK if is_soft else HARD_MASK))
    if not is_soft:
        share *= 1 - ramp(solved / around(_dot(edges, edges)).sqrt(), *CLEAN)
    return cells.written(share.repeat(1, 64), 0)


def antialiased(mask: Tensor) -> Tensor:
    """Round off the stairs of a mask [H, W] of 0 and 1, but for thin parts. Any other has none."""
    if ((mask > 0) & (mask < 1)).any():
        return mask
    smooth = tent_blur(mask).sub_(0.5).mul_(2.5).add_(0.5).clamp_(0, 1)
    return smooth.where((smooth - mask).abs_() < 0.5, mask)


def _steps(plane: Tensor) -> Tensor:
    """Return [2, H, W]: the differences to the next pixel down and to the right."""
    steps = plane.new_zeros(2, *plane.shape)
    torch.sub(plane[1:], plane[:-1], out=steps[0, :-1])
    torch.sub(plane[:, 1:], plane[:, :-1], out=steps[1, :, :-1])
    return steps


def _dot(first: Tensor, second: Tensor) -> Tensor:
    return (first[0] * second[0]).addcmul_(first[1], second[1])
