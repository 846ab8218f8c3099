"""From a rough mask to an alpha. The mask says what the subject is, and this decides only its edge.

The mask loses its flaws, a band is found in which it may be wrong, and closed-form matting solves
that band while it is pulled towards what the colours suggest. Where the mask fits the photo as well
as the result does, the mask is kept.
"""

from __future__ import annotations

import torch
from torch import Tensor
from torch.nn.functional import avg_pool2d

from ...core.progress import Progress, no_progress, portion
from ...kernels.image.morphology import dilate
from ...kernels.solve.laplacian import LEAST_PULL
from ..finish.framing import area_of
from ..pictures.resize import resize_bilinear
from ..select.own_alpha import is_matte
from .band import FURTHEST, find_band, touching
from .closed_form import HAZE, Effort, clear_haze, improve, refine
from .exactness import antialiased, exactness
from .flaws import without_flaws
from .pyramid import UNKNOWN, doubled, halve_problem

WORKING_SIDE = 1440  # a longer photo is halved until it is not, and the alpha is lifted back
UNIT_SIDE, LEAST_UNIT = 1024, 0.7  # a unit is one pixel of a photo this long
# The solve starts from a good guess and is held to it, so all that is left to do is local. A larger
# epsilon than from a trimap keeps the alpha from following grain.
EFFORT = Effort(tolerance=0.15, epsilon=4e-6, levels=2, least_steps=3)


@torch.no_grad()
def refine_mask(pixels: Tensor, mask: Tensor, progress: Progress = no_progress) -> Tensor:
    """Return the alpha [H, W] for `pixels` [H, W, 3] and a `mask` [H, W] whose edge is at 0.5.

    All are float32 in 0..1. The alpha is on the pixels' device.
    """
    mask = mask.to(pixels.device)
    if is_soft := is_matte(mask):
        mask = _levelled(mask)
        is_soft = is_matte(mask)  # a flat grey one has become hard
    alpha, _ = _refine(pixels, mask, is_soft, progress)
    progress(1)
    return clear_haze(alpha)


def unit_of(mask: Tensor) -> float:
    """Return the length in pixels by which a mask's errors are measured."""
    return max(LEAST_UNIT, max(mask.shape) / UNIT_SIDE)


def _levelled(mask: Tensor) -> Tensor:
    """Stretch a grey mask, so that each side's usual level becomes 0 or 1."""
    offsets, sides = mask - 0.5, (mask < 0.5, mask >= 0.5)
    below, above = (offsets[side].abs().median().clamp(min=HAZE) for side in sides)
    return offsets.div_(2 * below.where(sides[0], above)).add_(0.5).clamp_(0, 1)


def _refine(
    pixels: Tensor, mask: Tensor, is_soft: bool, progress: Progress
) -> tuple[Tensor, Tensor]:
    """Return the alpha, and from 0 to 1 how far it is the mask's own."""
    if max(mask.shape) <= WORKING_SIDE:
        return _solve(pixels, mask, is_soft, progress)
    coarse, kept = _refine(*_halved(pixels, mask, is_soft), is_soft, portion(progress, 0, 0.4))
    pending = doubled(dilate(coarse > 0, 1) & dilate(coarse < 1, 1) & (kept < 1), mask.shape)
    alpha = refine(pixels, doubled(coarse, mask.shape), pending, coarse, portion(progress, 0.4, 1))
    if not kept.any():
        return alpha.clamp_(0, 1), kept.new_zeros(())
    kept = resize_bilinear(kept, *mask.shape)
    return alpha.clamp_(0, 1).lerp_(antialiased(mask), kept), kept


def _solve(
    pixels: Tensor, mask: Tensor, is_soft: bool, progress: Progress
) -> tuple[Tensor, Tensor]:
    """The same at the working size. SciPy measures distances and finds parts, on the CPU."""
    device, unit, own = pixels.device, unit_of(mask), mask.cpu()
    pixels, given = pixels.cpu(), own >= 0.5
    subject = without_flaws(pixels, given, unit) if given.any() else given
    if subject.all() or not subject.any():
        return subject.to(mask), mask.new_zeros(())
    progress(0.1)
    # In a soft mask, what looks like a speck may be a hair.
    mended = torch.zeros_like(given) if is_soft else dilate(subject != given, 1)
    near = area_of(subject | (own > 0), round(FURTHEST * unit))
    pixels, subject = pixels[near].contiguous(), subject[near]
    own = antialiased(own[near].where(~mended[near], subject))

    solved = _solve_band(pixels, subject, unit, device, portion(progress, 0.1, 0.9))
    alpha, kept = own.new_zeros(2, *mask.shape)
    kept[near] = exactness(pixels, own, solved, unit, is_soft)
    alpha[near] = solved.lerp_(own, kept[near])
    return alpha.to(device), kept.masked_fill_(dilate(mended, 1), 0).to(device)


def _solve_band(
    pixels: Tensor, subject: Tensor, unit: float, device: torch.device, progress: Progress
) -> Tensor:
    guess, pull, unknown = (plane.to(device) for plane in find_band(pixels, subject, unit))
    if unknown.any():
        solving = portion(progress, 0.5, 1)
        guess = improve(pixels.to(device), guess, unknown, pull + LEAST_PULL, EFFORT, solving)
    alpha = clear_haze(guess).cpu()
    return alpha.mul_(touching(dilate(alpha > 0, 1), subject))  # or a thing behind it would float


def _halved(pixels: Tensor, mask: Tensor, is_soft: bool) -> tuple[Tensor, Tensor]:
    """Halve both, and keep a hard mask's thinnest parts and gaps."""
    sides = torch.full_like(mask, UNKNOWN) if is_soft else (mask >= 0.5).float()
    colours, labels = halve_problem(pixels, sides)
    coverage = avg_pool2d(mask[None], 2, ceil_mode=True)[0]
    return colours, coverage.where((labels == UNKNOWN) | (labels == (coverage >= 0.5)), labels)
