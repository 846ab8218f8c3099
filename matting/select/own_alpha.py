"""What an image's own transparency says about its subject."""

from __future__ import annotations

from torch import Tensor

from ..pictures.images import Photo

# A selection is soft for a pixel or so along its outline. A matte is soft for more.
SOFT_PIXELS_PER_OUTLINE = 2


def own_mask(photo: Photo) -> Tensor | None:
    """Return the photo's alpha if it hides anything. Resizing leaves some that is nearly opaque."""
    return photo.alpha if photo.alpha is not None and photo.alpha.min() < 0.5 else None


def is_cut_out(photo: Photo) -> bool:
    """Tell whether a photo's own alpha is final: it is a matte, or what it hides was cleared."""
    alpha = own_mask(photo)
    if alpha is None:
        return False
    hidden = photo.pixels[alpha == 0]
    return is_matte(alpha) or bool((hidden == hidden[:1]).all())


def is_matte(alpha: Tensor) -> bool:
    """Tell whether [H, W] is soft for more than the pixel or so along its outline."""
    inside = alpha >= 0.5
    outline = inside.diff(dim=0).count_nonzero() + inside.diff(dim=1).count_nonzero()
    soft = ((alpha > 0) & (alpha < 1)).count_nonzero()
    return bool(soft > SOFT_PIXELS_PER_OUTLINE * outline)
