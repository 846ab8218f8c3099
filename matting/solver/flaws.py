"""A mask without the flaws that segmenters leave: specks, pinholes, and a gap along the frame.

Each may also be meant, as a bead, a buttonhole or a tight crop is. So its colours decide, and
where they cannot, its size does.
"""

from __future__ import annotations

import math

import numpy as np
import torch
from scipy import ndimage
from torch import Tensor

from .cells import SIDE, Cells
from .colours import Colours, terms_of

SUSPECT_SHARE = 0.01  # of the largest part: a smaller part or hole may be a flaw
DOUBTFUL_SHARE = 0.0004  # at this size, it is as likely to be one as not
FRAME_GAP = 4  # units: a segmenter's mask has one value for so many
COLOUR_REACH = 16  # units
SAMPLE_STEP = 2.5  # units between the pixels that teach the colours
OWN_COLOUR = 0.0  # the log density of a colour that neither side has: any, but a rare one
STRONGEST_VOTE = 4.0  # log odds, so that a few odd pixels do not outvote the rest
STRONGEST_ODDS = 3.0  # from size, so that clear colours prevail


def without_flaws(pixels: Tensor, subject: Tensor, unit: float) -> Tensor:
    """Return bool [H, W] for `pixels` [H, W, 3] and a bool `subject` [H, W] that is not empty."""
    suspects, odds = _suspects(subject.numpy(), round(FRAME_GAP * unit))
    at = np.nonzero(suspects)
    if not len(at[0]):
        return subject
    step = max(1, round(SAMPLE_STEP * unit))
    reach = COLOUR_REACH * unit / step
    is_trusted = torch.from_numpy(suspects[::step, ::step] == 0)
    cells = Cells(torch.ones_like(is_trusted))
    terms, inside = terms_of(cells.read(pixels[::step, ::step])), subject[::step, ::step]
    front, back = (
        Colours.around(cells, terms, cells.read(side & is_trusted).float(), reach)
        for side in (inside, ~inside)
    )
    rows, columns = (places // (SIDE * step) for places in at)
    cell = rows * math.ceil(inside.shape[1] / SIDE) + columns
    terms = terms_of(pixels[at][None])[0]
    as_front, as_back = ((side.log_density()[:, cell] * terms).sum(0) for side in (front, back))
    own, other = as_front.where(subject[at], as_back), as_back.where(subject[at], as_front)
    against_mask = (other - own.clamp_(min=OWN_COLOUR)).clamp_(-STRONGEST_VOTE, STRONGEST_VOTE)
    numbers = suspects[at]
    votes = np.bincount(numbers, against_mask.numpy() + odds[numbers], len(odds))
    mended = subject.clone()
    mended[at] ^= torch.from_numpy(votes[numbers] > 0)
    return mended


def _suspects(subject: np.ndarray, gap: int) -> tuple[np.ndarray, np.ndarray]:
    """Number the possible flaws from 1, and give for each number the log odds that it is one."""
    framed = subject.copy()
    if min(subject.shape) > 2 * gap:
        framed |= np.pad(subject[gap:-gap, gap:-gap], gap, "edge")
    parts, part_count = ndimage.label(subject, np.ones((3, 3)))
    holes, hole_count = ndimage.label(~framed)
    strips, _ = ndimage.label(framed & ~subject)
    numbers = parts + (holes + part_count) * ~framed
    numbers += (strips + part_count + hole_count) * (strips > 0)

    areas = np.bincount(numbers.ravel()).clip(min=1)
    shares = areas / areas[1 : part_count + 1].max()
    shares[1 + part_count + hole_count :] = DOUBTFUL_SHARE / np.e  # a strip of any length
    odds = np.log(DOUBTFUL_SHARE / shares).clip(-STRONGEST_ODDS, STRONGEST_ODDS)
    return numbers * (shares < SUSPECT_SHARE)[numbers], odds
