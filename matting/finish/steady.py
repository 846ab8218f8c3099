"""Holding a clip's alpha still where its picture is still.

A frame's alpha becomes the mean of the middle half of its own and its neighbours' values. Like a
median, that ignores a frame whose mask slipped, and does not widen an edge that creeps along. A
neighbour counts only where its picture differs by no more than grain, and not at all after a cut.

Nothing is carried from one result to the next, so any frame can be made again from its neighbours.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from itertools import islice
from typing import TypeVar

import torch
from torch import Tensor
from torch.nn.functional import avg_pool2d, pad

from ...kernels.devices import enough_memory

REACH = 5  # neighbours on each side
# Pictures are compared at half size, in squares with these sides.
NEAR, BLOTCH, WIDE = 3, 5, 11
# Each pair is where a place stops being still, and where it is moving for certain.
GRAINS = 2.5, 4.0  # its change, over the usual one on the subject
SHIFTS = 0.2, 0.35  # the share of its change that a shift explains
BLOTCHES = 0.25, 0.4  # the share of its change that is left after a blur
FLAT = 1e-5  # a squared slope too faint to show a shift
LEAST_GRAIN, MOST_GRAIN = 0.75 / 255, 6 / 255  # in the difference of two frames at half size
# Another frame is of another shot if less than this is still: of the subject, or of both the
# subject and the picture.
LEAST_OF_SUBJECT, LEAST_OF_EITHER = 0.2, 0.5

Picture = tuple[Tensor, Tensor]
"""A frame's pixels [H, W, 3] and alpha [H, W], float32 in 0..1."""
Item = TypeVar("Item")


def steadied(
    frames: Iterable[Item], picture_of: Callable[[Item], Picture]
) -> Iterator[tuple[Item, Tensor]]:
    """Yield each frame with its steady alpha, reading `REACH` frames ahead."""
    stream = iter(frames)
    before: deque[Picture] = deque(maxlen=REACH)
    waiting = deque(islice(stream, REACH + 1))
    while waiting:
        frame = waiting.popleft()
        picture = picture_of(frame)
        yield frame, steady_alpha(picture, before, map(picture_of, waiting))
        before.appendleft(picture)
        waiting.extend(islice(stream, 1))


@enough_memory("Make the frames smaller.")
def steady_alpha(frame: Picture, before: Iterable[Picture], after: Iterable[Picture]) -> Tensor:
    """Return a frame's alpha, given up to `REACH` neighbours on each side, the nearest first."""
    alpha = frame[1]
    neighbours = [each for side in (before, after) for each in _same_shot(frame, side)]
    unsettled = torch.zeros_like(alpha, dtype=torch.bool)
    for other, _ in neighbours:
        unsettled |= other != alpha
    rows, columns = unsettled.nonzero().T
    values = [plane[rows, columns] for plane in (alpha, *(other for other, _ in neighbours))]
    weights = [stillness[rows // 2, columns // 2] for _, stillness in neighbours]
    weights.insert(0, torch.ones_like(values[0]))
    return alpha.index_put(
        (rows, columns), _middle_mean(torch.stack(values, 1), torch.stack(weights, 1))
    )


def _same_shot(frame: Picture, others: Iterable[Picture]) -> Iterator[tuple[Tensor, Tensor]]:
    """Yield each other frame's alpha and stillness, up to a cut or a change of size."""
    pixels, alpha = frame
    for other_pixels, other in others:
        if other.shape != alpha.shape:
            return
        subject = torch.maximum(alpha[::2, ::2], other[::2, ::2])
        stillness = _stillness(pixels, other_pixels, subject)
        share = (stillness * subject).sum() / subject.sum()  # NaN, and so no cut, with no subject
        if share < LEAST_OF_SUBJECT or share.maximum(stillness.mean()) < LEAST_OF_EITHER:
            return
        yield other, stillness


def _stillness(pixels: Tensor, other: Tensor, subject: Tensor) -> Tensor:
    """Tell from 0 to 1, at half size, where two pictures [H, W, 3] differ by grain alone.

    Grain is as strong everywhere on the subject, and has no pattern. A change with a pattern is
    motion, however faint it is, and even if all of the subject has it.
    """
    first, second = (avg_pool2d(p.permute(2, 0, 1), 2, ceil_mode=True) for p in (pixels, other))
    difference, inside = first - second, subject >= subject.max() / 2
    exposure = difference[:, inside].median(1).values.clamp_(-MOST_GRAIN, MOST_GRAIN)
    difference -= exposure[:, None, None]
    energy = difference.square().mean(0)
    change = _around(energy, NEAR).sqrt_()
    grain = change[inside].median().clamp_(LEAST_GRAIN, MOST_GRAIN)
    total = _around(energy, WIDE).add_(LEAST_GRAIN**2)
    shifted = _shifted(first + second, difference) / total
    blotched = _around(_around(difference.mean(0), BLOTCH).square_(), WIDE) / total
    return _ramp(change / grain, *GRAINS) * _ramp(shifted, *SHIFTS) * _ramp(blotched, *BLOTCHES)


def _shifted(picture: Tensor, difference: Tensor) -> Tensor:
    """Return the energy of a difference [3, h, w] that a small shift explains (Lucas-Kanade)."""
    padded = pad(picture, (1, 1, 1, 1), "replicate")
    x, y = padded[:, 1:-1, 2:] - padded[:, 1:-1, :-2], padded[:, 2:, 1:-1] - padded[:, :-2, 1:-1]
    pairs = (x, x), (y, y), (x, y), (x, difference), (y, difference)
    xx, yy, xy, xd, yd = (_around((a * b).mean(0), WIDE) for a, b in pairs)
    xx, yy = xx + FLAT, yy + FLAT
    return (yy * xd**2 - 2 * xy * xd * yd + xx * yd**2) / (xx * yy - xy**2)


def _around(plane: Tensor, side: int) -> Tensor:
    """Return the mean of [h, w] in a square around each pixel."""
    means = plane[None]
    for size, padding in ((side, 1), (side // 2, 0)), ((1, side), (0, side // 2)):
        means = avg_pool2d(means, size, 1, padding, count_include_pad=False)
    return means[0]


def _ramp(values: Tensor, still: float, moving: float) -> Tensor:
    return ((moving - values) / (moving - still)).clamp_(0, 1)


def _middle_mean(values: Tensor, weights: Tensor) -> Tensor:
    """Return for [N, frames] the weighted mean between each row's quartiles."""
    values, order = values.sort(dim=1)
    ends = weights.gather(1, order).cumsum(1)
    ends = ends.div_(ends[:, -1:].clone()).clamp_(0.25, 0.75)
    shares = ends.diff(dim=1, prepend=torch.full_like(ends[:, :1], 0.25))
    return (values * shares).sum(1).div_(shares.sum(1))
