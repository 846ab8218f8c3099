"""Batches of cut-outs over backgrounds, all of one size."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from ...core.errors import MattingError
from ...core.progress import Progress, no_progress
from ...kernels.devices import enough_memory
from ..cutout import Cutout
from ..frames import pair
from ..hints import fit_plane
from ..pictures.images import load_photo
from .backgrounds import Background


@enough_memory("Use a smaller canvas, or fewer images at once.")
def composite_batch(
    foregrounds: Tensor,
    alphas: Tensor | None,
    backgrounds: Sequence[Background] | Tensor,
    *,
    crop: bool = False,
    canvas: tuple[int, int] | None = None,
    margin: int = 0,
    invert: bool = False,
    progress: Progress = no_progress,
) -> tuple[Tensor, Tensor]:
    """Return pictures [B, H, W, 3] and their alphas [B, H, W].

    Crops with no canvas differ in size, so each is centred in a frame that holds the largest.
    `invert` is for the `alphas`, and not for a foreground's own.
    """
    if alphas is None and foregrounds.shape[-1] != 4:
        raise MattingError("The foreground has no transparency.", "Connect its alpha too.")
    pairs = pair(foreground=foregrounds, alpha=alphas, background=backgrounds)

    def cutout_of(given: dict[str, Any]) -> Cutout:
        pixels = load_photo(given["foreground"]).pixels
        plane = given.get("alpha", given["foreground"][..., -1])
        rows, columns, _ = pixels.shape
        alpha, _ = fit_plane(plane, "alpha", rows, columns, invert and alphas is not None)
        cutout = Cutout(alpha.to(pixels.device), pixels)
        return cutout.cropped(canvas, margin) if crop or canvas or margin else cutout

    measured = pairs if (crop or margin) and not canvas else pairs[:1]
    height, width = map(max, zip(*(cutout_of(g).alpha.shape for g in measured), strict=True))
    pictures = torch.empty(len(pairs), height, width, 3)
    mattes = torch.empty(len(pairs), height, width)
    for index, given in enumerate(pairs):
        cutout = cutout_of(given).padded(width, height)
        pictures[index], mattes[index] = cutout.over(given["background"]), cutout.alpha
        progress((index + 1) / len(pairs))
    return pictures, mattes
