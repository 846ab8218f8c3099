"""Growing and shrinking bool regions and soft planes [H, W]."""

from __future__ import annotations

import math

from torch import Tensor
from torch.nn.functional import pad

# A part counts as thin when it is this many bands from the core. A square's corner is at √2.
THIN_BEYOND_BANDS = 1.5


def core_of(region: Tensor, band: int) -> Tensor:
    """Shrink a bool region by `band`, and by ever less where that would leave nothing nearby."""
    outside = ~region
    reach = math.ceil(THIN_BEYOND_BANDS * band)
    core = ~dilate(outside, band)
    while band:
        thin = region & ~dilate(core, reach)
        if not thin.any():
            break
        band //= 2
        core |= thin & ~dilate(outside, band)
    return core


def dilate(region: Tensor, radius: int) -> Tensor:
    """Grow a bool region [H, W] by a regular octagon, which is four lines one after the other."""
    slant = max(0, min(round(radius * (1 - math.sqrt(0.5))), (radius - 1) // 2))
    straight = radius - 2 * slant  # at least 1, to fill the checkerboard that the slants leave
    height, width = region.shape
    grown = pad(region, (slant,) * 4)  # room to leave the image on one slant and return on the next
    for down, right, length in (1, 1, slant), (1, -1, slant), (1, 0, straight), (0, 1, straight):
        grown = _grow_along(grown, down, right, length)
    return grown[slant : slant + height, slant : slant + width]


def _grow_along(region: Tensor, down: int, right: int, length: int) -> Tensor:
    """Grow a bool region by `length` steps both ways along a line, doubling the stride."""
    done = 0
    while done < length:
        stride = min(done + 1, length - done)
        (top, bottom), (start, end) = _overlap(down * stride), _overlap(right * stride)
        before, region = region, region.clone()
        region[top, start] |= before[bottom, end]
        region[bottom, end] |= before[top, start]
        done += stride
    return region


def _overlap(shift: int) -> tuple[slice, slice]:
    """Return two equally long slices of an axis, the second `shift` further along."""
    first, second = slice(-abs(shift) or None), slice(abs(shift), None)
    return (first, second) if shift >= 0 else (second, first)


def spread(plane: Tensor, radius: float) -> Tensor:
    """Give each pixel of float [H, W] the greatest value within a disc, so slopes move unchanged.

    Between whole radii, the two results are blended. Nothing comes in from beyond the frame.
    """
    whole = math.floor(radius)
    grown = _disc_maximum(plane, whole)
    return (
        grown if whole == radius else grown.lerp_(_disc_maximum(plane, whole + 1), radius - whole)
    )


def _disc_maximum(plane: Tensor, radius: int) -> Tensor:
    """Take the disc a pair of rows at a time, from its short outer rows to its long middle one."""
    result, along, reach = plane.clone(), plane.clone(), 0
    for down in range(radius, -1, -1):
        while reach < math.isqrt(radius**2 - down**2):
            reach += 1
            left, right = _overlap(reach)
            along[:, left].clamp_(min=plane[:, right])
            along[:, right].clamp_(min=plane[:, left])
        top, bottom = _overlap(down)
        result[top].clamp_(min=along[bottom])
        result[bottom].clamp_(min=along[top])
    return result
