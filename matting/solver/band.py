"""Where a mask may be wrong, and what the colours say there.

Each pixel near the outline is background, subject, or a mix of the two. Its distance from the
outline gives the odds beforehand, and the colours that each side has nearby weigh them. This is
done in rounds. Each learns the colours from what the last one found pure, and learns from the last
one's disagreement with the mask how far off that stretch of outline is: under a pixel on a hard
edge, and tens of pixels in hair. Colours that both sides have decide nothing, so the mask stands.

Lengths are in units, which grow with the photo as a mask's errors do.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
import torch
from scipy import ndimage
from torch import Tensor
from torch.nn.functional import logsigmoid

from ...kernels.morphology import dilate
from .cells import Cells
from .colours import Colours

ROUNDS = 3
FURTHEST = 80  # from the outline; beyond it the mask is kept


class Sampling(NamedTuple):
    """Which pixels teach the colours of one side."""

    depth: float  # from the outline, at which a pixel counts half
    reach: float  # from the cell in question
    purity: float = 0  # the power of its chance of being that side alone
    shading: float = 0  # the share by which the light on them may vary


# Hair fills a mask's rim with mixed colours, so the first round takes the subject's from deep in.
FIRST_FRONT, FIRST_BACK = Sampling(40, 80, shading=0.2), Sampling(6, 8, shading=0.1)
FRONT, BACK = Sampling(0.5, 5, purity=3), Sampling(14, 32, purity=12, shading=0.1)
MIX_SPREAD, MIX_LINE = 0.16, 0.025  # a mix varies by this much of each side, and of their distance
GAIN = 1.4  # makes up for the regression's leaning to one half
COLOUR_WEIGHT = 1.65  # of the colours' log odds, against the distance's

# The log odds of the other side and of a mix fall by this much for each e-fold of distance.
OTHER_SIDE_FALL, MIX_FALL = 7.0, 2.3
MIX_ODDS, MIX_CONTAGION = 0.75, 0.33  # on the outline, and the power of its neighbours' chance

FIRST_ERROR, LEAST_ERROR, MOST_ERROR = 3.0, 0.15, 30.0  # how far off the outline is
STRETCH = 48  # of outline that is judged together
PLAIN, FINE, GROWTH = 0.5, 2.0, 1.5
# How far apart the two sides must look, in variances, for disagreement to count half. Shadows in
# a subject often pass for background, so more is asked inside.
APART_OUTSIDE, APART_INSIDE = 2.0, 12.0

# The pull towards the guess, which falls as the doubt and the outline's error rise.
PULL, DOUBT_POWER, DISTANCE_POWER, ERROR_POWER, NEIGHBOURS = 1e-3, 1.2, 0.55, 1.7, 1.8
KNOWN_PULL = 1.0  # from here on, solving would change nothing


class Band(NamedTuple):
    """All [H, W]."""

    guess: Tensor  # at the alpha; 0 or 1 where that is known
    pull: Tensor  # how firmly it is held
    unknown: Tensor  # bool


def find_band(pixels: Tensor, subject: Tensor, unit: float) -> Band:
    """Survey `pixels` [H, W, 3] around a bool `subject` [H, W] that is neither empty nor full."""
    outline = dilate(subject, 1) & dilate(~subject, 1)
    distances = torch.from_numpy(ndimage.distance_transform_edt(~outline.numpy())).float()
    cells = Cells(distances < FURTHEST * unit)
    guess, pull = _survey(
        cells, cells.read(pixels), cells.read(subject), cells.read(distances), unit
    )
    guess, pull = cells.written(guess, subject), cells.written(pull, KNOWN_PULL)

    # A doubt that does not reach the outline is a pattern on the subject, or a thing behind it.
    doubtful = touching((pull < KNOWN_PULL) | (guess.round() != subject), outline)
    unknown = doubtful & (pull < KNOWN_PULL)
    return Band(guess.where(unknown, guess.round().where(doubtful, subject)), pull, unknown)


def touching(region: Tensor, other: Tensor) -> Tensor:
    """Keep the parts of a bool region [H, W] that overlap another."""
    parts, count = ndimage.label(region.numpy(), np.ones((3, 3)))
    is_kept = np.bincount(parts[(region & other).numpy()], minlength=count + 1) > 0
    return torch.from_numpy(is_kept[parts])


def _survey(
    cells: Cells, pixels: Tensor, inside: Tensor, distances: Tensor, unit: float
) -> tuple[Tensor, Tensor]:
    """Return the guess and the pull. `pixels` is [cells, 3, 64], and all else [cells, 64]."""
    mask, depth = inside.float(), (distances + 0.5) / unit
    side = 2 * mask - 1
    length = cells.spread((mask * (distances == 0)).sum(1, keepdim=True), STRETCH * unit) + 0.01

    def colours(sampling: Sampling, weights: Tensor, chance: Tensor | float = 1.0) -> Colours:
        weights = weights * chance**sampling.purity / (1 + (sampling.depth / depth) ** 3)
        return Colours.around(cells, pixels, weights, sampling.reach * unit).shaded(
            sampling.shading
        )

    back = colours(FIRST_BACK, 1 - mask)
    telling = mask * (pixels - back.mean).square_().sum(1).add_(1e-3).sqrt_()
    front = colours(FIRST_FRONT, telling)
    error, contagion = torch.tensor(FIRST_ERROR), torch.tensor(0.0)
    for remaining in reversed(range(ROUNDS)):
        far = (depth / error).log1p_()
        for_subject = OTHER_SIDE_FALL * side * far
        mix, line = _mix(front, back)
        odds = torch.stack([c.log_density(pixels) for c in (back, mix, front)]).mul_(COLOUR_WEIGHT)
        odds[0] += logsigmoid(-for_subject)
        odds[1] += np.log(MIX_ODDS) - MIX_FALL * far + contagion
        odds[2] += logsigmoid(for_subject)
        clear, mixed, solid = odds.softmax(0)

        slope = MIX_LINE * (mix.whitening @ line).mT @ mix.whitening  # [cells, 1, 3]
        explained = (slope @ line)[:, 0]
        leaning = (1 - GAIN * explained).clamp_(min=0) * (for_subject.sigmoid() - 0.5)
        share = (GAIN * (slope @ (pixels - mix.mean))[:, 0] + leaning + 0.5).clamp_(0, 1)
        guess = solid + mixed * share
        if not remaining:
            break
        apart = explained / (1 - explained).clamp(min=1e-4) * (MIX_SPREAD / MIX_LINE)
        needed = torch.where(inside, APART_INSIDE, APART_OUTSIDE)
        change = guess - mask
        misfit = PLAIN * change.abs() + FINE * (change - cells.blurred(change)).abs() * (depth > 2)
        misfit *= apart**2 / (apart**2 + needed**2)
        error = cells.spread(misfit.sum(1, keepdim=True), STRETCH * unit) / (length * unit)
        error = 1 / ((error + LEAST_ERROR) ** -GROWTH + 1 / MOST_ERROR)
        contagion = MIX_CONTAGION * (cells.blurred(mixed) + 0.01).log_()
        front, back = colours(FRONT, telling, solid + 1e-3), colours(BACK, 1 - mask, clear + 0.01)

    doubt = 1 - torch.maximum(clear, solid)
    doubt += NEIGHBOURS * cells.blurred(doubt) + 1e-4
    return guess, PULL * (
        DISTANCE_POWER * far - DOUBT_POWER * doubt.log() - ERROR_POWER * error.log()
    ).exp_()


def _mix(front: Colours, back: Colours) -> tuple[Colours, Tensor]:
    line = front.mean - back.mean
    covariance = MIX_SPREAD * (front.covariance + back.covariance) + MIX_LINE * line * line.mT
    return Colours(back.mean + line / 2, covariance), line
