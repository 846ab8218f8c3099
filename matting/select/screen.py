"""A green or blue screen: its colour, where it is bare, and what it looks like behind the subject.

Folds and shadows change a screen's brightness but hardly its saturation, and uneven light changes
that only slowly. So the screen is bare where it is as saturated as it gets nearby, and smooth.
Lengths are pixels of the working copy.
"""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np
import torch
from scipy import ndimage
from torch import Tensor

from ...core.errors import MattingError
from .planes import blurred, resized, spread
from .regions import Array, grown, parts_with, rim, shrunk

GREENS, BLUES = (70, 165), (200, 255)  # the hues that `auto` looks for, in degrees
HUE_TOLERANCE = 20  # degrees that a screen strays from its own hue
NAMED_HUE_TOLERANCE = 35  # and from a named colour's: few blue screens are #0000ff
LEAST_SATURATION, LEAST_CHROMA = 0.3, 0.08  # less is a tinted wall, or too dark to have a hue
LEAST_EXCESS = 0.15  # of a screen that `auto` accepts. Foliage and haze have less
LEAST_SHARE, LEAST_NAMED_SHARE = 0.1, 0.03  # of the frame must be bare screen
MAX_ROUGHNESS = 0.05  # the grain of a screen, as a share of its excess. Grass has more
DARK = 0.05  # added to the brightness, so that noise in black has no saturation
PALER = 0.08  # the share of its saturation that bare screen may lack, beside its noise
LIGHT_CELLS = (4, 4, 4, 16, 16)  # across the frame, in each round of fitting the saturation
SPECK = 2e-4  # of the frame: less bare screen may be its reflection in the subject
GENTLE = 0.003  # a change in tint per pixel that is light, and not an edge
DETAIL = 0.025  # the least change in the screen, as a share of it, that may be a hair


@dataclass(frozen=True, eq=False)
class Screen:
    colour: Tensor
    """[3]: its typical colour."""
    axes: Tensor
    """[2, 3]: towards its hue, and across it. For pure green, G - (R+B)/2 and (R-B)/2."""
    pure_axes: Tensor
    """The same for the nearest pure hue, by which yellow and teal hold no green at all."""
    bare: Tensor
    """bool [h, w]: where nothing is in front of it."""
    plate: Tensor
    """[3, h, w]: the screen without the subject."""


def find_screen(pixels: Tensor, named: Tensor | None, held: Tensor) -> Screen:
    """Find in [3, h, w] the screen nearest to a colour [3], or else a green or blue one.

    The bool region `held` [h, w] is known to be the subject.
    """
    smooth = blurred(pixels, 2)
    hue = hue_of(smooth)
    colour = _commonest_colour(smooth * ~held, hue, named)
    own_hue = float(hue_of(colour))
    axes, pure_axes = _axes(own_hue), _axes(_nearest_pure(own_hue))
    level, typical = excess(smooth, axes), float(excess(colour, axes))
    saturation = saturation_of(smooth, axes)
    likely = ~held & (hue_distance(hue, own_hue) < HUE_TOLERANCE)
    likely &= saturation > 0.6 * saturation_of(colour, axes)
    if not likely.any() or (named is None and excess(colour, pure_axes) < LEAST_EXCESS):
        raise _no_screen(named)

    detail = (level - blurred(level[None], 8)[0]).abs_()
    grain = float(detail[likely].median())
    if grain > MAX_ROUGHNESS * typical:
        raise _no_screen(named)
    is_rough = (detail > max(6 * grain, DETAIL * typical)).numpy()
    bare = likely = likely & torch.from_numpy(~grown(is_rough, 1) & shrunk(likely.numpy(), 2))
    for cells in LIGHT_CELLS:
        nearby = resized(spread(saturation[None], bare, _halvings(bare, cells)), bare.shape)[0]
        bare = likely & (saturation > (1 - PALER - 2 * grain / typical) * nearby)
    bare = torch.from_numpy(parts_with(bare.numpy(), bare.numpy(), SPECK * bare.numel()))
    if bare.float().mean() < (LEAST_SHARE if named is None else LEAST_NAMED_SHARE):
        raise _no_screen(named)
    related = (hue_distance(hue, own_hue) < 2 * HUE_TOLERANCE) & (level > typical / 5) & ~held
    bare |= _faded(smooth, related.numpy() & ~grown(is_rough, 1), bare.numpy())
    return Screen(colour, axes, pure_axes, bare, spread(pixels, bare))


def excess(colours: Tensor, axes: Tensor) -> Tensor:
    """Return how far [3, ...] leans to the screen's hue. For green, this is G - max(R, B)."""
    both: Tensor = torch.tensordot(axes, colours, 1)
    return both[0] - both[1].abs()


def saturation_of(colours: Tensor, axes: Tensor) -> Tensor:
    """Return the excess of [3, ...] as a share of its brightness. A shadow leaves it alone."""
    return excess(colours, axes) / (colours.amax(0) + DARK)


def hue_of(colours: Tensor) -> Tensor:
    """Return the hue of [3, ...] in degrees: red is 0, green 120 and blue 240."""
    red, green, blue = colours
    return torch.atan2(math.sqrt(3) * (green - blue), 2 * red - green - blue).rad2deg() % 360


def hue_distance(hue: Tensor, other: float) -> Tensor:
    return ((hue - other + 180) % 360 - 180).abs()


def _faded(pixels: Tensor, related: Array, bare: Array) -> Tensor:
    """Mark where other light changes the screen's colour, from the frame in and with no edge."""
    tints = blurred(pixels / (pixels.amax(0) + DARK), 8).numpy()
    slope = ndimage.morphological_gradient(tints, (1, 3, 3)).max(0) / 2
    even = shrunk(related & (slope < GENTLE + 2 * np.median(slope[bare])), 2) & ~bare
    faded = parts_with(even, rim(even.shape)) & parts_with(even, grown(bare, 1))
    return torch.from_numpy(faded)


def _commonest_colour(pixels: Tensor, hue: Tensor, named: Tensor | None) -> Tensor:
    """Return the median of the vivid pixels around the commonest hue that a screen may have."""
    brightness = pixels.amax(0)
    chroma = brightness - pixels.amin(0)
    vivid = chroma > (LEAST_SATURATION * brightness).clamp_(min=LEAST_CHROMA)
    if named is None:
        vivid &= (hue > GREENS[0]) & (hue < GREENS[1]) | (hue > BLUES[0]) & (hue < BLUES[1])
    else:
        vivid &= hue_distance(hue, float(hue_of(named))) < NAMED_HUE_TOLERANCE
    if not vivid.any():
        raise _no_screen(named)
    votes = torch.bincount(hue[vivid].long() % 360, chroma[vivid].square(), 360)
    peak = ndimage.gaussian_filter1d(votes.numpy(), HUE_TOLERANCE / 4, mode="wrap").argmax()
    return pixels[:, vivid & (hue_distance(hue, float(peak)) < HUE_TOLERANCE / 2)].median(1).values


def _nearest_pure(hue: float) -> float:
    """Red, green and blue each take 100 degrees of hue, since no dye is pure."""
    primary = round(hue / 120) * 120
    return primary if abs(hue - primary) <= 50 else round(hue / 60) * 60


def _axes(hue: float) -> Tensor:
    angles = torch.deg2rad(hue - torch.tensor([0.0, 120, 240]))
    return torch.stack([angles.cos(), angles.sin() / math.sqrt(3)])


def _halvings(plane: Tensor, cells: int) -> int:
    """Return how often to halve [h, w] to leave about this many cells along its longer side."""
    return max(0, round(math.log2(max(plane.shape) / cells)))


def _no_screen(named: Tensor | None) -> MattingError:
    otherwise = "leave the key out and use a mask or the segmenter."
    if named is None:
        return MattingError(
            "The image has no green or blue screen.",
            f"If it has a small or dull one, give its colour as the key. If not, {otherwise}",
        )
    return MattingError("The image has no screen in the key's colour.", f"Try auto, or {otherwise}")
