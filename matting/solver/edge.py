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
from ...kernels.laplacian import LEAST_PULL
from ...kernels.morphology import dilate
from ..pictures.resize import resize_bilinear
from ..select.own_alpha import is_matte
from .band import find_band, touching
from .closed_form import clear_haze, improve, refine
from .exactness import antialiased, exactness
from .flaws import without_flaws
from .pyramid import UNKNOWN, doubled, halve_problem

WORKING_SIDE = 1440  # a longer photo is halved until it is not, and the alpha is lifted back
UNIT_SIDE, LEAST_UNIT = 1024, 0.7  # a unit is one pixel of a photo this long
EPSILON = 2e-6  # more than from a trimap, so that alpha does not follow grain
TOLERANCE = 24 / 255  # the solve starts from a good guess, and its last steps move few pixels


@torch.no_grad()
def refine_mask(pixels: Tensor, mask: Tensor, progress: Progress = no_progress) -> Tensor:
    """Return the alpha [H, W] for `pixels` [H, W, 3] and a `mask` [H, W] whose edge is at 0.5.

    All are float32 in 0..1. The alpha is on the pixels' device.
    """
    alpha, _ = _refine(pixels, mask.to(pixels.device), progress)
    progress(1)
    return clear_haze(alpha)


def unit_of(mask: Tensor) -> float:
    """Return the length in pixels by which a mask's errors are measured."""
    return max(LEAST_UNIT, max(mask.shape) / UNIT_SIDE)


def _refine(pixels: Tensor, mask: Tensor, progress: Progress) -> tuple[Tensor, Tensor]:
    """Return the alpha, and from 0 to 1 how far it is the mask's own."""
    if max(mask.shape) <= WORKING_SIDE:
        return _solve(pixels, mask, progress)
    coarse, kept = _refine(*_halved(pixels, mask), portion(progress, 0, 0.4))
    pending = doubled(dilate(coarse > 0, 1) & dilate(coarse < 1, 1) & (kept < 1), mask.shape)
    alpha = refine(pixels, doubled(coarse, mask.shape), pending, coarse, portion(progress, 0.4, 1))
    if not kept.any():
        return alpha.clamp_(0, 1), kept.new_zeros(())
    kept = resize_bilinear(kept, *mask.shape)
    return alpha.clamp_(0, 1).lerp_(antialiased(mask), kept), kept


def _solve(pixels: Tensor, mask: Tensor, progress: Progress) -> tuple[Tensor, Tensor]:
    device, unit, given = pixels.device, unit_of(mask), (mask >= 0.5).cpu()
    on_cpu = pixels.cpu()  # SciPy measures the distances and finds the parts
    subject = without_flaws(on_cpu, given, unit) if given.any() else given
    if subject.all() or not subject.any():
        return subject.to(mask), mask.new_zeros(())
    progress(0.1)
    guess, pull, unknown = (plane.to(device) for plane in find_band(on_cpu, subject, unit))
    if unknown.any():
        solving = portion(progress, 0.4, 0.9)
        guess = improve(pixels, guess, unknown, pull + LEAST_PULL, TOLERANCE, solving, EPSILON)
    alpha = clear_haze(guess).cpu()
    alpha *= touching(dilate(alpha > 0, 1), subject)  # or a thing behind the subject would float

    own, mended = mask.cpu(), dilate(subject != given, 1)
    if is_soft := is_matte(own):
        mended = torch.zeros_like(mended)  # what looks like a speck may be a hair
    else:
        own = antialiased(own.where(~mended, subject))
    kept = exactness(on_cpu, own, alpha, unit, is_soft)
    return alpha.lerp_(own, kept).to(device), kept.masked_fill_(dilate(mended, 1), 0).to(device)


def _halved(pixels: Tensor, mask: Tensor) -> tuple[Tensor, Tensor]:
    """Halve both, and keep the mask's thinnest parts and gaps."""
    colours, labels = halve_problem(pixels, (mask >= 0.5).float())
    coverage = avg_pool2d(mask[None], 2, ceil_mode=True)[0]
    return colours, coverage.where((labels == UNKNOWN) | (labels == (coverage >= 0.5)), labels)
