"""A cut-out from a green or blue screen: find the screen, key it, and take out its spill."""

from __future__ import annotations

import torch
from torch import Tensor

from ..core.errors import MattingError
from ..core.progress import Progress
from ..core.text import quoted
from .finish.backgrounds import read_colour
from .finish.despill import despill
from .hints import Hint
from .options import Settings
from .pictures.images import Photo
from .select.garbage import allowed_by, held_by
from .select.key import pull_key
from .select.own_alpha import own_mask
from .select.planes import working_copy
from .select.screen import LEAST_CHROMA, excess, find_screen
from .select.selection import Selector
from .select.subject import find_subject
from .solver.pyramid import UNKNOWN

ADVICE = "Give auto, or the screen's colour, such as green, blue, #00b140 or 0,177,64."
NO_MODEL = "A key finds the edge itself, so SDMatte was not used."


def key_colour(key: str | tuple[int, int, int]) -> Tensor | None:
    """Return the colour [3] that a key names, or None for auto."""
    text = ",".join(map(str, key)) if isinstance(key, (tuple, list)) else str(key)
    if text.strip().lower() == "auto":
        return None
    try:
        colour = read_colour(text).pixels.flatten()
    except MattingError:
        raise MattingError(f"The key {quoted(text)} is not a colour.", ADVICE) from None
    if colour.max() - colour.min() < LEAST_CHROMA:
        raise MattingError(
            f"The key {quoted(text)} has no hue.",
            "A white, grey or black backdrop needs no key: leave it out.",
        )
    return colour


def key_out(
    source: Photo, hint: Hint, selector: Selector | None, settings: Settings, progress: Progress
) -> tuple[Tensor, Tensor, tuple[str, ...]]:
    """Return a photo's alpha [H, W], its straight colours [H, W, 3], and notes.

    The prompt is a garbage matte, and so is the photo's own alpha if there is no prompt.
    """
    assert settings.key
    own = None if hint.is_given else own_mask(source)
    if own is not None:
        hint = Hint(trimap=(own > 0) * UNKNOWN)
    elif selector is not None:
        hint = find_subject(source, hint, selector, settings)
    photo = source.pixels.cpu()
    small = working_copy(photo).permute(2, 0, 1).contiguous()  # [3, h, w]
    held = torch.from_numpy(held_by(hint, small.shape[1:]))
    screen = find_screen(small, key_colour(settings.key), held)
    progress(0.2)
    scale = max(small.shape[1:]) / max(photo.shape[:2])
    covered = excess(small, screen.axes) < excess(screen.plate, screen.axes) / 2
    allowed, notes = allowed_by(hint, screen.bare.numpy(), covered.numpy(), scale)
    if own is not None:  # or an erased area would pass for a part of the subject
        allowed &= working_copy((own == 0).float()).numpy() == 0
    key = pull_key(photo, small, screen, torch.from_numpy(allowed), held, settings.fill_holes)
    if hint.trimap is not None:
        key.alpha.copy_(hint.keep_known(key.alpha))
    progress(0.5)
    colours = despill(photo, small, screen, key) if settings.decontaminate else photo
    alpha = key.alpha if own is None else key.alpha.minimum(own.cpu())
    return alpha, colours.to(source.pixels.device), hint.notes + notes
