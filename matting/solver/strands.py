"""Where hair reaches out from a mask.

A strand is a thin line that is nearer to the subject's colour than what lies on both sides of it.
Backgrounds have such lines too, so they count only beside a stretch of outline that many strands
leave, and only where they are denser than they are far away. Distances are in bands.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from scipy import ndimage

from .outline import Outline, Plane, blur

ROOTS, SHAFTS, FAR = (0.3, 1.0), (0.8, 2.0), (5.0, 9.0)  # rings around the mask
STRETCH = 4.5  # of outline: long enough that a lone pole or wire behind the subject is not hair
WISP = 0.1  # a thin line's alpha over that beside it
CLEAR_STRAND, FAINT_STRAND = 0.08, 0.05  # the same, as estimated from colour alone
NOISE = 0.1  # a distance between colours that is too small to divide by
CHANCE = 0.02  # the share of pixels that look like strands anywhere
# The least product of the shares of wisps at the roots and of strands at the shafts. It falls with
# this power of the share of lines far away.
HAIRY, CLUTTER_POWER = 0.28, 0.65
LEAST_DENSITY, DENSITY_PER_BAND = 0.04, 0.01  # of strands, over that of lines far away
DENSITY_PIXELS = 9
GAP_PIXELS = 5  # a gap is the least like the subject in a square of this side
GAP_CONTRAST = 0.15  # and at least this far from its colour


class Hair(NamedTuple):
    """All bool [H, W]."""

    beside: Plane  # the nearest stretch of outline is hairy
    strands: Plane  # the area outside the mask that they cover
    gaps: Plane  # pixels of bare background between them


def find_hair(pixels: Plane, alpha: Plane, outline: Outline) -> Hair:
    """Look in `pixels` [H, W, 3], with the help of a first `alpha` [H, W] around the outline."""
    contrast = np.linalg.norm(pixels - _subject_colour(pixels, alpha, outline), axis=2)
    behind = ndimage.grey_closing(contrast, 3)
    cover = (behind - contrast) / (behind + NOISE)

    wisps = outline.share(alpha - ndimage.grey_opening(alpha, 5) > WISP, ROOTS, STRETCH)
    shafts, clutter = (outline.share(cover > CLEAR_STRAND, ring, STRETCH) for ring in (SHAFTS, FAR))
    beside = (wisps + CHANCE) * (shafts + CHANCE) > HAIRY * (clutter + CHANCE) ** CLUTTER_POWER
    around = beside & ~outline.subject & (outline.distance < FAR[1])

    lines = cover > FAINT_STRAND
    excess = blur(lines, DENSITY_PIXELS) - outline.share(lines, FAR, STRETCH)
    dense = around & (excess > LEAST_DENSITY + DENSITY_PER_BAND * outline.distance)
    strands = ndimage.binary_propagation(outline.subject, mask=dense) & dense

    gaps = contrast >= np.maximum(ndimage.maximum_filter(contrast, GAP_PIXELS), GAP_CONTRAST)
    return Hair(beside, strands, gaps & around & (outline.distance > ROOTS[0]))


def _subject_colour(pixels: Plane, alpha: Plane, outline: Outline) -> Plane:
    """Return the mean colour [H, W, 3] of what is solid at the nearest stretch of outline."""
    solid = (alpha > 0.9) & outline.subject & (outline.distance < 2)
    return np.dstack([outline.mean(pixels[..., at] * solid, solid, 1.5) for at in range(3)])
