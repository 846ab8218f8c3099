"""The matting Laplacian of Levin, Lischinski and Weiss (2008), on the unknown pixels only.

Within each 3×3 window, alpha should be an affine function of colour. The window's cost is what a
ridge regression on its colours leaves over: αᵀ (I − 11ᵀ/9 − QQᵀ) α, where the columns of Q are its
whitened colours. Summed over windows, that couples each pixel to the 5×5 around it.

A cell of the BlockMatrix is 2×2 pixels, so a tile is 4×4 and depends on a patch of 8×8.
"""

from __future__ import annotations

from dataclasses import dataclass
from itertools import product

import torch
from torch import Tensor

from ...core.progress import Progress
from .block_matrix import BlockMatrix
from .tiles import CORNERS, LINKS, STEPS, Tiles, chunks, halve

# Levin's ε: the price of a steep map from colour to alpha.
EPSILON = 1e-7
# The least price, per pixel, of straying from the guess. A sharp shape that touches no known pixel
# can take any alpha almost for free; twice float32's step at the diagonal (8) keeps it definite.
LEAST_PULL = 2e-6
# The share of alpha's variance that costs even where colour explains it. It outweighs the rounding
# error of QQᵀ, which could otherwise make a sharp edge's cost negative.
SMOOTHNESS = 1e-6


@dataclass(frozen=True)
class MattingSystem:
    """A x = b, where x is alpha less the guess at the unknown pixels and 0 elsewhere."""

    matrix: BlockMatrix
    b: Tensor  # [4, 4, tiles]
    modes: Tensor  # [4, 4, 4, tiles]: 1, red, green and blue, which cost next to nothing
    unknown: Tensor  # bool [4, 4, tiles]
    pixels: Tensor  # int64 [unknown pixels]: where `x[unknown]` lies in the flattened image


def matting_system(
    image: Tensor,
    guess: Tensor,
    unknown: Tensor,
    progress: Progress,
    pull: Tensor | float = LEAST_PULL,
    epsilon: float = EPSILON,
) -> MattingSystem:
    """Set up for `image` [H, W, 3] and bool `unknown` [H, W], with H, W ≥ 3.

    `guess` [H, W] holds the known alphas, and those that the unknown ones are pulled towards.
    `pull` is how strongly, as one number or as [H, W].
    """
    tiles = Tiles.covering(halve(unknown))
    blocks = image.new_empty(4, 4, 4, 9, len(tiles))
    b = image.new_empty(4, 4, len(tiles))
    modes = image.new_empty(4, 4, 4, len(tiles))
    pixels = torch.empty_like(b, dtype=torch.int64)
    entries = torch.tensor(_BLOCK_ENTRIES, device=image.device)
    all_colours = image.reshape(-1, 3)
    pulls = torch.as_tensor(pull, device=image.device).expand_as(guess)

    for chunk in chunks(len(tiles), image.device):
        progress(chunk.start / len(tiles))
        patch, inside = _patches(tiles.rows[chunk], tiles.columns[chunk], *unknown.shape)
        colours = all_colours.index_select(0, patch.flatten()).T.contiguous().view(3, 8, 8, -1)
        free = _read(unknown, patch) & inside
        own = free[2:6, 2:6]

        stencil = _stencil(colours, inside, epsilon).mul_(own.float())
        b[..., chunk] = _by_cell(-(stencil * _shifts(_read(guess, patch) - 0.5, 5)).sum((0, 1)))
        stencil[2, 2].add_(own * _read(pulls, patch[2:6, 2:6]))
        stencil *= _shifts(free.float(), 5)
        rows = torch.cat([stencil.view(_NO_ENTRY, -1), torch.zeros_like(stencil[0, 0, 0, :1])])
        blocks[..., chunk] = rows.index_select(0, entries).view(4, 4, 4, 9, -1)

        modes[0, ..., chunk] = _by_cell(own)
        modes[1:, ..., chunk] = _by_cell(colours[:, 2:6, 2:6] * own)
        pixels[..., chunk] = _by_cell(patch[2:6, 2:6])

    in_use = modes[0] > 0
    return MattingSystem(BlockMatrix(tiles, blocks), b, modes, in_use, pixels[in_use])


def _patches(rows: Tensor, columns: Tensor, height: int, width: int) -> tuple[Tensor, Tensor]:
    """Return the flat pixel indices [8, 8, tiles] around tiles, and which are in the image."""
    span = torch.arange(-2, 6, device=rows.device)
    y, x = 4 * rows + span[:, None, None], 4 * columns + span[:, None]
    nearest_y, nearest_x = y.clamp(0, height - 1), x.clamp(0, width - 1)
    return nearest_y * width + nearest_x, (y == nearest_y) & (x == nearest_x)


def _read(plane: Tensor, patch: Tensor) -> Tensor:
    return plane.flatten().index_select(0, patch.flatten()).view_as(patch)


def _shifts(patch: Tensor, size: int) -> Tensor:
    """View [..., 8, 8, tiles] as [..., size, size, 9 − size, 9 − size, tiles]: all its squares."""
    side = 9 - size
    squares: Tensor = patch.unfold(-3, side, 1).unfold(-3, side, 1)
    return squares.movedim(-3, -1)


def _stencil(colours: Tensor, inside: Tensor, epsilon: float) -> Tensor:
    """Return the weights [5, 5, 4, 4, tiles] between each pixel of a tile and the 5×5 around it."""
    whole = (inside[:-2, :-2] & inside[2:, 2:]).float()  # [6, 6, tiles]: windows in the image
    whitened = _whiten(_shifts(colours, 3), whole, epsilon)
    stencil = colours.new_zeros(5, 5, 4, 4, colours.shape[-1])
    for y, x in product(range(3), repeat=2):  # the pixel's place in the window
        windows = (..., slice(2 - y, 6 - y), slice(2 - x, 6 - x), slice(None))
        weights = stencil[2 - y : 5 - y, 2 - x : 5 - x]
        weights.sub_(whole[windows], alpha=1 / 9)
        for channel in whitened[windows]:
            weights.addcmul_(channel, channel[y, x], value=SMOOTHNESS - 1)
    stencil[2, 2] -= stencil.sum((0, 1))  # a constant alpha costs nothing
    return stencil


def _whiten(windows: Tensor, whole: Tensor, epsilon: float) -> Tensor:
    """Turn the colours [3, 3, 3, 6, 6, tiles] of windows into Q, or into 0 where not `whole`.

    Gram-Schmidt on the colours stacked above √ε I gives QQᵀ = C (CᵀC + εI)⁻¹ Cᵀ. Forming CᵀC
    would square the condition number, which float32 cannot afford.
    """
    stacked = windows.new_empty(3, 12, *whole.shape)
    colours: Tensor = stacked[:, :9].unflatten(1, (3, 3))
    torch.sub(windows, windows[:, 1:2, 1:2], out=colours)  # exact, so the mean is accurate
    stacked[:, 9:] = 0
    stacked[:, 9:].diagonal().fill_(epsilon**0.5)
    for index, channel in enumerate(stacked):
        for _ in range(2 if index else 1):  # again, to remove what rounding left
            channel[:9] -= channel[:9].mean(0)
            for earlier in stacked[:index]:
                channel.addcmul_(earlier, (earlier * channel).sum(0), value=-1)
        channel *= whole * channel.square().sum(0).rsqrt()
    return colours


def _by_cell(pixels: Tensor) -> Tensor:
    """Reorder [..., 4 rows, 4 columns, tiles] into [..., 4 pixels of a cell, 4 corners, tiles]."""
    split = pixels.reshape(-1, 2, 2, 2, 2, pixels.shape[-1])
    return split.permute(0, 2, 4, 1, 3, 5).reshape(pixels.shape)


def _block_entries() -> list[int]:
    """List, for each entry of a tile's blocks, its place in the flattened stencil."""
    entries = []
    for (cell_y, cell_x), links in zip(CORNERS, LINKS, strict=True):
        for (y, x), (other_y, other_x), link in product(CORNERS, CORNERS, links):
            down, right = STEPS[link.cell_step]
            dy, dx = 2 * down + other_y - y, 2 * right + other_x - x
            weight, pixel = (dy + 2) * 5 + dx + 2, (2 * cell_y + y) * 4 + 2 * cell_x + x
            entries.append(weight * 16 + pixel if max(abs(dy), abs(dx)) <= 2 else _NO_ENTRY)
    return entries


_NO_ENTRY = 5 * 5 * 4 * 4  # one past the stencil: pixels three apart share no window
_BLOCK_ENTRIES = _block_entries()
