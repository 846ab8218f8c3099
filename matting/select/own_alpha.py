"""What an image's own transparency says about its subject."""

from __future__ import annotations

from torch import Tensor

from ...core.errors import MattingError
from ..frames import Frame
from ..hints import Hint, fit_plane
from ..pictures.images import Photo

# A selection is soft for a pixel or so along its outline. A matte is soft for more.
SOFT_PIXELS_PER_OUTLINE = 2


def own_mask(photo: Photo) -> Tensor | None:
    """Return the photo's alpha if it hides anything. Resizing leaves some that is nearly opaque."""
    return photo.alpha if photo.alpha is not None and photo.alpha.min() < 0.5 else None


def alpha_to_keep(photo: Photo, frame: Frame, invert: bool) -> Hint:
    """Return as a hint's mask the frame's mask exactly as it is, or else the photo's own alpha."""
    if any(p is not None for p in (frame.trimap, frame.box, frame.points, frame.not_points)):
        raise MattingError("A trimap, a box or points are no alpha to keep.", "Give only a mask.")
    if frame.mask is not None:
        height, width, _ = photo.pixels.shape
        mask, notes = fit_plane(frame.mask, "mask", height, width, invert)
        return Hint(mask=mask, notes=notes)
    if photo.alpha is None:
        raise MattingError("The image has no transparency to keep.", "Give its mask too.")
    return Hint(mask=photo.alpha)


def is_cut_out(photo: Photo) -> bool:
    """Tell whether a photo's own alpha is final: it is a matte, or what it hides was cleared."""
    alpha = own_mask(photo)
    return alpha is not None and (is_matte(alpha) or is_erased(photo.pixels, alpha))


def is_erased(pixels: Tensor, alpha: Tensor) -> bool:
    """Tell whether all that an alpha hides is one colour."""
    hidden = pixels[alpha == 0]
    return bool((hidden == hidden[:1]).all())


def is_matte(alpha: Tensor) -> bool:
    """Tell whether [H, W] is soft for more than the pixel or so along its outline."""
    inside = alpha >= 0.5
    outline = inside.diff(dim=0).count_nonzero() + inside.diff(dim=1).count_nonzero()
    soft = ((alpha > 0) & (alpha < 1)).count_nonzero()
    return bool(soft > SOFT_PIXELS_PER_OUTLINE * outline)
