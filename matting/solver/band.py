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
from torch.nn.functional import pad

from ...kernels.image.morphology import dilate
from ...kernels.solve.tiles import halve
from .cells import Cells
from .colours import CHANNELS, Colours, evaluate, terms_of
from .pyramid import doubled

ROUNDS = 3
FURTHEST = 80  # from the outline; beyond it the mask is kept


class Sampling(NamedTuple):
    """Which pixels teach the colours of one side."""

    depth: float  # from the outline, at which a pixel counts half
    reach: float  # from the cell in question
    shading: float  # the share by which the light on them may vary, as in a shadow


# Hair fills a mask's rim with mixed colours, so the first round takes the subject's from deep in.
FIRST_FRONT, FIRST_BACK = Sampling(24, 96, 0.24), Sampling(6, 3, 0.1)
FRONT, BACK = Sampling(1.5, 5, 0), Sampling(14, 20, 0.1)
PURITY = 8  # later, a pixel counts by this power of its chance of being pure

MIX_SPREAD, MIX_LINE = 0.15, 0.021  # a mix varies by this much of each side, and of their distance
GAIN = 1.4  # makes up for the regression's leaning to one half
COLOUR_WEIGHT = 1.6  # of the colours' log odds, against the distance's
# The log odds of the other side and of a mix fall by this much for each e-fold of distance.
OTHER_SIDE_FALL, MIX_FALL = 6.0, 2.8
SURE = 30  # log odds are cut here, before their powers leave float32's fast range

# A stretch of outline is off by the area that its colours contradict, over its length. Fine detail
# there counts the most, because it is hair, and the odds for hair must reach further than it does.
STRETCH = 48
FIRST_ERROR, LEAST_ERROR = 1.8, 0.15
PLAIN, FINE, GROWTH = 0.5, 2.6, 1.35
APART = 5.0  # variances between the two sides' colours, at which a contradiction counts half

PULL = 1e-3  # towards the guess; less where the pixel or those around it are in doubt
NEIGHBOURS = 2.5  # the weight of their doubt
KNOWN_PULL = 0.7  # from here on, solving would change nothing
FAINT, SOFT_MARGIN = 0.05, 5  # nor would it more than so many pixels from a soft guess


class Band(NamedTuple):
    """All [H, W]."""

    guess: Tensor  # at the alpha; 0 or 1 where that is known
    pull: Tensor  # how firmly it is held
    unknown: Tensor  # bool


def find_band(pixels: Tensor, subject: Tensor, unit: float) -> Band:
    """Examine `pixels` [H, W, 3] around a bool `subject` [H, W] that is neither empty nor full."""
    outline = dilate(subject, 1) & dilate(~subject, 1)
    distances = _distances(outline)
    cells = Cells(distances < FURTHEST * unit)
    guess, pull = _guess_and_pull(
        cells, cells.read(pixels), cells.read(subject), cells.read(distances), unit
    )
    guess = cells.written(guess, subject)
    pull = cells.written(pull, KNOWN_PULL)
    soft = dilate(guess > FAINT, SOFT_MARGIN) & dilate(guess < 1 - FAINT, SOFT_MARGIN)
    unknown = soft & (pull < KNOWN_PULL)

    # A doubt that does not reach the outline is a pattern on the subject, or a thing behind it.
    rounded = guess.round()
    doubtful = touching(unknown | (rounded != subject), outline)
    unknown &= doubtful
    return Band(guess.where(unknown, rounded.where(doubtful, subject)), pull, unknown)


def touching(region: Tensor, other: Tensor) -> Tensor:
    """Keep the parts of a bool region [H, W] that overlap another."""
    parts, count = ndimage.label(region.numpy(), np.ones((3, 3)))
    is_kept = np.bincount(parts[(region & other).numpy()], minlength=count + 1) > 0
    return torch.from_numpy(is_kept[parts])


def _distances(outline: Tensor) -> Tensor:
    """Return each pixel's distance from a bool outline: exact up to 1, and then within a pixel."""
    halved = torch.from_numpy(ndimage.distance_transform_edt(~halve(outline).numpy())).float()
    distances = doubled(halved.mul_(2).add_(0.4).clamp_(min=2), outline.shape)
    return distances.masked_fill_(dilate(outline, 1), 1.1).masked_fill_(outline, 0)


def _guess_and_pull(
    cells: Cells, pixels: Tensor, inside: Tensor, distances: Tensor, unit: float
) -> tuple[Tensor, Tensor]:
    """Return the guess and the pull. `pixels` is [cells, 64, 3], and all else [cells, 64]."""
    terms, mask, depth = terms_of(pixels), inside.float(), (distances + 0.5) / unit
    outside, cubed = 1 - mask, depth**3

    def colours(sampling: Sampling, weights: Tensor) -> Colours:
        weights = (cubed + sampling.depth**3).reciprocal_().mul_(cubed).mul_(weights)
        return Colours.around(cells, terms, weights, sampling.reach * unit).shaded(sampling.shading)

    def along_outline(amounts: Tensor) -> Tensor:
        return cells.total(amounts, STRETCH * unit)

    back = colours(FIRST_BACK, outside)
    # The less a pixel looks like the background, the less of that is mixed into it.
    contrast = (terms[:, CHANNELS] - back.mean.T[..., None]).square_().sum(1)
    contrast.add_(1e-3).sqrt_().mul_(mask)
    front, error = colours(FIRST_FRONT, contrast), depth.new_tensor(FIRST_ERROR)
    chances = _weigh(terms, front, back, mask, depth / error)
    length = (along_outline(mask * (distances == 0)) + 0.01) * unit
    off_outline = (depth > 2).float() * FINE
    for _ in range(ROUNDS - 1):
        change = chances.guess - mask
        trust = 1 / (1 + (APART / chances.apart) ** 2)
        detail = cells.blurred(change).sub_(change).abs_().mul_(off_outline).mul_(trust)
        strands, gaps = along_outline(detail * outside), along_outline(detail * mask)
        # Gaps with no strands beyond them are a pattern on a solid surface.
        area = PLAIN * along_outline(change.abs_().mul_(trust)) + strands + gaps.minimum(strands)
        error = (area / length + LEAST_ERROR) ** GROWTH
        front = colours(FRONT, _purity(chances.solid).mul_(contrast))
        back = colours(BACK, _purity(chances.clear).mul_(outside))
        chances = _weigh(terms, front, back, mask, depth / error)

    doubt = 1 - torch.maximum(chances.clear, chances.solid)
    doubt.add_(cells.blurred(doubt), alpha=NEIGHBOURS).add_(1e-4)
    return chances.guess, PULL / doubt.mul_(error.square())


class _Chances(NamedTuple):
    """All [cells, 64], or [cells, 1]."""

    clear: Tensor  # the chances of the three kinds
    mixed: Tensor
    solid: Tensor
    guess: Tensor  # the expected alpha
    apart: Tensor  # the squared distance between the two sides' colours, in their variances


def _weigh(
    terms: Tensor, front: Colours, back: Colours, mask: Tensor, errors_away: Tensor
) -> _Chances:
    """Weigh each pixel's colour against its distance from the outline, given in `errors_away`."""
    line = front.mean - back.mean
    covariance = MIX_SPREAD * (front.covariance + back.covariance) + MIX_LINE * line * line[:, None]
    mix = Colours(back.mean + line / 2, covariance)
    slope = MIX_LINE * mix.divide(line)  # of a mixed pixel's alpha on its colour
    explained = (slope * line).sum(0)[:, None]
    regression = GAIN * pad(torch.cat([-(slope * mix.mean).sum(0)[None], slope]), (0, 0, 0, 6))
    densities = [COLOUR_WEIGHT * kind.log_density() for kind in (back, mix, front)]
    clear, mixed, solid, share = evaluate([*densities, regression], terms)

    far = errors_away.log1p()
    leaning = (mask - 0.5).mul_(far).mul_(2 * OTHER_SIDE_FALL).clamp_(-SURE, SURE).sigmoid_()
    against = far.mul_(MIX_FALL).sub_(mixed)  # a mix's odds are the yardstick
    clear, solid = ((odds + against).clamp_(-SURE, SURE).exp_() for odds in (clear, solid))
    mixed = (clear.mul_(1 - leaning) + solid.mul_(leaning)).add_(1).reciprocal_()
    clear, solid = clear.mul_(mixed), solid.mul_(mixed)
    share = leaning.sub_(0.5).mul_((1 - GAIN * explained).clamp_(min=0)).add_(share).add_(0.5)
    apart = explained / (1 - explained).clamp(min=1e-4) * (MIX_SPREAD / MIX_LINE)
    return _Chances(clear, mixed, solid, share.clamp_(0, 1).mul_(mixed).add_(solid), apart)


def _purity(chance: Tensor) -> Tensor:
    return (chance + 0.01).log_().mul_(PURITY).clamp_(min=-SURE).exp_()
