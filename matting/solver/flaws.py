"""A mask without the flaws that segmenters leave: specks, pinholes, and a gap along the frame.

Each may also be meant, as a bead, a buttonhole or a tight crop is. So its colours decide, and
where they cannot, its size does.
"""

from __future__ import annotations

import numpy as np
import torch
from scipy import ndimage
from torch import Tensor

from .cells import Cells
from .colours import Colours, evaluate, terms_of

SUSPECT_SHARE = 0.01  # of the largest part: a smaller part or hole may be a flaw
DOUBTFUL_SHARE = 0.0004  # at this size, it is as likely to be one as not
FRAME_GAP = 4  # units: a segmenter's mask has one value for so many
COLOUR_REACH = 16  # units
SAMPLE_STEP = 5  # one pixel in so many teaches the colours
STRONGEST_VOTE = 4.0  # log odds, so that a few odd pixels do not outvote the rest


def without_flaws(pixels: Tensor, subject: Tensor, unit: float) -> Tensor:
    """Return bool [H, W] for `pixels` [H, W, 3] and a bool `subject` [H, W] that is not empty."""
    suspects, odds = _suspects(subject.numpy(), round(FRAME_GAP * unit))
    is_suspect = torch.from_numpy(suspects > 0)
    if not is_suspect.any():
        return subject
    cells = Cells(torch.ones_like(subject))
    terms = terms_of(cells.read(pixels)[..., ::SAMPLE_STEP])
    inside = cells.read(subject ^ is_suspect)[:, ::SAMPLE_STEP].float()
    front, back = (
        Colours.around(cells, terms, side, COLOUR_REACH * unit).log_density()
        for side in (inside, 1 - inside)
    )
    factors = (front - back)[:, cells.numbers(is_suspect)]
    for_subject = evaluate([factors], terms_of(pixels[is_suspect][..., None])).flatten()
    for_subject.clamp_(-STRONGEST_VOTE, STRONGEST_VOTE)
    against_mask = for_subject.where(~subject[is_suspect], -for_subject).numpy()
    numbers = suspects[is_suspect.numpy()]
    votes = np.bincount(numbers, against_mask + odds[numbers], len(odds))
    return subject ^ torch.from_numpy((votes > 0)[suspects])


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
    return numbers * (shares < SUSPECT_SHARE)[numbers], np.log(DOUBTFUL_SHARE / shares)
