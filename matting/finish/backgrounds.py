"""What a cut-out is put over: a colour, or an image that is made to cover the frame."""

from __future__ import annotations

import os
import re
from contextlib import suppress

import torch
from PIL import ImageColor
from torch import Tensor

from ...core.errors import MattingError
from ...core.text import quoted
from ..pictures.images import ImageLike, Photo, load_photo
from ..pictures.profiles import reprofile
from .framing import resize_smoothly

Background = ImageLike | tuple[int, int, int] | Photo
"""An image, or a colour: 'white', '#f4f4f4', '244,244,244' or (244, 244, 244)."""


def load_background(background: Background) -> Photo:
    """Return an image over white, and a colour as one sRGB pixel. A file's name comes first."""
    if isinstance(background, Photo):
        return background
    if isinstance(background, tuple):
        return read_colour(",".join(map(str, background)))
    if isinstance(background, str) and not os.path.exists(background):  # noqa: PTH110
        return read_colour(background, "is not a file or a colour")
    photo = load_photo(background)
    if photo.alpha is None:
        return photo
    on_white = torch.ones_like(photo.pixels).lerp_(photo.pixels, photo.alpha[..., None])
    return Photo(on_white, photo.icc_profile)


def read_colour(text: str, problem: str = "is not a colour") -> Photo:
    spelled = text.strip()
    if re.fullmatch(r"[0-9a-fA-F]{6}", spelled):
        spelled = f"#{spelled}"
    elif "," in spelled and "(" not in spelled.lstrip("("):
        spelled = f"rgb({spelled.strip('()')})"
    with suppress(ValueError):
        levels = ImageColor.getrgb(spelled)
        if max(levels) <= 255 and levels[3:] in ((), (255,)):
            return Photo(torch.tensor(levels[:3]).view(1, 1, 3) / 255)
    raise MattingError(
        f"The background {quoted(text)} {problem}.",
        "Give a name such as white, #f4f4f4 or 244,244,244, with no transparency.",
    )


def covering(background: Photo, height: int, width: int, profile: bytes | None) -> Tensor:
    """Return [height, width, 3] in a profile: the middle of the image, not stretched."""
    pixels = reprofile(background.pixels, background.icc_profile, profile)
    rows, columns, _ = pixels.shape
    if (rows, columns) in ((1, 1), (height, width)):
        return pixels.expand(height, width, 3)
    scale = max(height / rows, width / columns)
    kept_rows, kept_columns = max(1, round(height / scale)), max(1, round(width / scale))
    top, left = (rows - kept_rows) // 2, (columns - kept_columns) // 2
    return resize_smoothly(pixels[top : top + kept_rows, left : left + kept_columns], height, width)
