"""Alpha from a trimap, by closed-form matting (Levin, Lischinski and Weiss, 2008).

A small unknown region is solved at once. A large one is solved at half the size first. That alpha
is lifted to the full size and improved block by block, wherever it is not plainly 0 or 1. Each
block continues from those before it, so there are no seams, and memory is that of one block.

Far from anything known, the first solve leans slightly towards what a pixel's colour suggests.
"""

from __future__ import annotations

import math
from itertools import islice
from typing import NamedTuple

import torch
from torch import Tensor

from ...core.errors import MattingError
from ...core.progress import Progress, no_progress, nth_of, portion
from ...kernels.image.morphology import dilate
from ...kernels.solve.laplacian import EPSILON, LEAST_PULL, matting_system
from ...kernels.solve.multigrid import Preconditioner, conjugate_steps, multigrid
from ...kernels.solve.tiles import halve
from ..finish.lift import Shrinking, lift_alpha
from ..pictures.resize import shrink_area
from .pyramid import UNKNOWN, blocks, halve_problem
from .sampling import sample_alpha

# The solve ends when a step moves no pixel this far. The typical pixel is much closer by then.
TOLERANCE = 2 / 255
# Photos take about 10 to 20 steps, whatever their size, and flat drawings a few times that.
MAX_STEPS = 300
# Noise in the image leaves a haze of about this much alpha on what is clear or solid.
HAZE = 0.02
WINDOW = 3
# A system takes about 6 kB for each tile of 4×4 pixels that holds an unknown one.
AT_ONCE_TILES = 12_000
BLOCK_SIDE = 512
# The pull towards a trusted guess from colour. More helps glass, but lets in a backdrop's shapes.
SAMPLED_PULL = 1e-4
# The pull towards a lifted alpha keeps a pixel's influence within a block's margin. It also makes
# the steps shrink so fast that the first small one leaves next to nothing.
LIFTED_PULL, LIFTED_TOLERANCE = 0.02, 8 / 255
BLOCK_MARGIN = 32
SETTLED_MARGIN = 4  # pixels around a lifted alpha's soft parts that are still solved for


class Effort(NamedTuple):
    """How closely a solve follows the image."""

    tolerance: float
    epsilon: float = EPSILON
    levels: float = math.inf  # of the multigrid; each carries a correction twice as far
    least_steps: int = 1


@torch.no_grad()
def solve_alpha(image: Tensor, trimap: Tensor, progress: Progress = no_progress) -> Tensor:
    """Return the alpha, float32 [H, W] in 0..1, on the device of `image` [H, W, 3] in 0..1.

    In `trimap` [H, W], 0 is background and 1 is foreground, and both are kept exactly. Any other
    value is unknown. If only one of the two occurs, every unknown pixel takes that value.
    """
    trimap = trimap.to(image.device, torch.float32)
    alpha = clear_haze(_solve(image.float(), trimap, progress))
    progress(1)
    return alpha


def _solve(image: Tensor, trimap: Tensor, progress: Progress) -> Tensor:
    background, foreground = trimap == 0, trimap == 1
    unknown = ~(background | foreground)
    if not (unknown.any() and background.any() and foreground.any()):
        return (~background if foreground.any() else foreground).float()
    if halve(halve(unknown)).count_nonzero() <= AT_ONCE_TILES:
        guess, trust = sample_alpha(image, trimap.masked_fill(unknown, UNKNOWN), unknown)
        pull = trust.mul_(SAMPLED_PULL).add_(LEAST_PULL)
        return improve(image, guess, unknown, pull, Effort(TOLERANCE), progress)
    coarse = _solve(*halve_problem(image, trimap), portion(progress, 0, 0.3)).clamp_(0, 1)
    return refine(image, foreground.float(), unknown, coarse, portion(progress, 0.3, 1))


def refine(
    image: Tensor, alpha: Tensor, pending: Tensor, coarse: Tensor, progress: Progress
) -> Tensor:
    """Fill in the `pending` pixels of `alpha`, in place, from its `coarse` half-size copy."""
    height, width = alpha.shape
    work = blocks(height, width, BLOCK_SIDE, BLOCK_MARGIN)
    work = [block for block in work if pending[block.padded][block.core].any()]
    for index, (padded, halved, core) in enumerate(work):
        step = nth_of(progress, index, len(work))
        colours, unknown = image[padded].contiguous(), pending[padded]
        guess = _lift(coarse[halved], colours).where(unknown, alpha[padded])
        soft = dilate(guess > HAZE, SETTLED_MARGIN) & dilate(guess < 1 - HAZE, SETTLED_MARGIN)
        if (free := unknown & soft)[core].any():
            pull = torch.full_like(guess, LIFTED_PULL)
            guess = improve(colours, guess, free, pull, Effort(LIFTED_TOLERANCE), step)
        alpha[padded][core] = guess[core]
        unknown[core] = False
        step(1)
    return alpha


def _lift(coarse: Tensor, colours: Tensor) -> Tensor:
    height, width, _ = colours.shape
    even = _extend(colours, 2 * len(coarse), 2 * coarse.shape[1])
    return lift_alpha(coarse, even, shrinkings=[Shrinking(shrink_area)])[:height, :width]


def improve(
    image: Tensor, guess: Tensor, unknown: Tensor, pull: Tensor, effort: Effort, progress: Progress
) -> Tensor:
    """Return a copy of `guess` in which the `unknown` pixels are solved for."""
    (height, width), epsilon = guess.shape, effort.epsilon
    image, guess, unknown, pull = (
        _extend(plane, WINDOW, WINDOW) for plane in (image, guess, unknown, pull)
    )
    with torch.inference_mode():  # makes the thousands of small calls cheaper
        system = matting_system(image, guess, unknown, portion(progress, 0, 0.15), pull, epsilon)
        building = portion(progress, 0.15, 0.25)
        preconditioner = multigrid(system.matrix, system.modes, building, effort.levels)
        solution = _converge(preconditioner, system.b, effort, portion(progress, 0.25, 1))
    alpha = guess.flatten().index_add(0, system.pixels, solution[system.unknown])
    return alpha.view_as(guess)[:height, :width].contiguous()


def _extend(plane: Tensor, height: int, width: int) -> Tensor:
    """Repeat the last row and column of [H, W, ...] until it has at least this size."""
    while len(plane) < height:
        plane = torch.cat([plane, plane[-1:]])
    while plane.shape[1] < width:
        plane = torch.cat([plane, plane[:, -1:]], 1)
    return plane.contiguous()


def _converge(
    preconditioner: Preconditioner, b: Tensor, effort: Effort, progress: Progress
) -> Tensor:
    solution, tolerance = torch.zeros_like(b), effort.tolerance
    done = 0.0
    for count, step in enumerate(islice(conjugate_steps(preconditioner, b), MAX_STEPS), 1):
        solution += step
        change = step.abs().max().item()
        if not math.isfinite(change):
            break
        if change >= tolerance:
            done = max(done, math.log(change) / math.log(tolerance))  # steps shrink geometrically
            progress(done)
        elif count >= effort.least_steps:
            return solution
    raise MattingError(
        f"The matting solver did not settle within {MAX_STEPS} steps.",
        "Check that the image's values are numbers from 0 to 1, or mark more of the trimap black "
        "or white.",
    )


def clear_haze(alpha: Tensor) -> Tensor:
    """Snap alphas within HAZE of 0 or 1, in place. They rejoin the rest at twice that."""
    for rows in alpha.split(BLOCK_MARGIN):
        margin = torch.minimum(rows, 1 - rows)
        margin = torch.minimum(margin, 2 * (margin - HAZE)).clamp_(min=0)
        rows.copy_(torch.where(rows < 0.5, margin, 1 - margin))
    return alpha
