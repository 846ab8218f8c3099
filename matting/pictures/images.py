"""Photos and masks, from files, PIL images, arrays or tensors, as float32 tensors in 0..1."""

from __future__ import annotations

import os
import warnings
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image
from torch import Tensor

from ...core.errors import MattingError
from .files import read_file
from .metadata import SIDEWAYS, Metadata
from .pillow import from_pillow
from .profiles import (
    describes,
    grey_as_rgb_profile,
    grey_to_srgb,
    linear_to_srgb,
    srgb_profile,
    to_rgb,
)
from .stored import MAX_PIXELS as MAX_PIXELS
from .stored import Samples, Stored

ImageLike = str | os.PathLike[str] | Samples

OVERSHOOT = 0.5  # resampling rings a little past 0..1; anything further is another scale
PAINTED_SHARE = 0.5  # of a painted mask's opaque pixels are pure black or white
LINEAR = "The file's linear light was converted to sRGB."


@dataclass(frozen=True, eq=False)
class Photo:
    pixels: Tensor  # float32 [H, W, 3] in 0..1
    icc_profile: bytes | None = None
    alpha: Tensor | None = None  # [H, W], if the image has any transparency of its own
    notes: tuple[str, ...] = ()
    metadata: Metadata = field(default_factory=Metadata)


def load_photo(source: ImageLike) -> Photo:
    """Return an upright RGB photo. CMYK, linear light and 8-bit grey with a profile become sRGB."""
    stored = _open(source)
    samples, profile, notes = stored.samples, stored.icc_profile, stored.notes
    if isinstance(samples, Image.Image) and samples.mode == "CMYK" and describes(profile, "CMYK"):
        samples, profile = to_rgb(samples, profile), srgb_profile()
    samples = _upright(samples, stored.orientation)
    channels = _to_channels(samples, "image")
    is_deep = _is_deep(source, samples)
    has_alpha = channels.shape[2] in (2, 4) and bool(channels[..., -1].min() < 1)
    alpha = channels[..., -1].contiguous() if has_alpha else None
    colours = channels[..., :3] if channels.shape[2] >= 3 else channels[..., :1]
    if stored.is_linear:
        colours, profile, notes = linear_to_srgb(colours), srgb_profile(), (LINEAR, *notes)
    elif profile and describes(profile, "L") and is_deep:
        profile = grey_as_rgb_profile(profile)
    elif profile and describes(profile, "L"):
        colours, profile = grey_to_srgb(colours[..., :1], profile), srgb_profile()
    pixels = colours.expand(-1, -1, 3).contiguous()
    metadata = replace(stored.metadata, bits=16 if is_deep else 8)
    return Photo(pixels, profile if describes(profile, "RGB") else None, alpha, notes, metadata)


def load_mask(source: ImageLike, what: str = "mask") -> Tensor:
    """Return [H, W], the subject at 1: the brightness, or the transparency if there is any."""
    stored = _open(source)
    channels = _to_channels(_upright(stored.samples, stored.orientation), what)
    has_alpha = channels.shape[2] in (2, 4)
    colours = channels[..., :-1] if has_alpha else channels
    brightness = colours.mean(dim=2)
    if not has_alpha or channels[..., -1].min() == 1:
        return brightness
    alpha = channels[..., -1]
    return brightness * alpha if _is_painted(colours[alpha > 0.5], what) else alpha


def has_16_bits(source: ImageLike) -> bool:
    """Tell whether a file has more than 8 bits, or an array is of 16-bit integers."""
    return _is_deep(source, _upright(_open(source).samples, 1))


def _is_deep(source: ImageLike, samples: NDArray[Any] | Tensor) -> bool:
    is_file = isinstance(source, (str, os.PathLike))
    return str(samples.dtype).endswith("uint16") or (is_file and samples.itemsize > 1)


def _is_painted(opaque: Tensor, what: str) -> bool:
    """Tell a mask drawn in white from a cut-out or black strokes, whose alpha is the mask."""
    is_white = (opaque == 1).all(dim=1)
    if what == "trimap":
        return bool(is_white.any())
    return bool(
        is_white.any() and (is_white | (opaque == 0).all(dim=1)).float().mean() > PAINTED_SHARE
    )


def _open(source: ImageLike) -> Stored:
    if isinstance(source, (str, os.PathLike)):
        return read_file(Path(source))
    if not isinstance(source, Image.Image):
        return Stored(source)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # about damaged tags
        source.load()  # which turns a TIFF
        return from_pillow(source)


def _upright(samples: Samples, orientation: object) -> NDArray[Any] | Tensor:
    if isinstance(samples, Image.Image):
        samples = _to_array(samples)
    if orientation not in range(2, 9) or not isinstance(samples, np.ndarray):
        return samples
    samples = samples.swapaxes(0, 1) if orientation in SIDEWAYS else samples
    samples = samples[::-1] if orientation in (3, 4, 7, 8) else samples
    return samples[:, ::-1] if orientation in (2, 3, 6, 7) else samples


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
