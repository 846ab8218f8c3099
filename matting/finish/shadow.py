"""A subject's real shadow on a plain backdrop, kept as translucent black.

The shadow's alpha is the share of the backdrop's brightness that is missing. So over the old
backdrop the cut-out looks like the photo, and over any other it darkens that one as much.
"""

from __future__ import annotations

import numpy as np
import torch
from torch import Tensor

from ..select.backdrop import MAX_TOLERANCE, fit_backdrop
from ..select.planes import LUMA, blurred, spread, strips, working_copy
from ..select.regions import grown, parts_with

FRINGE = 2  # pixels of the working copy around the subject that may hold some of its colour
SAMPLE_STEP = 4  # between the pixels that the backdrop is fitted to
DARKEST_BACKDROP = 0.2  # on a darker one, grain is as strong as a shadow

NO_SHADOW = "No shadow was kept, because the backdrop is not plain, or is nearly black."


def with_shadow(
    pixels: Tensor, alpha: Tensor, colours: Tensor, found: Tensor
) -> tuple[Tensor, Tensor, tuple[str, ...]]:
    """Return an alpha [H, W] and its straight colours [H, W, 3] over their shadow, and notes.

    `found` is the alpha before the matte controls. What they took off the subject is no shadow.
    """
    small = working_copy(pixels)
    covered = grown(working_copy(alpha.maximum(found)).numpy() > 0.02, FRINGE)
    sampled = np.zeros_like(covered)
    sampled[::SAMPLE_STEP, ::SAMPLE_STEP] = ~covered[::SAMPLE_STEP, ::SAMPLE_STEP]
    if not (covered.any() and sampled.any()):
        return alpha, colours, ()
    backdrop, tolerance = fit_backdrop(small.numpy(), sampled)
    lit = torch.from_numpy(backdrop).float() @ LUMA
    if tolerance > MAX_TOLERANCE or lit.median() < DARKEST_BACKDROP:
        return alpha, colours, (NO_SHADOW,)

    missing = 1 - small @ LUMA / lit.clamp(min=DARKEST_BACKDROP / 2)
    shade = blurred(spread(missing[None], torch.from_numpy(~covered)), 4)[0]
    haze = tolerance / 2 / lit.median()
    shade = torch.minimum(shade, 2 * (shade - haze)).clamp_(0, 1)
    shade *= torch.from_numpy(parts_with(shade.numpy() > 0, covered))  # a far corner is just dim

    joined, darkened = torch.empty_like(alpha), torch.empty_like(colours)
    for rows, ((below,),) in strips(*alpha.shape, shade[None]):
        own = alpha[rows]
        joined[rows] = both = own + (1 - own) * below.to(own.device)
        darkened[rows] = colours[rows] * (own / both).nan_to_num_(0).to(colours.device)[..., None]
    return joined, darkened, ()
