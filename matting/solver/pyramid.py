"""The two ways in which a large matting problem is made small: halving it, and cutting it up."""

from __future__ import annotations

from itertools import product
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import avg_pool2d

from ...kernels.image.morphology import dilate
from ...kernels.solve.tiles import CORNERS, halve

UNKNOWN = 0.5

Area = tuple[slice, slice]


class Block(NamedTuple):
    """A square of an image, with a margin around it."""

    padded: Area  # in the image
    halved: Area  # the same in the halved image
    core: Area  # in the padded block


def blocks(height: int, width: int, side: int, margin: int) -> list[Block]:
    """Return, in reading order, blocks whose cores tile the image. Both lengths are even."""

    def spans(length: int) -> list[tuple[slice, slice, slice]]:
        found = []
        for at in range(0, length, side):
            start, end = max(0, at - margin), at + side + margin
            core = slice(at - start, at - start + side)
            found.append((slice(start, end), slice(start // 2, end // 2), core))
        return found

    return [Block(*zip(y, x, strict=True)) for y, x in product(spans(height), spans(width))]


def halve_problem(image: Tensor, trimap: Tensor) -> tuple[Tensor, Tensor]:
    """Halve `image` [H, W, 3] and `trimap` [H, W], rounding their sizes up.

    A cell of 2×2 pixels that differ is unknown, unless that would lose a thin known stroke. It then
    stands for the stroke alone, in colour too.
    """
    foreground, background = trimap == 1, trimap == 0
    colours = avg_pool2d(image[None].permute(0, 3, 1, 2), 2, ceil_mode=True)[0].permute(1, 2, 0)
    labels = trimap.new_full(colours.shape[:2], UNKNOWN)
    for value, known in enumerate((background, foreground)):
        whole = ~halve(~known)
        stroke = halve(known) & ~dilate(whole, 2)
        labels.masked_fill_(whole | stroke, value)
        if not stroke.any():
            continue
        for y, x in CORNERS:
            rows, columns = known[y::2, x::2].shape
            chosen = torch.nonzero(stroke[:rows, :columns] & known[y::2, x::2], as_tuple=True)
            colours[chosen] = image[y::2, x::2][chosen]
    return colours.contiguous(), labels


def doubled(plane: Tensor, size: torch.Size) -> Tensor:
    """Bring a halved [h, w] back to `size` by repeating its pixels."""
    return plane.repeat_interleave(2, 1)[:, : size[1]].repeat_interleave(2, 0)[: size[0]]
