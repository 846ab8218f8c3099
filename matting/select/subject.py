"""Who says what the subject is: the user's mask, the image's alpha, a selector or the backdrop."""

from __future__ import annotations

from ...core.errors import MattingError
from ..hints import Hint
from ..pictures.images import Photo
from .backdrop import trimap_from_backdrop
from .own_alpha import own_mask
from .selection import Selector

NEEDS_SEGMENTER = (
    "A box or points need a segmenter. Download sam2.1-tiny and use that, or give a mask."
)


def find_subject(photo: Photo, hint: Hint, selector: Selector | None, candidate: int) -> Hint:
    """Return a hint with a mask or a trimap, for a refiner."""
    if hint.mask is not None or hint.trimap is not None:
        return hint
    if not hint.is_given and (alpha := own_mask(photo)) is not None:
        return Hint(mask=alpha, notes=("The image's own alpha was the mask.",))
    if selector is not None:
        selection = selector.select(photo.pixels, hint, candidate)
        return Hint(mask=selection.mask * (selection.mask.max() >= 0.5), notes=selection.notes)
    if hint.is_given:
        raise MattingError(NEEDS_SEGMENTER)
    trimap, notes = trimap_from_backdrop(photo.pixels)
    return Hint(trimap=trimap, notes=notes)
