"""Cut-outs from other tools, which erase the background but leave its colour in the soft edge."""

from __future__ import annotations

import numpy as np
import torch
from scipy import ndimage
from torch import Tensor

from ..select.own_alpha import is_erased
from ..select.regions import Array
from .framing import area_of

WINDOW = 7  # the side of the square in which colour is taken to follow alpha along a line
LEAST_WEIGHT = 0.02  # of a solid pixel, so that an edge one pixel wide still gives a line
LEAST_VARIANCE = 1e-3  # of alpha in a window; with less, the line is taken to be level
REACH = 32  # pixels around the subject, beyond which the background no longer matters


def with_background(pixels: Tensor, alpha: Tensor) -> Tensor:
    """Return pixels [H, W, 3] with a guess at the background in place of an erased one.

    Un-mixing would otherwise take the eraser's black or white for the background. The edge's
    colours are followed outwards to where alpha would be 0, so a clean edge stays as it is.
    """
    if alpha.all() or not alpha.any() or not is_erased(pixels, alpha):
        return pixels
    area = area_of(alpha > 0, REACH)
    colours, opacity = pixels[area].cpu().numpy(), alpha[area].cpu().numpy()[..., None]
    hidden = opacity[..., 0] == 0
    nearest = ndimage.distance_transform_edt(hidden, return_distances=False, return_indices=True)
    rows, columns = nearest[:, hidden]
    weights = ((1 - opacity) ** 2 + LEAST_WEIGHT) * (opacity > 0)

    def total(values: Array) -> Array:
        sums: Array = ndimage.uniform_filter(values, (WINDOW, WINDOW, 1))[rows, columns]
        return sums

    weight = total(weights)
    mean_alpha, mean_square, mean_colour, mean_product = (
        total(weights * values) / weight
        for values in (opacity, opacity**2, colours, opacity * colours)
    )
    variance = mean_square - mean_alpha**2 + LEAST_VARIANCE
    slope = (mean_product - mean_alpha * mean_colour) / variance
    guess = np.clip(mean_colour - slope * mean_alpha, 0, 1)
    restored = pixels.clone()
    restored[area][torch.from_numpy(hidden).to(pixels.device)] = torch.from_numpy(guess).to(pixels)
    return restored
