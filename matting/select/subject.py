"""Who says what the subject is: the user's mask, the image's alpha, a selector or the backdrop."""

from __future__ import annotations

import torch
from torch import Tensor

from ...core.errors import MattingError
from ..hints import Hint
from ..options import Settings
from ..pictures.images import Photo
from .backdrop import trimap_from_backdrop
from .own_alpha import own_mask
from .regions import holes_in
from .selection import Selector


def find_subject(photo: Photo, hint: Hint, selector: Selector | None, settings: Settings) -> Hint:
    """Return a hint with a mask or a trimap, for a refiner."""
    if hint.plane is not None:
        return hint
    if not hint.is_given and (alpha := own_mask(photo)) is not None:
        return Hint(mask=alpha, notes=("The image's own alpha was the mask.",))
    if selector is not None:
        selection = selector.select(photo.pixels, hint, settings.candidate)
        return Hint(mask=_as_prompt(selection.mask, settings.fill_holes), notes=selection.notes)
    if hint.is_given:
        raise MattingError(
            "A box or points need the segmenter.",
            "Download sam2.1-tiny and use that. Without it, matting needs a mask or a trimap.",
        )
    trimap, notes = trimap_from_backdrop(photo.pixels, settings.fill_holes)
    return Hint(trimap=trimap, notes=notes)


def _as_prompt(mask: Tensor, fill_holes: bool) -> Tensor:
    inside = mask >= 0.5
    if not inside.any():  # a haze is no subject
        return torch.zeros_like(mask)
    if not fill_holes:
        return mask
    return mask.masked_fill(torch.from_numpy(holes_in(inside.cpu().numpy())).to(mask.device), 1)
