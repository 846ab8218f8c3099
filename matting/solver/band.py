"""The unknown band around a rough mask: of one width, or chosen from the image place by place.

To choose, alpha is solved for twice, in a narrow band and in a wide one. Each stretch of the
outline is then one of four kinds.

- Hairy: the band takes in the strands, and keeps the gaps between them known.
- Hard: both alphas jump. The band shrinks to the jump, wherever the mask had put it.
- Soft: the wide alpha settles well within its band, and the band follows it.
- Unclear: the wide alpha leaks into colours that both sides have. The band follows the narrow one.
"""

from __future__ import annotations

import numpy as np
import torch
from torch import Tensor

from ...kernels.morphology import core_of, dilate
from .closed_form import solve_alpha
from .outline import Outline, Plane
from .pyramid import UNKNOWN
from .strands import find_hair

NARROW, WIDE = 0.8, 1.7  # bands
STRETCH = 2  # bands of outline that are judged together
HARD_PIXELS = 1.7  # a hard edge is between 0.3 and 0.7 for fewer than this
LEAK = 0.09  # alpha that strays over a band from the mask, for each such pixel of a soft edge
# For each kind: how far from 0 or 1 an alpha still counts as that, and the margin in pixels.
HARD, SOFT, UNCLEAR, HAIR_ROOTS = (0.5, 2), (0.1, 3), (0.15, 4), (0.1, 1)
STRAND_MARGIN = 3  # pixels


def fixed_band(subject: Tensor, band: int) -> Tensor:
    """Return the trimap [H, W] with `band` unknown pixels on each side of bool `subject`'s edge."""
    trimap = torch.full_like(subject, UNKNOWN, dtype=torch.float32)
    trimap.masked_fill_(core_of(subject, band), 1)
    return trimap.masked_fill_(core_of(~subject, band), 0)


def chosen_band(pixels: Tensor, subject: Tensor, band: int) -> tuple[Tensor, Tensor]:
    """Return a trimap [H, W], and as bool the zone in which the image decided it.

    `subject` is bool [H, W], neither empty nor full. `band` is about as far as it may be off.
    """
    limits = fixed_band(subject, round(WIDE * band))
    wide = solve_alpha(pixels, limits).cpu().numpy()
    narrow = solve_alpha(pixels, fixed_band(subject, round(NARROW * band))).cpu().numpy()
    outline = Outline(subject.cpu().numpy(), band)
    hair = find_hair(pixels.detach().float().cpu().numpy(), wide, outline)
    hard, soft = _hard_and_soft(narrow, wide, outline)

    kinds = [hair.beside, hard, soft]
    roots = _sure(1 - wide * outline.subject, *HAIR_ROOTS)
    solid = [roots, _sure(1 - narrow, *HARD), _sure(1 - wide, *SOFT)]
    foreground = np.select(kinds, solid, _sure(1 - narrow, *UNCLEAR))
    faded = _sure(wide, *SOFT)
    background = np.select(kinds, [faded, _sure(narrow, *HARD), faded], _sure(narrow, *UNCLEAR))

    known = limits.cpu().numpy()
    strands = _grow(hair.strands, STRAND_MARGIN) & ~outline.subject
    background = (background | (known == 0)) & ~strands | hair.gaps
    if not background.any():  # the solver needs some
        background = known == 0
    trimap = np.select([foreground | (known == 1), background], [1, 0], UNKNOWN)
    decided = (known == UNKNOWN) | strands
    return torch.from_numpy(trimap).to(limits), torch.from_numpy(decided).to(subject)


def _hard_and_soft(narrow: Plane, wide: Plane, outline: Outline) -> tuple[Plane, Plane]:
    narrow_edge, wide_edge = (
        outline.thickness(np.abs(alpha - 0.5) < 0.2, STRETCH) for alpha in (narrow, wide)
    )
    stray = outline.thickness(np.abs(wide - outline.subject) * (outline.distance > 1), STRETCH)
    return (narrow_edge + wide_edge) / 2 < HARD_PIXELS, stray < LEAK * narrow_edge


def _sure(share: Plane, tolerance: float, margin: int) -> Plane:
    """Mark where a layer's `share` is within the tolerance of 0, and is so for a margin around."""
    return ~_grow(share > tolerance, margin)


def _grow(region: Plane, radius: int) -> Plane:
    return dilate(torch.from_numpy(region), radius).numpy()
