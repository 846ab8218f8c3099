"""Alpha from a trimap, by closed-form matting (Levin, Lischinski and Weiss, 2008)."""

from __future__ import annotations

import math
from itertools import islice

import torch
from torch import Tensor

from ..core.errors import MattingError
from ..core.progress import Progress, no_progress, portion
from ..kernels.laplacian import matting_system
from ..kernels.multigrid import Preconditioner, conjugate_steps, multigrid

UNKNOWN = 0.5
# The solve ends when a step moves no pixel this far. The typical pixel is much closer by then.
TOLERANCE = 2 / 255
# Photos take about 10 to 20 steps, whatever their size, and flat drawings a few times that.
MAX_STEPS = 300
# Noise in the image leaves a haze of about this much alpha on what is clear or solid.
HAZE = 0.02
WINDOW = 3


@torch.no_grad()
def solve_alpha(image: Tensor, trimap: Tensor, progress: Progress = no_progress) -> Tensor:
    """Return the alpha, float32 [H, W] in 0..1, on the device of `image` [H, W, 3] in 0..1.

    In `trimap` [H, W], 0 is background and 1 is foreground, and both are kept exactly. Any other
    value is unknown. If only one of the two occurs, every unknown pixel takes that value.
    """
    _check_shapes(image, trimap)
    trimap = trimap.to(image.device, torch.float32)
    background, foreground = trimap == 0, trimap == 1
    unknown = ~(background | foreground)
    if unknown.all():
        raise MattingError(
            "The trimap is grey everywhere, so nothing says what the subject is. Paint some of the "
            "subject pure white and some of the background pure black."
        )
    if unknown.any() and background.any() and foreground.any():
        alpha = _solve(image.float(), trimap, unknown, progress)
    else:
        alpha = (~background if foreground.any() else foreground).float()
    progress(1)
    return alpha


def _check_shapes(image: Tensor, trimap: Tensor) -> None:
    if image.ndim != 3 or image.shape[2] != 3 or not image.numel():
        raise MattingError(f"The image has shape {list(image.shape)}. Give one as [H, W, 3].")
    if trimap.shape != image.shape[:2]:
        raise MattingError(
            f"The trimap has shape {list(trimap.shape)}, but the image is {list(image.shape[:2])}. "
            "Give a trimap of the image's size, with one channel."
        )


def _solve(image: Tensor, trimap: Tensor, unknown: Tensor, progress: Progress) -> Tensor:
    height, width = trimap.shape
    image, trimap, unknown = (_fit_a_window(plane) for plane in (image, trimap, unknown))
    with torch.inference_mode():  # makes the thousands of small calls cheaper
        system = matting_system(image, trimap, unknown, portion(progress, 0, 0.15))
        preconditioner = multigrid(system.matrix, system.modes, portion(progress, 0.15, 0.25))
        solution = _converge(preconditioner, system.b, portion(progress, 0.25, 1))
    alpha = trimap.clone()
    alpha.view(-1)[system.pixels] = _clear_haze(solution[system.unknown] + 0.5)
    return alpha[:height, :width].contiguous()


def _fit_a_window(plane: Tensor) -> Tensor:
    """Repeat the last row and column of [H, W, ...] until a window fits."""
    while len(plane) < WINDOW:
        plane = torch.cat([plane, plane[-1:]])
    while plane.shape[1] < WINDOW:
        plane = torch.cat([plane, plane[:, -1:]], 1)
    return plane.contiguous()


def _converge(preconditioner: Preconditioner, b: Tensor, progress: Progress) -> Tensor:
    solution = torch.zeros_like(b)
    done = 0.0
    for step in islice(conjugate_steps(preconditioner, b), MAX_STEPS):
        solution += step
        change = step.abs().max().item()
        if change < TOLERANCE:
            return solution
        if not math.isfinite(change):
            break
        done = max(done, math.log(change) / math.log(TOLERANCE))  # steps shrink geometrically
        progress(done)
    raise MattingError(
        f"The matting solver did not settle within {MAX_STEPS} steps. Check that the image's "
        "values are numbers from 0 to 1, or mark more of the trimap black or white."
    )


def _clear_haze(alpha: Tensor) -> Tensor:
    """Make alphas within HAZE of 0 or 1 exactly so, rejoining the others at twice HAZE."""
    margin = torch.minimum(alpha, 1 - alpha)
    margin = torch.minimum(margin, 2 * (margin - HAZE)).clamp_(min=0)
    return torch.where(alpha < 0.5, margin, 1 - margin)
