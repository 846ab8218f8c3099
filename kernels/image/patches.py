"""Square patches of an image, for filters that are needed in only a small part of it.

Each patch is read with a halo of its neighbours' pixels, so a filter that uses up the halo gives
what it would on the whole image. Values are stored as [channels, rows, columns, patches], with the
patches last so that every operation runs along long rows.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.functional import avg_pool2d

SIDE = 8
SAMPLE_PATCHES = 256
CPU_BATCH_PIXELS, GPU_BATCH_PIXELS = 2**17, 2**21  # to stay in cache, and to keep a GPU busy


@dataclass(frozen=True)
class Patches:
    """The places of some patches' pixels, halo included. They may lie outside the image."""

    rows: Tensor  # int64 [SIDE + 2 * halo, 1, patches]
    columns: Tensor  # int64 [1, SIDE + 2 * halo, patches]
    halo: int

    def read(self, image: Tensor, step: int = 1, down: int = 0, right: int = 0) -> Tensor:
        """Read from contiguous [H, W, C], which has `step` pixels for each of the patches'.

        `down` and `right` shift the places, in the image's pixels.
        """
        return _gather(image, self.rows * step + down, self.columns * step + right)

    def read_doubled(self, images: list[Tensor]) -> Tensor:
        """Read [images, C, ...] from contiguous [h, w, C] of half the size, repeating pixels."""
        own = (torch.arange(len(self.rows), device=self.rows.device) + self.halo % 2) // 2
        offsets = torch.arange(len(own) // 2 + self.halo % 2, device=own.device)
        rows = self.rows[:1] // 2 + offsets[:, None, None]
        columns = self.columns[:, :1] // 2 + offsets[None, :, None]
        values = torch.stack([_gather(image, rows, columns) for image in images])
        return values.index_select(3, own).index_select(2, own)

    def read_enlarged(self, image: Tensor, height: int, width: int) -> Tensor:
        """Read from contiguous [h, w, C] as if it had been resized bilinearly to this size."""
        y = (self.rows.float() + 0.5) * (image.shape[0] / height) - 0.5
        x = (self.columns.float() + 0.5) * (image.shape[1] / width) - 0.5
        top, left = y.floor().long(), x.floor().long()
        upper, lower = (
            _gather(image, rows, left).lerp_(_gather(image, rows, left + 1), x - left)
            for rows in (top, top + 1)
        )
        return upper.lerp_(lower, y - top)

    def write(self, image: Tensor, values: Tensor) -> None:
        """Write [C, SIDE, SIDE, patches], which has no halo, into contiguous [H, W, C]."""
        height, width, channels = image.shape
        core = slice(self.halo, self.halo + SIDE)
        rows, columns = self.rows[core], self.columns[:, core]
        places, values = (rows * width + columns).flatten(), values.flatten(1)
        if rows.max() >= height or columns.max() >= width:
            inside = ((rows < height) & (columns < width)).flatten().nonzero()[:, 0]
            places, values = places[inside], values.gather(1, inside.expand(channels, -1))
        image.view(-1, channels).T.scatter_(1, places.expand(channels, -1), values)


def mixed_patches(alpha: Tensor) -> Tensor:
    """Mark the patches of [H, W] that, with the pixels around them, are not all 0 or all 1."""
    mean = avg_pool2d(alpha[None], SIDE + 2, SIDE, 1, ceil_mode=True, count_include_pad=False)[0]
    return (mean > 0) & (mean < 1)


def batches(chosen: Tensor, halo: int) -> Iterator[Patches]:
    """Yield the patches marked in bool [⌈H/SIDE⌉, ⌈W/SIDE⌉], as many at once as suit the device."""
    marked = chosen.nonzero()
    size = (CPU_BATCH_PIXELS if chosen.is_cpu else GPU_BATCH_PIXELS) // (SIDE + 2 * halo) ** 2
    for start in range(0, len(marked), size):
        yield _patches_at(marked[start : start + size], halo)


def spread_sample(chosen: Tensor, halo: int) -> Patches:
    """Return up to `SAMPLE_PATCHES` of the marked patches, from all over. One must be marked."""
    marked = chosen.nonzero()
    return _patches_at(marked[:: math.ceil(len(marked) / SAMPLE_PATCHES)], halo)


def _patches_at(marked: Tensor, halo: int) -> Patches:
    offsets = torch.arange(-halo, SIDE + halo, device=marked.device)
    top, left = marked.T * SIDE
    return Patches(top + offsets[:, None, None], left + offsets[None, :, None], halo)


def _gather(image: Tensor, rows: Tensor, columns: Tensor) -> Tensor:
    """Beyond the image, its border is repeated."""
    height, width, channels = image.shape
    places = rows.clamp(0, height - 1) * width + columns.clamp(0, width - 1)
    values = image.view(-1, channels).T.gather(1, places.view(1, -1).expand(channels, -1))
    return values.view(channels, *places.shape)
