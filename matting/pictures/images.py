"""Photos and masks, from files, PIL images, arrays or tensors, as float32 tensors in 0..1."""

from __future__ import annotations

import os
import warnings
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import ExifTags, Image, UnidentifiedImageError
from torch import Tensor

from ...core.errors import ImageError, MattingError
from .profiles import describes, grey_to_srgb, srgb_profile, to_rgb

ImageLike = str | os.PathLike[str] | Image.Image | NDArray[Any] | Tensor

MAX_PIXELS = 120_000_000  # above the largest phone and medium-format sensors' usual output
OVERSHOOT = 0.5  # resampling rings a little past 0..1; anything further is another scale
PAINTED_SHARE = 0.5  # of a painted mask's opaque pixels are pure black or white
# Pillow reads more, but hands some of those (EPS) to other programs.
FORMATS = ("PNG", "JPEG", "WEBP", "TIFF", "BMP", "GIF", "AVIF", "JPEG2000", "PPM", "TGA", "QOI")
FIRST_FRAME = "Only the file's first frame was used. For all, save them into a folder one by one."
TURNS = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}


@dataclass(frozen=True, eq=False)
class Photo:
    pixels: Tensor  # float32 [H, W, 3] in 0..1
    icc_profile: bytes | None = None
    alpha: Tensor | None = None  # [H, W], if the image has any transparency of its own
    notes: tuple[str, ...] = ()


def load_photo(source: ImageLike) -> Photo:
    """Return an upright RGB photo. CMYK and grey with a profile become sRGB."""
    has_more = False
    if isinstance(source, (str, os.PathLike)):
        source, has_more = _read_file(Path(source))
    channels, profile = _load(source, "image")
    has_alpha = channels.shape[2] in (2, 4) and bool(channels[..., -1].min() < 1)
    alpha = channels[..., -1].contiguous() if has_alpha else None
    colours = channels[..., :3] if channels.shape[2] >= 3 else channels[..., :1]
    if profile and describes(profile, "L"):
        colours, profile = grey_to_srgb(colours[..., :1], profile), srgb_profile()
    pixels = colours.expand(-1, -1, 3).contiguous()
    notes = (FIRST_FRAME,) if has_more else ()
    return Photo(pixels, profile if describes(profile, "RGB") else None, alpha, notes)


def load_mask(source: ImageLike, what: str = "mask") -> Tensor:
    """Return [H, W], the subject at 1: the brightness, or the transparency if there is any."""
    channels, _ = _load(source, what)
    has_alpha = channels.shape[2] in (2, 4)
    colours = channels[..., :-1] if has_alpha else channels
    brightness = colours.mean(dim=2)
    if not has_alpha or channels[..., -1].min() == 1:
        return brightness
    alpha = channels[..., -1]
    return brightness * alpha if _is_painted(colours[alpha > 0.5], what) else alpha


def _is_painted(opaque: Tensor, what: str) -> bool:
    """Tell a mask drawn in white from a cut-out or black strokes, whose alpha is the mask."""
    is_white = (opaque == 1).all(dim=1)
    if what == "trimap":
        return bool(is_white.any())
    return bool(
        is_white.any() and (is_white | (opaque == 0).all(dim=1)).float().mean() > PAINTED_SHARE
    )


def _load(source: ImageLike, what: str) -> tuple[Tensor, bytes | None]:
    """Return float32 [H, W, C] and the colour profile."""
    if isinstance(source, (str, os.PathLike)):
        source, _ = _read_file(Path(source))
    if not isinstance(source, Image.Image):
        return _to_channels(source, what), None
    image, profile = _upright(source), source.info.get("icc_profile")
    if what == "image" and image.mode == "CMYK" and describes(profile, "CMYK"):
        image, profile = to_rgb(image, profile), srgb_profile()
    return _to_channels(_to_array(image), what), profile


def _read_file(path: Path) -> tuple[Image.Image, bool]:
    """Return a file's first frame, and whether there are more."""
    Image.init()
    formats = [name for name in FORMATS if name in Image.OPEN]
    too_large = f"it is over the limit of {MAX_PIXELS:,} pixels.", "Make it smaller."
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # about metadata, and about Pillow's own size limit
            with Image.open(path, formats=formats) as image:
                if image.width * image.height > MAX_PIXELS:
                    raise ImageError(path, *too_large)
                # A phone's JPEG is an MPO, whose further frames are previews and depth maps.
                has_more = image.format != "MPO" and getattr(image, "is_animated", False)
                image.load()
                return image, has_more
    except Image.DecompressionBombError as error:
        raise ImageError(path, *too_large) from error
    except FileNotFoundError as error:
        raise ImageError(path, "there is no such file.", "Check the path.") from error
    except UnidentifiedImageError as error:
        raise ImageError(
            path, "this is not an image that can be read.", "Save it as PNG."
        ) from error
    except (ImageError, MemoryError):
        raise
    except Exception as error:  # Pillow's decoders raise all kinds
        raise ImageError(path, f"cannot read this image ({error}).", "Save it again.") from error


def _upright(image: Image.Image) -> Image.Image:
    """Turn an image as its EXIF says. Pillow's own helper fails on other tags that are damaged."""
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            turn = TURNS.get(image.getexif().get(ExifTags.Base.Orientation, 1))
    except Exception:  # viewers show such a file as it is stored, too
        return image
    return image if turn is None else image.transpose(turn)


def _to_array(image: Image.Image) -> NDArray[Any]:
    if image.mode.startswith("I"):  # 16-bit grey, which converting would clip to 8 bits
        return np.array(image).clip(0, 65535).astype(np.uint16)
    if image.mode == "F":
        return np.array(image)
    is_plain = image.mode in ("L", "RGB") and "transparency" not in image.info
    return np.array(image if is_plain else image.convert("RGBA"))


def _to_channels(values: NDArray[Any] | Tensor, what: str) -> Tensor:
    if not isinstance(values, (np.ndarray, Tensor)):
        raise MattingError(
            f"The {what} is a {type(values).__name__}.", "Give a path, a PIL image or an array."
        )
    if isinstance(values, np.ndarray):
        values = torch.from_numpy(np.array(values, values.dtype.newbyteorder("="), order="C"))
    channels = values.detach()[..., None] if values.ndim == 2 else values.detach()
    if channels.ndim == 4 and len(channels) == 1:
        channels = channels[0]
    elif channels.ndim == 3 and len(channels) == 1 and channels.shape[2] > 4:  # ComfyUI's MASK
        channels = channels[0, ..., None]
    if channels.ndim != 3 or not 1 <= channels.shape[2] <= 4 or not channels.numel():
        raise MattingError(
            f"The {what} has shape {list(values.shape)}.", "Give one as [H, W] or [H, W, C]."
        )
    if channels.dtype in (torch.uint8, torch.uint16):
        return channels.float().div_(torch.iinfo(channels.dtype).max)
    channels = channels.float()
    low, high = channels.aminmax()
    if not (low >= -OVERSHOOT and high <= 1 + OVERSHOOT):
        raise MattingError(
            f"The {what} has values from {low:g} to {high:g}.", "Give floats in 0..1, or uint8."
        )
    return channels if low >= 0 and high <= 1 else channels.clamp(0, 1)
