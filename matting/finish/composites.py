"""Batches of cut-outs over backgrounds, all of one size, and one framing for a clip."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from ...core.errors import MattingError
from ...core.progress import Progress, no_progress
from ...kernels.devices import enough_memory
from ..cutout import VISIBLE, Cutout, crop_to
from ..frames import pair
from ..hints import fit_plane
from ..pictures.images import load_photo
from .backgrounds import Background
from .framing import area_of


@dataclass(frozen=True)
class Framing:
    """One crop for all frames of a size, which holds the subject wherever it goes."""

    areas: dict[torch.Size, tuple[slice, slice]]

    @classmethod
    def around(cls, cutouts: Iterable[Cutout]) -> Framing:
        """Measure the cut-outs of a clip, holding one at a time."""
        seen: dict[torch.Size, tuple[Tensor, Tensor]] = {}  # the rows and the columns in use
        for cutout in cutouts:
            visible = cutout.alpha > VISIBLE
            rows, columns = visible.any(1), visible.any(0)
            all_rows, all_columns = seen.get(visible.shape, (rows, columns))
            seen[visible.shape] = rows | all_rows, columns | all_columns
        return cls({size: area_of(torch.outer(*lines)) for size, lines in seen.items()})

    def cropped(
        self, cutout: Cutout, canvas: tuple[int, int] | None = None, margin: int = 0
    ) -> Cutout:
        """Do as `Cutout.cropped` does, but with the clip's crop. Other sizes get their own."""
        return crop_to(cutout, self.areas.get(cutout.alpha.shape), canvas, margin)


@enough_memory("Use a smaller canvas, or fewer images at once.")
def composite_batch(
    foregrounds: Tensor,
    alphas: Tensor | None,
    backgrounds: Sequence[Background] | Tensor,
    *,
    crop: bool = False,
    canvas: tuple[int, int] | None = None,
    margin: int = 0,
    same_framing: bool = False,
    invert: bool = False,
    progress: Progress = no_progress,
) -> tuple[Tensor, Tensor]:
    """Return pictures [B, H, W, 3] and their alphas [B, H, W].

    Crops with no canvas differ in size, so each is centred in a frame that holds the largest.
    With `same_framing`, one crop holds the subject of every image.
    `invert` is for the `alphas`, and not for a foreground's own.
    """
    if alphas is None and foregrounds.shape[-1] != 4:
        raise MattingError("The foreground has no transparency.", "Connect its alpha too.")
    pairs = pair(foreground=foregrounds, alpha=alphas, background=backgrounds)

    def whole(given: dict[str, Any]) -> Cutout:
        pixels = load_photo(given["foreground"]).pixels
        plane = given.get("alpha", given["foreground"][..., -1])
        rows, columns, _ = pixels.shape
        alpha, _ = fit_plane(plane, "alpha", rows, columns, invert and alphas is not None)
        return Cutout(alpha.to(pixels.device), pixels)

    crops = crop or canvas or margin
    framing = Framing.around(map(whole, pairs if crops and same_framing else ()))

    def cutout_of(given: dict[str, Any]) -> Cutout:
        return framing.cropped(whole(given), canvas, margin) if crops else whole(given)

    measured = pairs if (crop or margin) and not canvas else pairs[:1]
    height, width = map(max, zip(*(cutout_of(g).alpha.shape for g in measured), strict=True))
    pictures = torch.empty(len(pairs), height, width, 3)
    mattes = torch.empty(len(pairs), height, width)
    for index, given in enumerate(pairs):
        cutout = cutout_of(given).padded(width, height)
        pictures[index], mattes[index] = cutout.over(given["background"]), cutout.alpha
        progress((index + 1) / len(pairs))
    return pictures, mattes
