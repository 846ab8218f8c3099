"""Holding a clip's alpha still where its picture is still.

A frame's alpha becomes the mean of the middle half of its own and its neighbours' values. Like a
median, that ignores a frame whose mask slipped, and does not widen an edge that creeps along. A
neighbour counts only where its picture differs by no more than grain, and not at all after a cut.

Nothing is carried from one result to the next, so any frame can be made again from its neighbours.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from itertools import islice
from typing import TypeVar

import torch
from torch import Tensor
from torch.nn.functional import avg_pool2d, pad

from ...kernels.devices import enough_memory
from ..select.planes import ramp

REACH = 5  # neighbours on each side
CELL = 5  # pixels at half size, in which a pattern is looked for. It is out of step with JPEG's 8
# Each pair is where a place is moving for certain, and up to where it is still.
GRAINS = 4.0, 2.5  # its change, over the usual one on the subject
SHIFTS = 0.35, 0.2  # the share of its change that a small shift explains
BLOTCHES = 0.4, 0.25  # the share of its change that is left in the means of cells
FLAT = 1e-5  # a squared slope too faint to show a shift
LEAST_GRAIN, MOST_GRAIN = 0.75 / 255, 6 / 255  # in the difference of two frames at half size
OVER_BACKGROUND = 1.5  # a subject that changes more than this times its background is moving
# Another frame is of another shot if less than this is still: of the subject, or of both the
# subject and the picture.
LEAST_OF_SUBJECT, LEAST_OF_EITHER = 0.2, 0.5
SAMPLES = 20_000  # are enough for a median
SMALLER = "Make the frames smaller."

Item = TypeVar("Item")


@dataclass(frozen=True, eq=False)
class Picture:
    """What is kept of a frame to compare it with others, all float32 in 0..1."""

    colours: Tensor  # [3, h, w], at half size
    alpha: Tensor  # [H, W]

    @classmethod
    @enough_memory(SMALLER)
    def of(cls, pixels: Tensor, alpha: Tensor) -> Picture:
        return cls(avg_pool2d(pixels.permute(2, 0, 1), 2, ceil_mode=True).contiguous(), alpha)


def steadied(
    frames: Iterable[Item], picture_of: Callable[[Item], Picture]
) -> Iterator[tuple[Item, Tensor]]:
    """Yield each frame with its steady alpha, reading `REACH` frames ahead."""
    stream = ((frame, picture_of(frame)) for frame in frames)
    before: deque[Picture] = deque(maxlen=REACH)
    waiting = deque(islice(stream, REACH + 1))
    while waiting:
        frame, picture = waiting.popleft()
        yield frame, steady_alpha(picture, before, (after for _, after in waiting))
        before.appendleft(picture)
        waiting.extend(islice(stream, 1))


@enough_memory(SMALLER)
def steady_alpha(frame: Picture, before: Iterable[Picture], after: Iterable[Picture]) -> Tensor:
    """Return a frame's alpha, given up to `REACH` neighbours on each side, the nearest first."""
    neighbours = [*_same_shot(frame, before), *_same_shot(frame, after)]
    unsettled = torch.zeros_like(frame.alpha, dtype=torch.bool)
    for other, _ in neighbours:
        unsettled |= other != frame.alpha
    rows, columns = unsettled.nonzero().T
    own = frame.alpha[rows, columns]
    values = [own, *(other[rows, columns] for other, _ in neighbours)]
    weights = [torch.ones_like(own), *(still[rows // 2, columns // 2] for _, still in neighbours)]
    steady = _middle_mean(torch.stack(values, 1), torch.stack(weights, 1))
    return frame.alpha.index_put((rows, columns), steady)


def _same_shot(frame: Picture, others: Iterable[Picture]) -> Iterator[tuple[Tensor, Tensor]]:
    """Yield each other frame's alpha and stillness, up to a cut or a change of size."""
    for other in others:
        if other.alpha.shape != frame.alpha.shape:
            return
        subject = torch.maximum(frame.alpha[::2, ::2], other.alpha[::2, ::2])
        stillness = _stillness(frame.colours, other.colours, subject)
        share = (stillness * subject).sum() / subject.sum()  # NaN, and so no cut, with no subject
        if share < LEAST_OF_SUBJECT or share.maximum(stillness.mean()) < LEAST_OF_EITHER:
            return
        yield other.alpha, stillness


def _stillness(first: Tensor, second: Tensor, subject: Tensor) -> Tensor:
    """Tell from 0 to 1 where two pictures [3, h, w] differ by grain alone.

    Grain is about as strong all over the subject, and has no pattern. A change with a pattern is
    motion, however faint it is, and even if all of the subject has it.
    """
    inside, outside = _sample(subject >= subject.max() / 2), _sample(subject <= subject.min())
    difference = first - second
    exposure = difference.flatten(1)[:, inside].median(1).values.clamp_(-MOST_GRAIN, MOST_GRAIN)
    difference -= exposure[:, None, None]
    energy = _dot(difference, difference)
    change = _around(energy).sqrt_()
    grain, behind = (float(change.flatten()[places].median()) for places in (inside, outside))
    if behind > LEAST_GRAIN:  # or it is clipped or drawn, and tells nothing
        grain = min(grain, OVER_BACKGROUND * behind)
    grain = min(max(grain, LEAST_GRAIN), MOST_GRAIN)

    total = _around(_cells(energy)).add_(LEAST_GRAIN**2)
    shifted = _shifted(first + second, difference) / total
    blotched = _around(_cells(difference.mean(0)).square_()) / total
    plain = ramp(shifted, *SHIFTS).mul_(ramp(blotched, *BLOTCHES))  # a value for each cell
    plain = plain.repeat_interleave(CELL, 1).repeat_interleave(CELL, 0)
    return ramp(change.div_(grain), *GRAINS).mul_(plain[: len(change), : change.shape[1]])


def _shifted(picture: Tensor, difference: Tensor) -> Tensor:
    """Return by cell the energy of a difference that a small shift explains (Lucas-Kanade)."""
    padded = pad(picture, (1, 1, 1, 1), "replicate")
    x, y = padded[:, 1:-1, 2:] - padded[:, 1:-1, :-2], padded[:, 2:, 1:-1] - padded[:, :-2, 1:-1]
    pairs = (x, x), (y, y), (x, y), (x, difference), (y, difference)
    xx, yy, xy, xd, yd = (_around(_cells(_dot(*pair))) for pair in pairs)
    xx, yy = xx + FLAT, yy + FLAT
    return (yy * xd**2 - 2 * xy * xd * yd + xx * yd**2) / (xx * yy - xy**2)


def _sample(region: Tensor) -> Tensor:
    """Return the flat places of some pixels from all over a bool region."""
    places = region.flatten().nonzero()[:, 0]
    return places[:: len(places) // SAMPLES + 1]


def _dot(a: Tensor, b: Tensor) -> Tensor:
    """Return the mean product over the channels of [3, h, w]."""
    return (a[0] * b[0]).addcmul_(a[1], b[1]).addcmul_(a[2], b[2]).div_(3)


def _cells(plane: Tensor) -> Tensor:
    return avg_pool2d(plane[None], CELL, ceil_mode=True)[0]


def _around(plane: Tensor) -> Tensor:
    """Return the mean of [h, w] over each place and its eight neighbours."""
    padded = pad(plane[None], (1, 1, 1, 1), "replicate")[0]
    rows = (padded[:-2] + padded[1:-1]).add_(padded[2:])
    return (rows[:, :-2] + rows[:, 1:-1]).add_(rows[:, 2:]).div_(9)


def _middle_mean(values: Tensor, weights: Tensor) -> Tensor:
    """Return for [N, frames] the weighted mean between each row's quartiles."""
    values, order = values.sort(dim=1)
    ends = weights.gather(1, order).cumsum(1)
    ends = ends.div_(ends[:, -1:].clone()).clamp_(0.25, 0.75)
    shares = ends.diff(dim=1, prepend=torch.full_like(ends[:, :1], 0.25))
    return (values * shares).sum(1).div_(shares.sum(1))
